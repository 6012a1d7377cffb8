"""The few-row recipe: cross-validation chooses a start and its steps."""

import math
import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.groups import group_rows
from promptgraft.data.splits import deal_folds
from promptgraft.errors import InputError, TrainingError
from promptgraft.evaluation.answer_loss import row_costs
from promptgraft.evaluation.held_out import HeldOut, plain_answers, with_thresholds
from promptgraft.evaluation.scored_answers import ScoredAnswer, mean_scores
from promptgraft.progress import logger, progress_bar
from promptgraft.prompts.prompt import AdamState
from promptgraft.prompts.provenance import Validation
from promptgraft.settings import Execution, TrainSettings
from promptgraft.text.encoding import Encoded
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.judges import Choice, Rule, Verdict, judge, mean_cost, views
from promptgraft.training.optimizer import ModelWith, PromptOptimizer, Snapshot
from promptgraft.training.race import chance_above_zero
from promptgraft.training.spec import RunSpec, common_rows
from promptgraft.training.standings import Standing
from promptgraft.training.trained import DIVERGED_FIX, Trained
from promptgraft.updates import Update, notify

_DOUBLINGS = 3


@dataclass
class Point:
    snapshots: list[Snapshot]  # Each fold's, without Adam's state.
    costs: list[float]  # Each row's, by the fold that held it out.
    train_loss: float | None
    seconds: float


@dataclass
class Trail:
    """What one start's runs have shown."""

    points: list[Point] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # Since the last point.
    seconds: float = 0.0


def point_steps(training: TrainSettings, rows: int) -> list[int]:
    """Where the folds are judged. The steps double, since a curve flattens as it goes."""
    total = training.total_steps(rows)
    if training.validate_every:
        return [*range(0, total, training.validate_every), total]
    return sorted({0, *(math.ceil(total / 2**n) for n in range(_DOUBLINGS + 1))})


def _mean_of(folds: Sequence[Snapshot], spec: RunSpec) -> Snapshot:
    """The folds share their start and move little, so their mean lies among good prompts."""
    tensors = [torch.stack(own).mean(0) for own in zip(*(f.tensors for f in folds), strict=True)]
    return Snapshot(folds[0].step, spec.start.prompt(tensors), [(one, None) for one in tensors])


