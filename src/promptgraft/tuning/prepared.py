"""A task tokenized for one model under one recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from promptgraft.data.audit import Audit, audit_task
from promptgraft.data.encoding import Encoded, Encoder, Tokenizer
from promptgraft.data.example import Task
from promptgraft.data.splits import limit_task, require_training_rows
from promptgraft.errors import InputError
from promptgraft.tuning.recipe import AnswerMode, Recipe


@dataclass(frozen=True)
class PreparedTask:
    task: Task
    recipe: Recipe
    encoder: Encoder
    rows: dict[str, Sequence[Encoded]]

    @property
    def mode(self) -> AnswerMode:
        return self.recipe.answer_mode(self.task.closed)

    def audit(self) -> Audit:
        ranked, tidy = self.mode == "rank", self.recipe.tidy_spaces
        return audit_task(self.task, self.rows, self.encoder, ranked=ranked, tidy=tidy)


def training_limits(limits: Mapping[str, int | None], recipe: Recipe) -> dict[str, int | None]:
    """The user's limits, and the recipe's own on the validation rows."""
    caps = [cap for cap in (limits["valid"], recipe.max_valid_rows) if cap is not None]
    return {**limits, "valid": min(caps, default=None)}


def limit_for_training(task: Task, limits: Mapping[str, int | None], recipe: Recipe) -> Task:
    require_training_rows(task)
    return limit_task(task, training_limits(limits, recipe))


def make_encoder(tokenizer: Tokenizer, template: str | None, recipe: Recipe) -> Encoder:
    encoder = Encoder(
        tokenizer, template or tokenizer.template, recipe.max_input_tokens, recipe.max_answer_tokens
    )
    if encoder.verdicts and not recipe.rank_closed_sets:
        raise InputError(
            "A template with {option} ranks the options, and this recipe generates its answers. "
            "Set rank_closed_sets=true."
        )
    return encoder


def prepare(task: Task, tokenizer: Tokenizer, recipe: Recipe) -> PreparedTask:
    encoder = make_encoder(tokenizer, task.template, recipe)
    if encoder.verdicts and not task.closed:
        raise InputError(
            f"A template with {{option}} is for multi-choice tasks, and {task.name} is "
            f"{task.answer_format}. Give it choices, or another --template."
        )
    return PreparedTask(
        task, recipe, encoder, {name: encoder.encode(rows) for name, rows in task.splits.items()}
    )
