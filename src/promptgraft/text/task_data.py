"""A task laid out and tokenized for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from promptgraft.data.example import Example, Task
from promptgraft.data.seen_rows import row_mark
from promptgraft.data.splits import (
    in_file_order,
    limit_task,
    require_training_rows,
    split_as_in_paper,
)
from promptgraft.errors import InputError
from promptgraft.settings import MAX_PROMPT_LENGTH, Recipe
from promptgraft.text.encoding import Encoded, Encoder
from promptgraft.text.layouts import usual_rule
from promptgraft.text.template import judges_options
from promptgraft.text.tokens import Tokenizer
from promptgraft.text.wording import Wording


@dataclass(frozen=True, eq=False)
class TaskData:
    task: Task
    encoder: Encoder
    rows: dict[str, Sequence[Encoded]]  # For each split.

    @property
    def cross_validated(self) -> bool:
        """Its validation rows have joined the training rows."""
        return self.task.splits.get("valid") == ()

    @property
    def judged_split(self) -> str:
        """The rows that choose a prompt's steps and threshold."""
        return "train" if self.cross_validated else "valid"

    @cached_property
    def room(self) -> int:
        """The longest prompt that leaves the model room for any of these rows."""
        rows = [row for split in self.rows.values() for row in split]
        longest = max(len(pair.input) for row in rows for pair in row.pairs)
        if any(row.in_windows for row in rows):  # Another window may be longer than the taught one.
            longest = max(longest, self.encoder.max_input_tokens)
        free = self.encoder.tokenizer.positions - longest - self.encoder.answer_length(rows)
        return min(free, MAX_PROMPT_LENGTH)

    def with_rows(self, **rows: Sequence[Encoded]) -> "TaskData":
        splits = {name: tuple(row.example for row in split) for name, split in rows.items()}
        task = replace(self.task, splits={**self.task.splits, **splits})
        return TaskData(task, self.encoder, self.rows | rows)

    def without(self, written: Sequence[Example]) -> "TaskData":
        """With no copy of those rows left to train or validate on."""
        marks = {example.fingerprint for example in written}
        left = {
            name: [row for row in self.rows[name] if row.example.fingerprint not in marks]
            for name in ("train", "valid")
        }
        if self.rows["valid"] and not left["valid"]:
            raise InputError(
                f"Every validation row of {self.task.name} repeats a written example. Add others."
            )
        return self.with_rows(**left)


def split_for(task: Task, recipe: Recipe) -> Task:
    return split_as_in_paper(task) if recipe.limits.validation_rows == "last" else task


def training_limits(limits: Mapping[str, int | None], recipe: Recipe) -> dict[str, int | None]:
    """The user's limits, and the recipe's own on the validation rows."""
    caps = [cap for cap in (limits["valid"], recipe.training.max_valid_rows) if cap is not None]
    return {**limits, "valid": min(caps, default=None)}


def limit_for_training(task: Task, limits: Mapping[str, int | None], recipe: Recipe) -> Task:
    """Few rows all become training rows, to be cross-validated. A limit still bounds those, and
    a limit of its own on the validation rows asks for that split."""
    require_training_rows(task := split_for(task, recipe))
    task = limit_task(task, training_limits(limits, recipe))
    rows = in_file_order(task, (task.splits["train"] + task.splits["valid"])[: limits["train"]])
    if limits["valid"] in (None, limits["train"]) and can_cross_validate(rows, recipe):
        return replace(task, splits={**task.splits, "train": rows, "valid": ()})
    return task


def can_cross_validate(rows: Sequence[Example], recipe: Recipe) -> bool:
    if not recipe.cross_validates(len(rows)):
        return False
    return recipe.cross_validates(len({*map(row_mark, rows)}))


def make_encoder(
    tokenizer: Tokenizer,
    template: str | None,
    recipe: Recipe,
    labels: tuple[str, ...] = (),
    closed: bool = True,
) -> Encoder:
    if judges_options(template) and not recipe.decoding.rank_closed_sets:
        raise InputError(
            "A template with {option} ranks the options, and this recipe generates its answers. "
            "Set rank_closed_sets=true."
        )
    ranks, given = recipe.decoding.mode(closed) == "rank", recipe.limits
    shown = given.readable_labels, given.max_listed_labels
    wording = Wording(tokenizer, template or tokenizer.fixed_layout, labels, ranks, *shown)
    rank_by = recipe.decoding.rank_by or usual_rule(labels)
    windows = given.max_windows if given.long_contexts == "windows" else None
    limits = given.max_input_tokens + wording.long_list_tokens, given.max_answer_tokens
    return Encoder(wording, rank_by, *limits, given.prompt_place, windows)


def encode_task(task: Task, tokenizer: Tokenizer, recipe: Recipe) -> TaskData:
    encoder = make_encoder(tokenizer, task.template, recipe, task.labels, task.closed)
    if judges_options(task.template) and not task.closed:
        raise InputError(
            f"A template with {{option}} is for multi-choice tasks, and {task.name} is "
            f"{task.answer_format}. Give it choices, or another --template."
        )
    encoder.wording.require_distinct_options(
        [row for split in task.splits.values() for row in split]
    )
    return TaskData(
        task, encoder, {name: encoder.encode(split) for name, split in task.splits.items()}
    )