class CrossValidation:
    """With several specs, which differ only in their starts, it is also their race."""

    saved_classes = (Trail, Point, Snapshot, AdamState)

    def __init__(
        self,
        specs: Sequence[RunSpec],
        backbone: Backbone,
        execution: Execution,
        model_with: ModelWith | None = None,
        judged: Sequence[Encoded] | None = None,
        averaged: bool = False,
    ) -> None:
        """`judged` are the rows to hold out, if not all. Every fold trains on the others.
        `averaged` keeps the mean of the folds' prompts, in place of a final run on all rows."""
        first, own = specs[0], specs[0].training
        self._rows, self._name = judged or common_rows(specs, "train"), first.task_name
        examples = [row.example for row in self._rows]
        self._folds = deal_folds(examples, own.folds, first.data.task.data_seed)
        if len(self._folds) < 2:
            raise InputError(
                f"{self._name} has too few different rows to cross-validate. Add more."
            )
        steps = point_steps(own, len(first.data.rows["train"]))
        self._rule, self._views = Rule(steps, own.patience, own.min_steps), views(self._folds)
        # A fold has fewer rows, and must still have the schedule of the final run.
        fixed = {"steps": steps[-1]}
        self._specs = [replace(s, training=s.training.model_copy(update=fixed)) for s in specs]

        def optimizer(spec: RunSpec, fold: Sequence[int]) -> PromptOptimizer:
            held = [examples[row] for row in fold]
            # Where only some rows are judged, a held-out context's other rows must not teach it.
            shared = {e.context for row, e in enumerate(examples) if row not in fold}
            own = {e.context for e in held} - shared - {""}
            held += [row.example for row in spec.data.rows["train"] if row.example.context in own]
            data = spec.data.without(held)
            return PromptOptimizer(replace(spec, data=data), backbone, execution, model_with)

        # For each entrant, those of the folds and then that of the final run.
        self._optimizers = [[optimizer(s, f) for f in (*self._folds, ())] for s in self._specs]
        self._trails = [Trail() for _ in specs]
        self._given, self._averaged = specs, averaged

    def state(self) -> object:
        return self._trails, [[one.snapshot() for one in own] for own in self._optimizers]

    def restore(self, state: Any) -> None:
        self._trails, snapshots = state
        for own, saved in zip(self._optimizers, snapshots, strict=True):
            for optimizer, snapshot in zip(own, saved, strict=True):
                optimizer.restore(snapshot)

    def run_rounds(self, checkpoints: Checkpoints) -> None:
        """Train each start's folds for as long as any judge asks."""
        done = sum(own[0].steps_done for own in self._optimizers)
        with progress_bar(f"cross-validating {self._name}", self._usual_steps(), done) as tick:
            while wanted := {e for rows in self._views for e in self._judge(rows).wants}:
                self._add_point(min(wanted), checkpoints, tick)
        if math.isinf(self._cost(self._judge(self._views[-1]).best[0])):
            raise TrainingError(
                f"{self._name}: the loss is not finite at any start. {DIVERGED_FIX}"
            )

    def kept(self, checkpoints: Checkpoints) -> Snapshot:
        """The result without its scores, which cost an answer to every row."""
        self.run_rounds(checkpoints)
        chosen = self._judge(self._views[-1]).best[0]
        spec, trail = self._given[chosen.entrant], self._trails[chosen.entrant]
        final, steps = self._optimizers[chosen.entrant][-1], self._rule.steps[chosen.point]
        if self._averaged and steps:
            kept = _mean_of(self._point(chosen).snapshots, spec)
        else:
            with progress_bar(f"training {self._name}", steps, final.steps_done) as tick:
                self._train(chosen.entrant, [final], steps, checkpoints, tick)
            kept = final.snapshot()
        if not all(map(math.isfinite, trail.losses)):
            raise TrainingError(f"{self._name}: the loss is not finite. {DIVERGED_FIX}")
        return kept

    def finish(self, checkpoints: Checkpoints, whole_history: bool = True) -> Trained:
        """Each point of a history costs an answer to every row. The short one has the kept step."""
        kept = self.kept(checkpoints)
        *own_choices, chosen = (self._judge(rows).best[0] for rows in self._views)
        spec, trail = self._given[chosen.entrant], self._trails[chosen.entrant]
        final = self._optimizers[chosen.entrant][-1]

        @cache
        def answers(choice: Choice, fold: int) -> list[ScoredAnswer]:
            model, part = self._held_out(choice, fold)
            return plain_answers(spec.data, spec.decoding, model, part)

        def scored(choices: Sequence[Choice]) -> tuple[list[ScoredAnswer], float | None]:
            found = [answers(choice, fold) for fold, choice in enumerate(choices)]
            return with_thresholds(found, spec.abstains)

        history, diverged_at = [], None
        for number, step in enumerate(self._rule.steps[: len(trail.points)]):
            if math.isinf(loss := self._cost(point := Choice(chosen.entrant, number))):
                diverged_at = step
                break
            if not (whole_history or point == chosen):
                continue
            em, f1 = mean_scores(scored([point] * len(self._folds))[0])
            notify(Update(spec.name, step, final.total_steps, True, em=em, f1=f1))
            own, epoch = trail.points[number], step / final.steps_per_epoch
            found = {"train_loss": own.train_loss, "seconds": own.seconds, "em": em, "f1": f1}
            history.append(
                Validation.model_validate({"step": step, "epoch": epoch, "loss": loss, **found})
            )
        return Trained(
            spec=spec,
            start=trail.points[0].snapshots[0].prompt,
            kept=kept,
            held_out=[self._held_out(one, fold)[1] for fold, one in enumerate(own_choices)],
            predictions=scored(own_choices)[0],
            abstain_below=scored([chosen] * len(self._folds))[1],
            history=history,
            seconds=sum(own.seconds for own in self._trails),
            diverged_at=diverged_at,
        )

    def first_alone(self, checkpoints: Checkpoints) -> list[HeldOut]:
        """The folds of the first start, as if it had no rival to drop it early."""

        def verdicts() -> list[Verdict]:
            curve = [point.costs for point in self._trails[0].points]
            return [judge([curve], rows, self._rule) for rows in self._views[:-1]]

        done, steps = self._optimizers[0][0].steps_done, self._rule.steps[-1]
        with progress_bar("finishing the fresh prompt", steps, done) as tick:
            while any(verdict.wants for verdict in verdicts()):
                self._add_point(0, checkpoints, tick)
        return [self._held_out(own.best[0], fold)[1] for fold, own in enumerate(verdicts())]

    def finish_first(self, checkpoints: Checkpoints) -> Trained:
        alone = copy(self)  # It shares the first start's state, so the checkpoints follow it.
        alone._trails = self._trails[:1]
        return alone.finish(checkpoints, whole_history=False)

    def standings(self) -> list[Standing]:
        """Each start at its best point."""
        verdict = self._judge(self._views[-1])
        winner, found = verdict.best[0], []
        groups = group_rows(row.example for row in self._rows)
        for choice in verdict.best:
            gaps = np.subtract(self._point(choice).costs, self._point(winner).costs)
            found.append(
                Standing(
                    source=self._specs[choice.entrant].name,
                    steps=self._rule.steps[verdict.reached[choice.entrant] - 1],
                    loss=loss if math.isfinite(loss := self._cost(choice)) else None,
                    winner_ahead=None if choice == winner else chance_above_zero(gaps, groups),
                )
            )
        return found

    def steps_taken(self) -> tuple[int, int]:
        """By the folds, and by the final run."""
        done = [[one.steps_done for one in own] for own in self._optimizers]
        return sum(sum(own[:-1]) for own in done), sum(own[-1] for own in done)

    def _usual_steps(self) -> int:
        """If the judges agree, and none stops early."""
        spans = enumerate(np.diff(self._rule.steps).tolist())
        return sum(math.ceil(len(self._specs) / 2**number) * span for number, span in spans)

    def _judge(self, rows: Sequence[int]) -> Verdict:
        curves = [[point.costs for point in trail.points] for trail in self._trails]
        return judge(curves, rows, self._rule)

    def _point(self, choice: Choice) -> Point:
        return self._trails[choice.entrant].points[choice.point]

    def _cost(self, choice: Choice) -> float:
        return mean_cost(self._point(choice).costs, self._views[-1])

    def _held_out(self, choice: Choice, fold: int) -> tuple[Backbone, HeldOut]:
        return self._judged_by(self._point(choice).snapshots[fold], fold)

    def _judged_by(self, snapshot: Snapshot, fold: int) -> tuple[Backbone, HeldOut]:
        model = self._optimizers[0][0].model_with(snapshot.tensors)
        return model, HeldOut(snapshot.prompt, [self._rows[row] for row in self._folds[fold]])

    def _add_point(
        self, entrant: int, checkpoints: Checkpoints, tick: Callable[[int], None]
    ) -> None:
        trail, optimizers = self._trails[entrant], self._optimizers[entrant][:-1]
        step, name = self._rule.steps[len(trail.points)], self._specs[entrant].name
        self._train(entrant, optimizers, step, checkpoints, tick)
        costs, snapshots = np.zeros(len(self._rows)), []
        for fold, own in enumerate(optimizer.snapshot() for optimizer in optimizers):
            snapshots.append(replace(own, parameters=[(t, None) for t in own.tensors]))
            model, part = self._judged_by(own, fold)
            costs[self._folds[fold]] = row_costs(model, *part)
        train_loss = fmean(trail.losses) if trail.losses else None
        trail.points.append(Point(snapshots, costs.tolist(), train_loss, trail.seconds))
        trail.losses = []
        logger.info(
            "%s from %s, step %d of %d: cross-validated loss %.3f",
            *(self._name, name or "a fresh prompt", step, self._rule.steps[-1], costs.mean()),
        )
        checkpoints.offer()
        notify(Update(name, step, self._rule.steps[-1], True, loss=float(costs.mean())))

    def _train(
        self,
        entrant: int,
        optimizers: Sequence[PromptOptimizer],
        until: int,
        checkpoints: Checkpoints,
        tick: Callable[[int], None],
    ) -> None:
        trail, name, first = self._trails[entrant], self._specs[entrant].name, optimizers[0]
        while first.steps_done < until:
            began = time.perf_counter()
            trail.losses.append(loss := float(PromptOptimizer.step_together(optimizers).mean()))
            trail.seconds += time.perf_counter() - began
            tick(1)
            checkpoints.offer()
            notify(Update(name, first.steps_done, first.total_steps, len(optimizers) > 1, loss))
