"""Carry out a run: step, validate, keep the best, stop early."""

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
from promptgraft.tuning.checkpoints import Checkpoints
from promptgraft.tuning.objective import mean_loss
from promptgraft.tuning.optimizer import PromptOptimizer, Snapshot
from promptgraft.tuning.predictions import Prediction, mean_scores
from promptgraft.tuning.settings import Execution, TrainSettings
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.trained import Trained

_STEPS_BETWEEN_CHECKS = 20  # Looking at the loss makes a GPU wait, so it is not done every step.


@dataclass
class Progress:
    """With a snapshot of the optimizer, this is all that a run needs to go on."""

    kept: Snapshot
    # Each has its mean training loss and its seconds. `advance` leaves validations here, so that
    # in a race only the winner pays for them.
    unvalidated: list[tuple[Snapshot, float | None, float]]
    losses: list[float] = field(default_factory=list)  # Since the last of those.
    predictions: list[Prediction] = field(default_factory=list)
    history: list[Validation] = field(default_factory=list)
    seconds: float = 0.0
    best: float = -math.inf
    stale: int = 0
    stopped_early: bool = False
    diverged_at: int | None = None
    abstain_below: float | None = None


class Run:
    saved_classes = (Progress, Snapshot, AdamState, Prediction, Validation)

    def __init__(self, spec: RunSpec, backbone: Backbone, execution: Execution) -> None:
        self.spec, self.backbone = spec, backbone
        self.optimizer = PromptOptimizer(spec, backbone, execution)
        self._start = self.optimizer.snapshot()
        self._progress = Progress(self._start, [(self._start, None, 0.0)])
        self._stops = validation_steps(spec.training, len(spec.data.rows["train"]))

    def state(self) -> tuple[Progress, Snapshot]:
        return self._progress, self.optimizer.snapshot()

    def restore(self, state: tuple[Progress, Snapshot]) -> None:
        self._progress = state[0]
        self.optimizer.restore(state[1])

    def advance(self, until: int, checkpoints: Checkpoints, tick: Callable[[int], None]) -> None:
        """Train up to that step, on the schedule of the whole run."""
        while self.optimizer.steps_done < until and self._progress.diverged_at is None:
            self._take_steps(until, checkpoints, tick)
            checkpoints.offer()

    def finish(self, checkpoints: Checkpoints) -> Trained:
        own, optimizer = self._progress, self.optimizer
        title = f"training {self.spec.data.task.name}"
        with progress_bar(title, optimizer.total_steps, optimizer.steps_done) as tick:
            while not own.stopped_early:
                if own.unvalidated:
                    self._validate(*own.unvalidated.pop(0))
                    checkpoints.offer()
                elif optimizer.steps_done < optimizer.total_steps and own.diverged_at is None:
                    self.advance(self._next_stop, checkpoints, tick)
                else:
                    break
        kept = own.kept, own.predictions, own.abstain_below
        return Trained(self.spec, self._start.prompt, *kept, own.history, own.diverged_at)

    @property
    def _next_stop(self) -> int:
        return next(step for step in self._stops if step > self.optimizer.steps_done)

    def _take_steps(
        self, until: int, checkpoints: Checkpoints, tick: Callable[[int], None]
    ) -> None:
        """At least one step, and none past a validation or a due checkpoint."""
        own, optimizer, began = self._progress, self.optimizer, time.perf_counter()
        stop, burst = self._next_stop, []
        for _ in range(min(_STEPS_BETWEEN_CHECKS, min(stop, until) - optimizer.steps_done)):
            burst.append(optimizer.step())
            tick(1)
            if checkpoints.due:
                break
        losses = torch.stack(burst).tolist()
        own.seconds += time.perf_counter() - began
        own.losses += losses
        if broken := [i for i, loss in enumerate(losses, 1) if not math.isfinite(loss)]:
            own.diverged_at = optimizer.steps_done - len(losses) + broken[0]
        elif optimizer.steps_done == stop:
            own.unvalidated.append((optimizer.snapshot(), fmean(own.losses), own.seconds))
            own.losses = []

    def _validate(self, snapshot: Snapshot, train_loss: float | None, seconds: float) -> None:
        own, data, rules, step = self._progress, self.spec.data, self.spec.training, snapshot.step
        loss = mean_loss(
            self.backbone, snapshot.prompt, data.rows["valid"], self.spec.compares_options
        )
        if not math.isfinite(loss):
            own.diverged_at, own.unvalidated = step, []
            return
        predictions, threshold = data.validate(snapshot.prompt, self.spec.decoding, self.backbone)
        (em, f1), epoch = mean_scores(predictions), step / self.optimizer.steps_per_epoch
        logger.info(
            "%s, step %d of %d (epoch %.3g): validation loss %.3f, EM %.1f, F1 %.1f",
            *(data.task.name, step, self.optimizer.total_steps, epoch, loss, em, f1),
        )
        found = {"train_loss": train_loss, "loss": loss, "em": em, "f1": f1, "seconds": seconds}
        own.history.append(Validation.model_validate({"step": step, "epoch": epoch, **found}))
        if not step:  # The start is on record but does not compete, as in the paper.
            return
        merit = f1 if rules.keep_by == "f1" else -loss
        own.stale = 0 if merit > own.best else own.stale + 1
        if merit >= own.best:  # A tie keeps the later prompt, but is no reason to go on.
            own.best, own.kept, own.predictions = merit, snapshot, predictions
            own.abstain_below = threshold
        if rules.patience and own.stale >= rules.patience and step >= rules.min_steps:
            own.stopped_early, own.diverged_at = True, None


def validation_steps(training: TrainSettings, rows: int) -> list[int]:
    """Each is the end of an epoch, of `validate_every` steps or of the run."""
    epoch, total, steps = training.steps_per_epoch(rows), training.total_steps(rows), [0]
    while (done := steps[-1]) < total:
        epoch_end = (done // epoch + 1) * epoch
        steps.append(min(epoch_end, done + (training.validate_every or epoch), total))
    return steps[1:]
