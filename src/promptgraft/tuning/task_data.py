"""A task laid out and tokenized for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from promptgraft.data.audit import Audit, audit_task
from promptgraft.data.encoding import Encoded, Encoder
from promptgraft.data.example import Task
from promptgraft.data.splits import limit_task, require_training_rows
from promptgraft.data.template import judges_options
from promptgraft.data.tokens import Tokenizer
from promptgraft.data.wording import Wording
from promptgraft.errors import InputError
from promptgraft.tuning.answering import Answerer
from promptgraft.tuning.settings import DecodeSettings, Recipe


@dataclass(frozen=True, eq=False)
class TaskData:
    task: Task
    encoder: Encoder
    rows: dict[str, Sequence[Encoded]]  # For each split.

    def answerer(self, prompt: torch.Tensor, decoding: DecodeSettings) -> Answerer:
        return Answerer(prompt, self.encoder, decoding)

    def audit(self, decoding: DecodeSettings) -> Audit:
        ranked, tidy = self.encoder.wording.ranks, decoding.tidy_spaces
        return audit_task(self.task, self.rows, self.encoder, ranked=ranked, tidy=tidy)


def training_limits(limits: Mapping[str, int | None], recipe: Recipe) -> dict[str, int | None]:
    """The user's limits, and the recipe's own on the validation rows."""
    caps = [cap for cap in (limits["valid"], recipe.training.max_valid_rows) if cap is not None]
    return {**limits, "valid": min(caps, default=None)}


def limit_for_training(task: Task, limits: Mapping[str, int | None], recipe: Recipe) -> Task:
    require_training_rows(task)
    return limit_task(task, training_limits(limits, recipe))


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
    ranks, own = recipe.decoding.mode(closed) == "rank", recipe.limits
    wording = Wording(tokenizer, template or tokenizer.fixed_layout, labels, ranks)
    rank_by = recipe.decoding.rank_by or wording.layout.rank_by
    return Encoder(wording, rank_by, own.max_input_tokens, own.max_answer_tokens, own.prompt_place)


def encode_task(task: Task, tokenizer: Tokenizer, recipe: Recipe) -> TaskData:
    encoder = make_encoder(tokenizer, task.template, recipe, task.labels, task.closed)
    if judges_options(task.template) and not task.closed:
        raise InputError(
            f"A template with {{option}} is for multi-choice tasks, and {task.name} is "
            f"{task.answer_format}. Give it choices, or another --template."
        )
    return TaskData(task, encoder, {name: encoder.encode(own) for name, own in task.splits.items()})
