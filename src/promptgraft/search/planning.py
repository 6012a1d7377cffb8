"""Turn minutes into a plan of rows and steps. The plan, and never the clock, then runs the search,
so its result can be repeated on any machine."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from promptgraft.errors import InputError
from promptgraft.evaluation.in_context import COUNTS, JUDGED_ROWS
from promptgraft.evaluation.nearest_mean import MOST_ROWS
from promptgraft.prompts.provenance import SearchPlan
from promptgraft.search.screening import SCREENED_ROWS
from promptgraft.settings import FEWEST_FOR_FOLDS, TrainSettings
from promptgraft.training.choosing import halving_steps
from promptgraft.training.folds import fold_steps
from promptgraft.training.timing import RowSeconds

VALIDATIONS = 4  # Of a run on a split, after that of its start.

_MOST_SCORED_ROWS = 200
_SAFE_SHARE = 0.9  # Of the time. A timing of a few rows is rough.
_SCORING_SHARE = 0.3  # Of a time that is too short.
_EXAMPLES_SHARE, _EXAMPLES_SECONDS = 0.07, 5.0  # Of the training's time, or else this much.
_EMBEDDER_SHARE = 0.15  # Of the model's time for a row.
_RACE_SHARE = 0.2  # Of the steps on a split, for the candidate that loses.
_FEWEST_STEPS = 2
_SMALLEST_BATCH, _ENOUGH_STEPS = 4, 200  # In a short time, more steps teach more than larger ones.


@dataclass(frozen=True)
class Planner:
    """Its times assume that no run stops early."""

    speed: RowSeconds
    training: TrainSettings
    rows: int
    scorable_rows: int
    cross_validated: bool
    starts: int
    races: bool  # Whether two of them are trained.
    keeps_batch_size: bool
    has_examples: bool  # Whether to run each of these two rivals.
    has_embedder: bool
    shares_prefix: bool

    def plan(self, minutes: float, spent: float) -> SearchPlan:
        """`spent` is the seconds that have already gone."""
        seconds = _SAFE_SHARE * 60 * minutes - spent
        scored = min(self.scorable_rows, _MOST_SCORED_ROWS)
        whole = SearchPlan(
            minutes=minutes,
            steps=self.training.total_steps(self.rows),
            batch_size=self.training.batch_size,
            train_rows=self.rows if self.cross_validated else self.rows - scored,
            scored_rows=scored,
            examples=0,
        )
        plan = whole if self.seconds(whole) <= seconds else self._shortened(whole, seconds, spent)
        spare = min(
            seconds - self.seconds(plan),
            max(_EXAMPLES_SHARE * self._training_seconds(plan), _EXAMPLES_SECONDS),
        )
        counts = [
            n for n in COUNTS if self.has_examples and self._examples_seconds(plan, n) <= spare
        ]
        return plan.model_copy(update={"examples": max(counts, default=0)})

    def seconds(self, plan: SearchPlan) -> float:
        return self._training_seconds(plan) + self._scoring_seconds(plan)

    def _shortened(self, whole: SearchPlan, seconds: float, spent: float) -> SearchPlan:
        def most(
            plan: SearchPlan, name: str, values: range, fits: Callable[[SearchPlan], bool]
        ) -> int:
            """The first of `values` if none fits."""
            over = bisect_right(values, False, key=lambda n: not fits(_with(plan, name, n)))
            return values[max(over - 1, 0)]

        rows = range(min(FEWEST_FOR_FOLDS, whole.scored_rows), whole.scored_rows + 1)
        share = max(_SCORING_SHARE * seconds, seconds - self._training_seconds(whole))
        scored = most(whole, "scored_rows", rows, lambda p: self._scoring_seconds(p) <= share)
        plan = _with(whole, "scored_rows", scored)
        while True:
            steps = range(min(_FEWEST_STEPS, whole.steps), whole.steps + 1)
            plan = _with(
                plan, "steps", most(plan, "steps", steps, lambda p: self.seconds(p) <= seconds)
            )
            half = plan.batch_size // 2
            if (
                self.keeps_batch_size
                or half < _SMALLEST_BATCH
                or plan.steps >= min(_ENOUGH_STEPS, whole.steps)
            ):
                break
            plan = _with(plan, "batch_size", half)
        needed = _minutes(self.seconds(whole) + spent)
        if self.seconds(plan) > seconds:
            raise InputError(
                f"On this machine the shortest search takes more than {whole.minutes:g} minutes. "
                f"Give at least --minutes {_minutes(self.seconds(plan) + spent):g}, or {needed:g} "
                "to finish learning."
            )
        if not self.cross_validated:  # More rows than the steps can reach would only take time.
            plan = _with(plan, "train_rows", min(self.rows - scored, plan.steps * plan.batch_size))
        is_cut = (plan.steps, plan.batch_size) != (whole.steps, whole.batch_size)
        return _with(plan, "minutes_needed", needed if is_cut else None)

    def _training_seconds(self, plan: SearchPlan) -> float:
        candidates = 1 + self.races
        steps = plan.steps * (1 + _RACE_SHARE * (candidates - 1))
        if self.cross_validated:
            points = self._fold_steps(plan)
            steps = (
                self.training.folds * halving_steps(candidates, points) + plan.steps - points[-1]
            )
        return steps * plan.batch_size * self.speed.training

    def _scoring_seconds(self, plan: SearchPlan) -> float:
        (_, loss, answering), rows, rivals = self.speed, plan.scored_rows, self.races
        # Without a race, the bare model stands for the fresh start.
        screened = self.starts - rivals
        screening = (screened > 1) * screened * min(rows, SCREENED_ROWS) * loss
        embedded = self.has_embedder * (min(self.rows, MOST_ROWS) + rows) * _EMBEDDER_SHARE * loss
        # The bare model answers too, and a fold may choose another step than the others.
        judging = (len(self._fold_steps(plan)) + 2 * rivals) * loss + 3 * answering
        if not self.cross_validated:  # Half as many rows validate.
            judging = (1 + VALIDATIONS + 2 * rivals) * (loss + answering) / 2 + 2.5 * answering
        return screening + embedded + rows * judging

    def _examples_seconds(self, plan: SearchPlan, most: int) -> float:
        """A pass to try each number of examples, if there are several, and then the answers."""

        def reading(rows: int, count: int) -> float:
            copies = self.training.folds if self.shares_prefix else rows
            return (rows + copies * count) * self.speed.loss

        tried, rows = [count for count in COUNTS if count <= most], plan.scored_rows
        choosing = sum(reading(min(rows, JUDGED_ROWS), count) for count in tried if tried[1:])
        return (
            choosing + reading(rows, most) + rows * max(self.speed.answering - self.speed.loss, 0)
        )

    def _fold_steps(self, plan: SearchPlan) -> list[int]:
        return fold_steps(self.training.model_copy(update={"steps": plan.steps}), self.rows)


def _with(plan: SearchPlan, name: str, value: float | None) -> SearchPlan:
    return plan.model_copy(update={name: value})


def _minutes(seconds: float) -> float:
    """Rounded up, with room for the next timing to be slower."""
    minutes = 1.2 * seconds / _SAFE_SHARE / 60
    return math.ceil(minutes) if minutes > 5 else math.ceil(10 * minutes) / 10


def described(plan: SearchPlan) -> str:
    return (
        f"The plan is up to {plan.steps:,} step(s) on {plan.train_rows:,} rows, and a score on "
        f"{plan.scored_rows:,} held-out rows. {shortfall(plan)}"
    ).strip()


def shortfall(plan: SearchPlan) -> str:
    if plan.minutes_needed is None:
        return ""
    return (
        f"The time of {plan.minutes:g} minutes cuts the training short. To finish it on this "
        f"machine, give --minutes {plan.minutes_needed:g}."
    )
