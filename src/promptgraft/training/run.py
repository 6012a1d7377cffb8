"""Carry out a run: step, validate, keep the best, stop early."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.groups import Origin
from promptgraft.evaluation.answer_loss import mean_loss
from promptgraft.evaluation.held_out import HeldOut, plain_answers, with_thresholds
from promptgraft.evaluation.scored_answers import ScoredAnswer, mean_scores
from promptgraft.progress import logger, progress_bar
from promptgraft.prompts.prompt import AdamState
from promptgraft.prompts.provenance import Validation
from promptgraft.settings import Execution, TrainSettings
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.optimizer import ModelWith, PromptOptimizer, Snapshot
from promptgraft.training.spec import RunSpec
from promptgraft.training.trained import Trained
from promptgraft.updates import Update, is_watched, notify

_STEPS_BETWEEN_CHECKS = 20  # Looking at the loss makes a GPU wait, so it is not done every step.


@dataclass
class Progress:
    """With a snapshot of the optimizer, this is all that a run needs to go on."""

    kept: Snapshot
    # Each has its mean training loss and its seconds. `advance` leaves validations here, so that
    # in a race only the winner pays for them.
    unvalidated: list[tuple[Snapshot, float | None, float]]
    losses: list[float] = field(default_factory=list)  # Since the last of those.
    predictions: list[ScoredAnswer] = field(default_factory=list)
    history: list[Validation] = field(default_factory=list)
    seconds: float = 0.0
    best: float = -math.inf
    stale: int = 0
    stopped_early: bool = False
    diverged_at: int | None = None
    abstain_below: float | None = None


class Run:
    saved_classes = (Progress, Snapshot, AdamState, ScoredAnswer, Origin, Validation)

    def __init__(
        self,
        spec: RunSpec,
        backbone: Backbone,
        execution: Execution,
        model_with: ModelWith | None = None,
    ) -> None:
        self.spec = spec
        self.optimizer = PromptOptimizer(spec, backbone, execution, model_with)
        self._start = self.optimizer.snapshot()
        self._progress = Progress(self._start, [(self._start, None, 0.0)])
        self._stops = validation_steps(spec.training, sum(spec.epoch_rows))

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
        title = f"training {self.spec.task_name}"
        with progress_bar(title, optimizer.total_steps, optimizer.steps_done) as tick:
            while not own.stopped_early:
                if own.unvalidated:
                    self._validate(*own.unvalidated[0])
                    del own.unvalidated[:1]  # Only now: a search also saves while it scores.
                    checkpoints.offer()
                elif optimizer.steps_done < optimizer.total_steps and own.diverged_at is None:
                    self.advance(self._next_stop, checkpoints, tick)
                else:
                    break
        return Trained(
            spec=self.spec,
            start=self._start.prompt,
            kept=own.kept,
            held_out=[HeldOut(own.kept.prompt, data.rows["valid"]) for data in self.spec.tasks],
            predictions=own.predictions,
            abstain_below=own.abstain_below,
            history=own.history,
            seconds=own.seconds,
            diverged_at=own.diverged_at,
        )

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
            if checkpoints.due or is_watched():
                break
        losses = torch.stack(burst).tolist()
        own.seconds += time.perf_counter() - began
        own.losses += losses
        notify(
            Update(self.spec.name, optimizer.steps_done, optimizer.total_steps, False, losses[-1])
        )
        if broken := [i for i, loss in enumerate(losses, 1) if not math.isfinite(loss)]:
            own.diverged_at = optimizer.steps_done - len(losses) + broken[0]
        elif optimizer.steps_done == stop:
            own.unvalidated.append((optimizer.snapshot(), fmean(own.losses), own.seconds))
            own.losses = []

    def _validate(self, snapshot: Snapshot, train_loss: float | None, seconds: float) -> None:
        """Each of several tasks counts the same."""
        own, spec, rules, step = self._progress, self.spec, self.spec.training, snapshot.step
        model, total = self.optimizer.model_with(snapshot.tensors), self.optimizer.total_steps
        loss = fmean(
            mean_loss(model, snapshot.prompt, data.rows["valid"], spec.compares_options(data))
            for data in spec.tasks
        )
        if not math.isfinite(loss):
            own.diverged_at, own.unvalidated = step, []
            return
        answers = [
            one
            for data in spec.tasks
            for one in plain_answers(
                data, spec.decoding, model, HeldOut(snapshot.prompt, data.rows["valid"])
            )
        ]
        predictions, threshold = with_thresholds([answers], spec.abstains)
        em, f1 = map(fmean, zip(*map(mean_scores, spec.by_task(predictions)), strict=True))
        epoch = step / self.optimizer.steps_per_epoch
        logger.info(
            "%s, step %d of %d (epoch %.3g): validation loss %.3f, EM %.1f, F1 %.1f",
            *(spec.task_name, step, total, epoch, loss, em, f1),
        )
        notify(Update(spec.name, step, total, loss=loss, em=em, f1=f1))
        found = {"train_loss": train_loss, "loss": loss, "em": em, "f1": f1, "seconds": seconds}
        own.history.append(Validation.model_validate({"step": step, "epoch": epoch, **found}))
        if total and not step:  # The start is on record but does not compete, as in the paper.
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
