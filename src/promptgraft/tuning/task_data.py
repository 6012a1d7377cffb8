"""A task laid out and tokenized for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import Audit, audit_task
from promptgraft.data.encoding import Encoded, Encoder
from promptgraft.data.example import Example, Task
from promptgraft.data.layouts import usual_rule
from promptgraft.data.splits import limit_task, require_training_rows
from promptgraft.data.template import judges_options
from promptgraft.data.tokens import Tokenizer
from promptgraft.data.wording import Wording
from promptgraft.errors import InputError
from promptgraft.tuning.abstaining import abstained, best_threshold
from promptgraft.tuning.answering import Answerer, answer
from promptgraft.tuning.predictions import Prediction
from promptgraft.tuning.settings import DecodeSettings, Recipe


@dataclass(frozen=True, eq=False)
class TaskData:
    task: Task
    encoder: Encoder
    rows: dict[str, Sequence[Encoded]]  # For each split.

    def answerer(self, prompt: torch.Tensor, decoding: DecodeSettings) -> Answerer:
        """It gives its best answer to every question, until it is given a threshold."""
        return Answerer(
            prompt, self.encoder, decoding, abstain_below=0 if self.task.abstain else None
        )

    def fitted_answerer(
        self,
        prompt: torch.Tensor,
        decoding: DecodeSettings,
        backbone: Backbone,
        valid: Sequence[Example],
    ) -> Answerer:
        """Where the task has unanswerable rows, with the threshold that is best on `valid`."""
        own = self.answerer(prompt, decoding)
        if not (self.task.abstain and valid):
            return own
        return replace(own, abstain_below=best_threshold(answer(own, valid, backbone)))

    def validate(
        self, prompt: torch.Tensor, decoding: DecodeSettings, backbone: Backbone
    ) -> tuple[list[Prediction], float | None]:
        """The answers on the validation rows, under the threshold that is best on them."""
        found = answer(self.answerer(prompt, decoding), self.task.splits["valid"], backbone)
        threshold = best_threshold(found) if self.task.abstain else None
        return abstained(found, threshold), threshold

    def audit(self, decoding: DecodeSettings) -> Audit:
        scorer, tidy = decoding.scorer(self.task.closed), decoding.tidy_spaces
        return audit_task(self.task, self.rows, self.encoder, scorer=scorer, tidy=tidy)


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
    rank_by = recipe.decoding.rank_by or usual_rule(labels)
    windows = own.max_windows if own.long_contexts == "windows" else None
    limits = own.max_input_tokens, own.max_answer_tokens
    return Encoder(wording, rank_by, *limits, own.prompt_place, windows)


def encode_task(task: Task, tokenizer: Tokenizer, recipe: Recipe) -> TaskData:
    encoder = make_encoder(tokenizer, task.template, recipe, task.labels, task.closed)
    if judges_options(task.template) and not task.closed:
        raise InputError(
            f"A template with {{option}} is for multi-choice tasks, and {task.name} is "
            f"{task.answer_format}. Give it choices, or another --template."
        )
    return TaskData(task, encoder, {name: encoder.encode(own) for name, own in task.splits.items()})
