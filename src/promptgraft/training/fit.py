"""The one training loop.

A plain training is one spec and one fold. Cross-validation is several folds, and a race is several
specs. The rules in `choosing.py` ask for a candidate's cost at a step, which trains it that far.
Every answer is kept, so after an interruption they simply ask again from the beginning.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.groups import Origin, group_rows
from promptgraft.errors import TrainingError
from promptgraft.evaluation.held_out import Answers, in_row_order
from promptgraft.evaluation.intervals import chance_above_zero, clearly_above_0
from promptgraft.evaluation.metrics import choosing_rows, mean_cost
from promptgraft.evaluation.scored_answers import ScoredAnswer, mean_scores
from promptgraft.evaluation.thresholds import best_threshold, cautious_threshold, with_thresholds
from promptgraft.inference.groups import in_group, own_seconds
from promptgraft.inference.predictor import Adaptation, Adapted
from promptgraft.progress import Update, is_watched, logger, notify, progress_bar
from promptgraft.prompts.prompt import AdamState
from promptgraft.prompts.provenance import Validation
from promptgraft.settings import Execution
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.choosing import (
    FRESH_START,
    Choice,
    Round,
    Standing,
    best_step,
    choose,
    halving_steps,
    plan_rounds,
    race,
    race_step,
    race_steps,
)
from promptgraft.training.folds import Folds, folds_for
from promptgraft.training.optimizer import Optimizer, Snapshot
from promptgraft.training.spec import RunSpec

DIVERGED_FIX = "Lower learning_rate, or train in fp32."

_STEPS_BETWEEN_CHECKS = 20  # Looking at the loss makes a GPU wait, so it is not done every step.
_EARLIER_STEPS_LEAD = 1  # In standard errors.


@dataclass
class Point:
    """A candidate at one step."""

    snapshots: list[Snapshot]  # Each fold's. Emptied once nothing can choose them.
    train_loss: float | None
    seconds: float
    costs: list[float] = field(default_factory=list)  # Each held-out row's.
    answers: dict[int, list[ScoredAnswer]] = field(default_factory=dict)  # By fold.
    validation: Validation | None = None


@dataclass
class Curve:
    """What one candidate's runs have shown."""

    points: dict[int, Point]
    losses: list[float] = field(default_factory=list)  # Since the last step that is judged.
    seconds: float = 0.0
    diverged_at: int | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    spec: RunSpec
    folds: Folds
    start: Snapshot
    kept: Snapshot
    answers: Answers  # To the held-out rows.
    history: list[Validation]
    seconds: float
    diverged_at: int | None  # If set, `kept` is the best from before that step.

    @property
    def fold_count(self) -> int | None:
        """None on a validation split."""
        return len(self.folds.places) if self.spec.data.cross_validated else None

    @property
    def failure(self) -> str | None:
        name, step = self.spec.task_name, self.diverged_at
        return None if step is None else f"{name}: the loss is not finite by step {step}."

    def adaptation(self, backbone: Backbone) -> Adapted:
        return self.spec.adapter.apply(self.kept.tensors, backbone)


class _Runs(NamedTuple):
    """Of one candidate: its folds, or its final run."""

    candidate: int
    optimizers: Sequence[Optimizer]
    losses: list[float]  # Each step's is added.

    @property
    def done(self) -> int:
        return self.optimizers[0].steps_done


