"""The training loop: step, validate, keep the best, stop early."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.progress import logger, progress_bar
from promptgraft.prompts.prompt import AdamState
from promptgraft.prompts.provenance import Validation
from promptgraft.tuning.answering import mean_loss
from promptgraft.tuning.checkpoints import Checkpoints
from promptgraft.tuning.predictions import Prediction, mean_scores
from promptgraft.tuning.prepared import PreparedTask
from promptgraft.tuning.recipe import Recipe
from promptgraft.tuning.scoring import predict
from promptgraft.tuning.trainer import Snapshot, Trainer

DIVERGED_FIX = "Lower learning_rate, or train in fp32."

_STEPS_BETWEEN_CHECKS = 20  # Looking at the loss makes a GPU wait, so it is not done every step.


@dataclass
class Progress:
    """With a snapshot of the trainer, this is all that a run needs to go on."""

    kept: Snapshot
    predictions: list[Prediction] = field(default_factory=list)  # The kept prompt's validation.
    history: list[Validation] = field(default_factory=list)
    # Each has its mean training loss and its seconds. A race leaves its runs' validations here,
    # so that only the winner pays for them.
    unvalidated: list[tuple[Snapshot, float | None, float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # Since the last of those.
    seconds: float = 0.0
    best: float = -math.inf
    stale: int = 0
    stopped_early: bool = False
    diverged_at: int | None = None  # If set, `kept` is the best prompt from before that step.


SAVED_CLASSES = (Progress, Snapshot, AdamState, Prediction, Validation)


class TrainingRun:
    def __init__(self, backbone: Backbone, prepared: PreparedTask, trainer: Trainer) -> None:
        self.backbone, self.prepared, self.trainer = backbone, prepared, trainer
        self.start = trainer.snapshot()
        self.progress = Progress(self.start, unvalidated=[(self.start, None, 0.0)])
        self._stops = validation_steps(prepared.recipe, len(prepared.rows["train"]))

    @property
    def failure(self) -> str | None:
        step = self.progress.diverged_at
        name = self.prepared.task.name
        return None if step is None else f"{name}: the loss is not finite by step {step}."

    def state(self) -> tuple[Progress, Snapshot]:
        return self.progress, self.trainer.snapshot()

    def restore(self, state: tuple[Progress, Snapshot]) -> None:
        self.progress = state[0]
        self.trainer.restore(state[1])

    def finish(self, checkpoints: Checkpoints, state: Callable[[], object]) -> None:
        """`state` gives what a checkpoint holds: this run's own, or a whole race's."""
        progress, trainer = self.progress, self.trainer
        title = f"training {self.prepared.task.name}"
        with progress_bar(title, trainer.total_steps, trainer.steps_done) as advance:
            while not progress.stopped_early:
                if progress.unvalidated:
                    self._validate(*progress.unvalidated.pop(0))
                elif trainer.steps_done < trainer.total_steps and progress.diverged_at is None:
                    self.take_steps(trainer.total_steps, checkpoints, advance)
                else:
                    break
                checkpoints.offer(state)

    def take_steps(
        self, until: int, checkpoints: Checkpoints, advance: Callable[[int], None]
    ) -> None:
        """At least one step toward `until`, and none past a validation or a due checkpoint."""
        progress, trainer, began = self.progress, self.trainer, time.perf_counter()
        stop = next(step for step in self._stops if step > trainer.steps_done)
        burst = []
        for _ in range(min(_STEPS_BETWEEN_CHECKS, min(stop, until) - trainer.steps_done)):
            burst.append(trainer.step())
            advance(1)
            if checkpoints.due:
                break
        losses = torch.stack(burst).tolist()
        progress.seconds += time.perf_counter() - began
        progress.losses += losses
        if broken := [i for i, loss in enumerate(losses, 1) if not math.isfinite(loss)]:
            progress.diverged_at = trainer.steps_done - len(losses) + broken[0]
        elif trainer.steps_done == stop:
            progress.unvalidated.append(
                (trainer.snapshot(), fmean(progress.losses), progress.seconds)
            )
            progress.losses = []

    def _validate(self, snapshot: Snapshot, train_loss: float | None, seconds: float) -> None:
        progress, prepared, recipe = self.progress, self.prepared, self.prepared.recipe
        loss = mean_loss(self.backbone, snapshot.tensor, prepared.rows["valid"])
        if not math.isfinite(loss):
            progress.diverged_at, progress.unvalidated = snapshot.step, []
            return
        predictions = predict(self.backbone, snapshot.tensor, prepared, "valid")
        em, f1 = mean_scores(predictions)
        point = Validation(
            step=snapshot.step,
            epoch=snapshot.step / self.trainer.steps_per_epoch,
            train_loss=train_loss,
            loss=loss,
            em=em,
            f1=f1,
            seconds=seconds,
        )
        logger.info(
            "%s, step %d of %d (epoch %.3g): validation loss %.3f, EM %.1f, F1 %.1f",
            *(prepared.task.name, point.step, self.trainer.total_steps, point.epoch),
            *(loss, point.em, point.f1),
        )
        progress.history.append(point)
        if not point.step:  # The start is on record but does not compete, as in the paper.
            return
        merit = point.f1 if recipe.keep_by == "f1" else -point.loss
        progress.stale = 0 if merit > progress.best else progress.stale + 1
        if merit >= progress.best:  # A tie keeps the later prompt, but is no reason to go on.
            progress.best, progress.kept, progress.predictions = merit, snapshot, predictions
        if recipe.patience and progress.stale >= recipe.patience and point.step >= recipe.min_steps:
            progress.stopped_early, progress.diverged_at = True, None


def validation_steps(recipe: Recipe, rows: int) -> list[int]:
    """Each is the end of an epoch, of `validate_every` steps or of the run."""
    epoch, total, steps = recipe.steps_per_epoch(rows), recipe.total_steps(rows), [0]
    while (done := steps[-1]) < total:
        epoch_end = (done // epoch + 1) * epoch
        steps.append(min(epoch_end, done + (recipe.validate_every or epoch), total))
    return steps[1:]
