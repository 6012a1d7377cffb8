"""A task laid out and tokenized for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from promptgraft.data.audit import Audit, audit_task
from promptgraft.data.encoding import Encoded, Encoder, Tokenizer
from promptgraft.data.example import Task
from promptgraft.data.splits import limit_task, require_training_rows
from promptgraft.errors import InputError
from promptgraft.tuning.answering import Answerer
from promptgraft.tuning.settings import DecodeSettings, Recipe


@dataclass(frozen=True, eq=False)
class TaskData:
    task: Task
    encoder: Encoder
    rows: dict[str, Sequence[Encoded]]  # For each split.

    def answerer(self, prompt: torch.Tensor, decoding: DecodeSettings) -> Answerer:
        ranks = {"rank_closed_sets": decoding.mode(self.task.closed) == "rank"}
        return Answerer(prompt, self.encoder, decoding.model_copy(update=ranks), self.task.labels)

    def audit(self, decoding: DecodeSettings) -> Audit:
        ranked, tidy = decoding.mode(self.task.closed) == "rank", decoding.tidy_spaces
        return audit_task(self.task, self.rows, self.encoder, ranked=ranked, tidy=tidy)


def training_limits(limits: Mapping[str, int | None], recipe: Recipe) -> dict[str, int | None]:
    """The user's limits, and the recipe's own on the validation rows."""
    caps = [cap for cap in (limits["valid"], recipe.training.max_valid_rows) if cap is not None]
    return {**limits, "valid": min(caps, default=None)}


def limit_for_training(task: Task, limits: Mapping[str, int | None], recipe: Recipe) -> Task:
    require_training_rows(task)
    return limit_task(task, training_limits(limits, recipe))


def make_encoder(tokenizer: Tokenizer, template: str | None, recipe: Recipe) -> Encoder:
    encoder = Encoder(tokenizer, template or tokenizer.template, **dict(recipe.limits))
    if encoder.verdicts and not recipe.decoding.rank_closed_sets:
        raise InputError(
            "A template with {option} ranks the options, and this recipe generates its answers. "
            "Set rank_closed_sets=true."
        )
    return encoder


def encode_task(task: Task, tokenizer: Tokenizer, recipe: Recipe) -> TaskData:
    encoder = make_encoder(tokenizer, task.template, recipe)
    if encoder.verdicts and not task.closed:
        raise InputError(
            f"A template with {{option}} is for multi-choice tasks, and {task.name} is "
            f"{task.answer_format}. Give it choices, or another --template."
        )
    return TaskData(task, encoder, {name: encoder.encode(own) for name, own in task.splits.items()})