class Fit:
    """The specs differ only in their adapters. In a race, the first is the fresh prompt's.

    Every candidate meets the same batches, on the schedule of a whole run. So a race's winner is
    the prompt that training from its start alone would give, up to rounding if they share passes.
    """

    saved_classes = (Curve, Point, Snapshot, AdamState, ScoredAnswer, Origin, Validation)

    def __init__(
        self,
        specs: Sequence[RunSpec],
        backbone: Backbone,
        execution: Execution,
        folds: Folds | None = None,
        budget: int | None = None,
    ) -> None:
        """`budget` bounds the steps of a race on a validation split."""
        self.specs, self._backbone, self._training = specs, backbone, specs[0].training
        self._folds = folds = folds or folds_for(specs)
        self._on_split = len(folds.places) == 1
        self._rounds: list[Round] = []
        if self._on_split and len(specs) > 1:
            self._rounds = plan_rounds(len(specs) - 1, folds.steps[-1], budget)
        self._stops = sorted({*folds.steps, *(one.steps for one in self._rounds)})

        self._group_size = execution.runs_at_once(backbone.device.type)
        self._optimizer = partial(Optimizer, backbone=backbone, execution=execution)
        self._optimizers = [[*map(self._optimizer, folds.runs(spec))] for spec in specs]
        self._final: Optimizer | None = None
        self._saved_final: Snapshot | None = None
        self._curves = [Curve({0: self._point_now(n, None, 0.0)}) for n in range(len(specs))]
        self.checkpoints = Checkpoints.none()
        self._advance: Callable[[int], None] = lambda _: None

    def state(self) -> object:
        final = self._final.snapshot() if self._final else self._saved_final
        return self._curves, [one.snapshot() for one in chain(*self._optimizers)], final

    def restore(self, state: Any) -> None:
        self._curves, snapshots, self._saved_final = state
        for optimizer, saved in zip(chain(*self._optimizers), snapshots, strict=True):
            optimizer.restore(saved)

    def standings(self) -> list[Standing]:
        """Run the race, and leave its winner unfinished."""
        with self._progress():
            ranking = self._ranking()
        groups = group_rows(row for task in self._folds.held_out for row in task.examples)
        found, winner = [], ranking[0]
        for candidate, step, reached in ranking:
            rival_step = winner.step
            if self._rounds:  # The winner as it stood in that candidate's last round.
                rival_step = race_step(
                    self._loss, winner.candidate, reached, self._training.keep_start
                )
            ahead = None
            if candidate != winner.candidate:
                gaps = self._costs(candidate, step) - self._costs(winner.candidate, rival_step)
                ahead = chance_above_zero(gaps, groups)
            loss = self._loss(candidate, step)
            name, finite = self.specs[candidate].name, loss if math.isfinite(loss) else None
            found.append(Standing(source=name, steps=reached, loss=finite, winner_ahead=ahead))
        return found

    @property
    def steps_alone(self) -> int:
        """The most that one candidate takes with no rival."""
        last = self._folds.steps[-1]
        return len(self._folds.places) * last + self._folds.final_steps(last)

    def steps_taken(self) -> tuple[int, int]:
        """By the race, and by finishing its winner."""
        if self._rounds:
            winner = self._optimizers[self._ranking()[0].candidate][0]
            return race_steps(self._rounds), winner.steps_done - self._rounds[-1].steps
        final = self._final.steps_done if self._final else 0
        return sum(one.steps_done for one in chain(*self._optimizers)), final

    def finish(self, whole_history: bool = True) -> Fitted:
        """The winner. Each point of a history costs an answer to every held-out row. The short
        one has only the step that was chosen."""
        with self._progress():
            *of_folds, chosen = self._choices(whole_history)
            kept = self._kept(chosen)
        curve = self._curves[chosen.candidate]
        steps = [step for step in self._folds.steps if step <= chosen.reached]
        finite = [step for step in steps if math.isfinite(self._loss(chosen.candidate, step))]
        listed = finite if whole_history or self._on_split else [chosen.step]
        history = [self._validation(chosen.candidate, step) for step in listed]
        diverged_at = None if finite == steps else curve.diverged_at or chosen.reached
        if self._final and self._final.steps_done and kept.step == chosen.step:
            diverged_at = chosen.step + self._final.steps_done
        threshold = self._answers([chosen] * len(of_folds)).threshold
        return Fitted(
            spec=self.specs[chosen.candidate],
            folds=self._folds,
            start=curve.points[0].snapshots[0],
            kept=kept,
            answers=Answers(self._answers(of_folds).scored, threshold),
            history=history,
            seconds=curve.seconds if self._on_split else sum(one.seconds for one in self._curves),
            diverged_at=diverged_at,
        )

    def _ranking(self) -> list[Choice]:
        everyone = range(len(self.specs))
        if self._rounds:
            ranking = race(self._loss, self._rounds, self._training.keep_start, self._reach)
        else:
            ranking = self._chosen(everyone, choosing_rows(self._folds.places)[-1], False)
        self._require_finite(ranking[0])
        return ranking

    def _choices(self, validates: bool) -> list[Choice]:
        """For each fold by the other folds' rows, and last the one to keep."""
        candidates = [self._ranking()[0].candidate] if self._rounds else [*range(len(self.specs))]
        *of_folds, every = choosing_rows(self._folds.places)
        chosen = self._chosen(candidates, every, validates and len(candidates) == 1)[0]
        self._require_finite(chosen)
        return [*(self._chosen(candidates, rows, False)[0] for rows in of_folds), chosen]

    def _chosen(
        self, candidates: Sequence[int], rows: Sequence[int], validates: bool
    ) -> list[Choice]:
        def cost(candidate: int, step: int) -> float:
            quiet = validates or self._on_split  # A validation then reports the loss too.
            loss = mean_cost(self._costs(candidate, step, quiet), rows)
            if not (quiet and math.isfinite(loss)):
                return loss
            return self._measure(self._validation(candidate, step))

        ranking = choose(cost, candidates, self._folds.steps, self._training, self._reach)
        return ranking if self._on_split else [self._longest(one, rows) for one in ranking]

    def _longest(self, best: Choice, rows: Sequence[int]) -> Choice:
        """Among few rows an earlier step often leads by luck, and later ones do better on new rows.
        So the last step stands, unless the best is clearly ahead or training changed nothing."""
        last, earlier = (self._costs(best.candidate, s)[rows] for s in (best.reached, best.step))
        if not np.isfinite(last).all() or (last == earlier).all():
            return best
        is_clear = clearly_above_0(last - earlier, _EARLIER_STEPS_LEAD)
        return best if is_clear else best._replace(step=best.reached)

    def _measure(self, validation: Validation) -> float:
        return -validation.f1 if self._training.keep_by == "f1" else validation.loss

    def _require_finite(self, best: Choice) -> None:
        if math.isinf(self._loss(best.candidate, best.step)):
            name = self.specs[0].task_name
            raise TrainingError(f"{name}: the loss is not finite from any start. {DIVERGED_FIX}")

    def _kept(self, chosen: Choice) -> Snapshot:
        snapshots = self._curves[chosen.candidate].points[chosen.step].snapshots
        if self._on_split or not chosen.step:
            return snapshots[0]
        # They share their start, so their mean lies among good ones.
        by_tensor = zip(*(snapshot.tensors for snapshot in snapshots), strict=True)
        mean = Snapshot.of(0, [torch.stack(folds).mean(0) for folds in by_tensor])
        spec, steps = self.specs[chosen.candidate], self._folds.final_steps(chosen.step)
        if self._final is None:
            training = spec.training.model_copy(update={"steps": steps})
            self._final = self._optimizer(replace(spec, training=training))
            self._final.restore(self._saved_final or mean)
        if self._train([_Runs(chosen.candidate, [self._final], [])], steps, chosen.step):
            return replace(mean, step=chosen.step)
        return replace(self._final.snapshot(), step=chosen.step + steps)

    def _loss(self, candidate: int, step: int) -> float:
        costs = self._costs(candidate, step)
        return mean_cost(costs, range(len(costs)))

    def _costs(self, candidate: int, step: int, quiet: bool = False) -> np.ndarray:
        spec, point = self.specs[candidate], self._point(candidate, step)
        if point is None:
            return np.full(sum(map(len, self._folds.places)), math.inf)
        if not point.costs:
            point.costs = self._folds.costs(
                spec, self._adaptations(candidate, step), self._backbone
            )
            self.checkpoints.offer()
            if not quiet:
                self._report(candidate, step, loss=float(np.mean(point.costs)))
        return np.array(point.costs)

    def _validation(self, candidate: int, step: int) -> Validation:
        curve = self._curves[candidate]
        if (point := curve.points[step]).validation is None:
            answers = self._answers([Choice(candidate, step, step)] * len(self._folds.places))
            by_task = map(mean_scores, self._folds.by_task(answers.scored))
            em, f1 = map(fmean, zip(*by_task, strict=True))
            rows = sum(self.specs[candidate].epoch_rows)
            loss = self._loss(candidate, step)
            point.validation = Validation(
                step=step,
                epoch=step / self._training.steps_per_epoch(rows),
                train_loss=point.train_loss,
                loss=loss,
                em=em,
                f1=f1,
                seconds=point.seconds,
            )
            if self._on_split:
                self._forget_beaten(curve)
            self.checkpoints.offer()
            self._report(candidate, step, loss=loss, em=em, f1=f1)
        return point.validation

    def _forget_beaten(self, curve: Curve) -> None:
        """Or a long run's checkpoint would hold every epoch's tensors and answers."""
        seen = {s: self._measure(p.validation) for s, p in curve.points.items() if p.validation}
        for step in seen.keys() - {0, best_step(seen, self._training)}:
            curve.points[step].snapshots, curve.points[step].answers = [], {}

    def _answers(self, choices: Sequence[Choice]) -> Answers:
        """Each fold's rows by its choice."""
        places, points = (
            self._folds.places,
            [self._curves[c].points[step] for c, step, _ in choices],
        )
        if new := [fold for fold, point in enumerate(points) if fold not in point.answers]:
            by_fold = {fold: self._adaptations(*choices[fold][:2])[fold] for fold in new}
            found = [task.fold_answers(by_fold, self._backbone) for task in self._folds.held_out]
            for fold in new:
                points[fold].answers[fold] = [one for task in found for one in task[fold]]
        answers = in_row_order(places, [point.answers[fold] for fold, point in enumerate(points)])
        if not self.specs[0].abstains:
            return Answers(answers, None)
        choose = best_threshold if self._on_split else cautious_threshold
        return Answers(with_thresholds(answers, places, choose=choose), choose(answers))

    def _adaptations(self, candidate: int, step: int) -> list[Adaptation]:
        adapter, point = self.specs[candidate].adapter, self._curves[candidate].points[step]
        return [partial(adapter.apply, snapshot.tensors) for snapshot in point.snapshots]

    def _point(self, candidate: int, step: int) -> Point | None:
        """Train that far. None if the candidate diverges on the way."""
        self._reach([candidate], step)
        return self._curves[candidate].points.get(step)

    def _reach(self, candidates: Sequence[int], step: int) -> None:
        for stop in (stop for stop in self._stops if stop <= step):
            behind = [
                one
                for one in candidates
                if stop not in self._curves[one].points and self._curves[one].diverged_at is None
            ]
            for first in range(0, len(behind), self._group_size):
                some = behind[first : first + self._group_size]
                runs = [_Runs(one, self._optimizers[one], self._curves[one].losses) for one in some]
                self._train(runs, stop)
            for candidate in behind:
                if (curve := self._curves[candidate]).diverged_at is None:
                    loss = fmean(curve.losses)
                    curve.points[stop] = self._point_now(candidate, loss, curve.seconds)
                    if stop in self._folds.steps:
                        curve.losses = []

    def _point_now(self, candidate: int, train_loss: float | None, seconds: float) -> Point:
        snapshots = [optimizer.snapshot() for optimizer in self._optimizers[candidate]]
        if not self._on_split:  # No fold is trained further from here, so Adam's state can go.
            snapshots = [Snapshot.of(one.step, one.tensors) for one in snapshots]
        return Point(snapshots, train_loss, seconds)

    def _train(self, together: Sequence[_Runs], until: int, earlier: int = 0) -> bool:
        """Say whether any diverged. `earlier` are the steps of the folds that a final run goes on
        from."""
        diverged: set[int] = set()
        while going := [r for r in together if r.done < until and r.candidate not in diverged]:
            first, *others = chain(*(runs.optimizers for runs in going))
            began, burst = own_seconds(), []
            for _ in range(min(_STEPS_BETWEEN_CHECKS, *(until - runs.done for runs in going))):
                burst.append(first.step(*others))
                self._advance(1 + len(others))
                if self.checkpoints.due or is_watched():
                    break
            losses = torch.stack(burst).view(len(burst), len(going), -1).mean(-1).T.tolist()
            seconds = (own_seconds() - began) / len(going)
            for runs, new in zip(going, losses, strict=True):
                curve = self._curves[runs.candidate]
                curve.seconds += seconds
                runs.losses.extend(new)
                if broken := [n for n, loss in enumerate(new, 1) if not math.isfinite(loss)]:
                    curve.diverged_at = runs.done - len(new) + broken[0]
                    diverged.add(runs.candidate)
            if not diverged:
                self.checkpoints.offer()
            for runs in going:
                name, has_folds = self.specs[runs.candidate].name, len(runs.optimizers) > 1
                step, total = earlier + runs.done, earlier + first.total_steps
                notify(Update(name, step, total, has_folds, runs.losses[-1]))
        return bool(diverged)

    def _report(self, candidate: int, step: int, **scores: float) -> None:
        spec, total = self.specs[candidate], self._folds.steps[-1]
        start = f" from {spec.name or FRESH_START}" if len(self.specs) > 1 else ""
        kind = "validation" if self._on_split else "cross-validated"
        answers = f", EM {scores['em']:.1f}, F1 {scores['f1']:.1f}" if "em" in scores else ""
        where = f"{spec.task_name}{start}, step {step} of {total}"
        if not in_group():  # There the lines of many runs would mix.
            logger.info("%s: %s loss %.3f%s", where, kind, scores["loss"], answers)
        notify(Update(spec.name, step, total, not self._on_split, **scores))

    @contextmanager
    def _progress(self) -> Iterator[None]:
        """Of the most steps that it may take."""
        folds, last = self._folds, self._folds.steps[-1]
        most = len(folds.places) * halving_steps(len(self.specs), folds.steps)
        if self._rounds:
            most = race_steps(self._rounds) + last - self._rounds[-1].steps
        done = sum(one.steps_done for one in chain(*self._optimizers))
        title, most = f"training {self.specs[0].task_name}", most + folds.final_steps(last)
        with progress_bar(title, most, done) as self._advance:
            yield
