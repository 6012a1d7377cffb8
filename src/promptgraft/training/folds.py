"""Which rows judge a run, at which steps, and by what measure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.evaluation.answer_loss import bounded_costs, row_losses
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.predictor import Adaptation
from promptgraft.settings import TrainSettings
from promptgraft.text.encoding import Encoded
from promptgraft.training.spec import RunSpec, common_rows

_DOUBLINGS = 3
# Of the steps. The others are taken on all the rows, and must be enough to learn again what only a
# few rows teach, since the folds' mean blurs that.
_FOLDS_SHARE = 3 / 8


class Folds(ABC):
    held_out: list[HeldOut]  # For each task.
    places: Sequence[Sequence[int]]  # Each fold's, among the held-out rows of all the tasks.
    steps: list[int]  # Where a run is judged, from 0.

    @abstractmethod
    def runs(self, spec: RunSpec) -> list[RunSpec]:
        """What trains for each fold."""

    @abstractmethod
    def costs(
        self, spec: RunSpec, adaptations: Sequence[Adaptation], backbone: Backbone
    ) -> list[float]:
        """Each held-out row's, by its fold's adaptation. Their mean is the loss."""

    def final_steps(self, step: int) -> int:
        """On all the rows, after the folds have got that far."""
        return 0

    def by_task(self, answers: Sequence[ScoredAnswer]) -> list[list[ScoredAnswer]]:
        left = iter(answers)
        return [[*islice(left, len(task.rows))] for task in self.held_out]


class ValidationSplit(Folds):
    """One fold, whose run is the result. Each of several tasks counts the same."""

    def __init__(self, specs: Sequence[RunSpec], judged: Sequence[Encoded] = ()) -> None:
        first = specs[0]
        rows = [judged or common_rows(specs, "valid"), *(d.rows["valid"] for d in first.more_data)]
        self.held_out = [
            HeldOut.whole(data, first.decoding, valid)
            for data, valid in zip(first.tasks, rows, strict=True)
        ]
        self.places = [range(sum(map(len, rows)))]
        self.steps = validation_steps(first.training, sum(first.epoch_rows))

    def runs(self, spec: RunSpec) -> list[RunSpec]:
        return [spec]

    def costs(
        self, spec: RunSpec, adaptations: Sequence[Adaptation], backbone: Backbone
    ) -> list[float]:
        """A task's loss is a mean over its answers' tokens."""
        costs, rows_each = [], len(self.places[0]) / len(self.held_out)
        for task in self.held_out:
            scale = rows_each / sum(row.target_tokens for row in task.rows)
            losses = row_losses(
                adaptations[0](backbone), task.rows, spec.compares_options(task.data)
            )
            costs += [scale * loss for loss in losses]
        return costs


class CrossValidation(Folds):
    """The few-row recipe. Each fold trains without its rows, which then judge it. The mean of the
    folds' tensors is finished on all the rows, so no step is spent on judging alone.

    `judged` are the rows to hold out, if not all.
    """

    def __init__(self, specs: Sequence[RunSpec], judged: Sequence[Encoded] = ()) -> None:
        first, rows = specs[0], judged or common_rows(specs, "train")
        self.held_out = [
            HeldOut.for_choosing(first.data, first.decoding, first.training.folds, rows)
        ]
        self.places = self.held_out[0].folds
        if len(self.places) < 2:
            raise InputError(
                f"{first.task_name} has too few different rows to cross-validate. Add more."
            )
        self.steps = fold_steps(first.training, len(first.data.rows["train"]))
        self._total = first.training.total_steps(len(first.data.rows["train"]))

    def runs(self, spec: RunSpec) -> list[RunSpec]:
        return [self._without(spec, fold) for fold in self.places]

    def final_steps(self, step: int) -> int:
        return step and step * (self._total - self.steps[-1]) // self.steps[-1]

    def costs(
        self, spec: RunSpec, adaptations: Sequence[Adaptation], backbone: Backbone
    ) -> list[float]:
        costs = np.zeros(len(self.held_out[0].rows))
        for fold, adaptation in enumerate(adaptations):
            costs[self.places[fold]] = bounded_costs(
                adaptation(backbone), self.held_out[0].fold_rows(fold)
            )
        return [*map(float, costs)]

    def _without(self, spec: RunSpec, fold: Sequence[int]) -> RunSpec:
        examples = self.held_out[0].examples
        held = [examples[row] for row in fold]
        # Where only some rows are judged, a held-out context's other rows must not teach it.
        shared = {example.context for row, example in enumerate(examples) if row not in fold}
        contexts = {example.context for example in held} - shared - {""}
        held += [row.example for row in spec.data.rows["train"] if row.example.context in contexts]
        training = spec.training.model_copy(update={"steps": self.steps[-1]})
        return replace(spec, data=spec.data.without(held), training=training)


def folds_for(specs: Sequence[RunSpec], judged: Sequence[Encoded] = ()) -> Folds:
    if specs[0].data.cross_validated:
        return CrossValidation(specs, judged)
    return ValidationSplit(specs, judged)


def validation_steps(training: TrainSettings, rows: int) -> list[int]:
    """After the start, each is the end of an epoch, of `validate_every` steps or of the run."""
    epoch, total, steps = training.steps_per_epoch(rows), training.total_steps(rows), [0]
    while (done := steps[-1]) < total:
        epoch_end = (done // epoch + 1) * epoch
        steps.append(min(epoch_end, done + (training.validate_every or epoch), total))
    return steps


def fold_steps(training: TrainSettings, rows: int) -> list[int]:
    """Where the folds are judged. A curve flattens as it goes, so the gaps double."""
    total = math.ceil(_FOLDS_SHARE * training.total_steps(rows))
    if training.validate_every:
        return [*range(0, total, training.validate_every), total]
    return sorted({0, *(math.ceil(total / 2**n) for n in range(_DOUBLINGS + 1))})
