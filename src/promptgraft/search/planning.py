"""Turn minutes into a plan of rows and steps. The plan, and never the clock, then runs the search,
so its result can be repeated on any machine."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean

from promptgraft.errors import InputError
from promptgraft.evaluation.in_context import COUNTS, JUDGED_ROWS
from promptgraft.prompts.provenance import ModelPlan, SearchPlan
from promptgraft.search.models import ModelAndLayout
from promptgraft.search.speed import Speed
from promptgraft.settings import TrainSettings
from promptgraft.training.folds import doubling_steps, validation_steps
from promptgraft.training.starts import Start

_LEAST = {
    "examples": 1,
    "screened_rows": 6,
    "judged_rows": 8,
    "finalists": 1,
    "folds": 2,
    "steps": 1,
}
# What further time buys, the most useful first, until one of them is not paid in full.
_RAISES = (
    ("judged_rows", 16),
    ("steps", 2),
    ("screened_rows", 12),
    ("judged_rows", 32),
    ("steps", 16),
    ("folds", 20),
    ("steps", 24),
    ("examples", 4),
    ("screened_rows", 32),
    ("finalists", 2),
    ("judged_rows", 100),
    ("steps", 10**6),
    ("finalists", 3),
    ("judged_rows", 300),
    ("examples", COUNTS[-1]),
)
_COMPARED_ROWS = (32, 16)
_COMPARING_SHARE = 0.3  # Of the time, at most.
_SPARE_SHARE = 0.1  # Further layouts are compared only while all comparing takes less.
_STEPS_FOR_A_POINT, _MOST_POINTS = 8, 3
_WRITTEN_SHARE = 2  # A written finalist must leave the race one step in so many.


def scheduled(
    training: TrainSettings, pair: ModelAndLayout, plan: ModelPlan, steps: int
) -> TrainSettings:
    """Judging a point costs as much as several steps, so a short run has few points."""
    points = min(max(steps // _STEPS_FOR_A_POINT, 1), _MOST_POINTS)
    changes = {"steps": steps, "folds": plan.folds or training.folds}
    if "validate_every" not in pair.recipe.given:
        changes["validate_every"] = math.ceil(steps / points)
    return training.model_copy(update=changes)


def averages_folds(training: TrainSettings) -> bool:
    """The time of a final run then buys more steps. A mean has no state of Adam to hand on."""
    return not training.inherit_optimizer


class _Planner:
    """One pair's plan. Its times assume that no run is dropped or stops early."""

    def __init__(self, pair: ModelAndLayout, speed: Speed) -> None:
        self._pair, self._speed, self._training = pair, speed, pair.spec(Start()).training
        self._rows = len(pair.data.rows["train"])
        self._source = max((len(one.tensor) for one in pair.sources), default=0)
        self._given = sum(len(spec.untrained(pair.backbone).prompt) for spec in pair.given_specs)
        self._given_written = any(spec.adapter.writing for spec in pair.given_specs)
        self._example_tokens = fmean(
            row.input_tokens(0) + row.target_tokens for row in pair.data.rows["train"]
        )
        held = len(pair.held_out_rows(self._rows + len(pair.data.rows["valid"])))
        sources = len(pair.sources)  # The best two are also mixed.
        self._most = {
            "examples": pair.most_examples,
            "screened_rows": held,
            "judged_rows": held,
            "finalists": sources + (sources > 1) + len(pair.given_specs),
            "folds": self._training.folds,
            "steps": self._training.total_steps(self._rows),
        }
        least: dict[str, int | None] = {k: min(n, self._most[k]) for k, n in _LEAST.items()}
        if "folds" in pair.recipe.given or not pair.data.cross_validated:
            least["folds"] = self._training.folds if pair.data.cross_validated else None
        names = dict(zip(("model", "layout"), pair.names, strict=True))
        self.least = ModelPlan.model_validate({**names, **least, "written_steps": 0})

    def within(self, seconds: float) -> ModelPlan:
        plan = self.least
        for name, request in _RAISES:
            if (now := getattr(plan, name)) is None:
                continue
            values = range(now + 1, min(request, self._most[name]) + 1)
            more = bisect_right(
                values, seconds, key=lambda n: self.seconds(plan.model_copy(update={name: n}))
            )
            plan = plan.model_copy(update={name: now + more})
            if more < len(values):
                break

        def most_steps(written: bool) -> int:
            every = range(1, self._most["steps"] + 1)
            return bisect_right(every, seconds, key=lambda n: self._seconds(plan, n, written))

        # Time that was kept for a written finalist goes to more steps if none is written.
        steps = max(plan.steps, most_steps(written=False))
        written = min(steps, most_steps(written=True)) if self._given_written else 0
        return plan.model_copy(update={"steps": steps, "written_steps": written})

    def seconds(self, plan: ModelPlan) -> float:
        plain = self._seconds(plan, plan.steps, written=False)
        if not self._given_written:
            return plain
        return max(plain, self._seconds(plan, math.ceil(plan.steps / _WRITTEN_SHARE), written=True))

    def _seconds(self, plan: ModelPlan, steps: int, written: bool) -> float:
        speed, sources, examples = (
            self._speed,
            len(self._pair.sources),
            self._examples_seconds(plan),
        )
        starts = [self._source] * (sources + (sources > 1)) + [self._given] * bool(self._given)
        screening = sum(speed.reading(plan.screened_rows, length) for length in starts)
        fresh = self._training.prompt_length
        finalist = max(self._source, self._given) if written else self._source
        lengths = [fresh, *[finalist] * min(plan.finalists, len(starts) * bool(finalist))]
        racing = sum(self._run_seconds(plan, steps, length) for length in lengths)
        table = speed.answering(plan.judged_rows, 0) + examples
        if plan.folds:
            if not averages_folds(self._training):
                racing += steps * speed.training(self._training.batch_size, max(lengths))
            if speed.answers_cost_more:
                for length in (fresh, max(lengths)):
                    table += speed.answering(plan.judged_rows, length, plan.folds)
        return screening + racing + table

    def _examples_seconds(self, plan: ModelPlan) -> float:
        """Of the baseline: a pass for each number of examples, and then its answers."""
        lengths = [
            round(count * self._example_tokens) for count in COUNTS if count <= plan.examples
        ]
        lengths = [length for length in lengths if length <= self._pair.data.room]
        folds, judged = plan.folds or 1, min(plan.judged_rows, JUDGED_ROWS)
        choosing = sum(self._speed.reading(judged, n, folds) for n in lengths if len(lengths) > 1)
        return choosing + sum(
            self._speed.answering(plan.judged_rows, n, folds) for n in lengths[-1:]
        )

    def _run_seconds(self, plan: ModelPlan, steps: int, length: int) -> float:
        speed, training = self._speed, scheduled(self._training, self._pair, plan, steps)
        runs, rows = plan.folds or 1, plan.judged_rows
        seconds = runs * steps * speed.training(training.batch_size, length)
        if plan.folds:
            return seconds + len(doubling_steps(training, self._rows)) * speed.reading(
                rows, length, runs
            )
        points = len(validation_steps(training, self._rows))
        reading = (points + 2 * plan.finalists) * speed.reading(rows, length)
        return seconds + reading + points * speed.answering(rows, length) * speed.answers_cost_more


def make_plan(
    pairs: Sequence[ModelAndLayout], speeds: Sequence[Speed], minutes: float, spent: float
) -> SearchPlan:
    """`spent` is the seconds that have already gone. Pairs that the time does not reach are left
    out, the last first."""
    seconds, planners = 60 * minutes - spent, [*map(_Planner, pairs, speeds)]
    least = [planner.seconds(planner.least) for planner in planners]
    if min(least) > seconds:
        needed = math.ceil(1.2 * (min(least) + spent) / 6) / 10
        raise InputError(
            f"On this machine the shortest search takes more than {minutes:g} minutes. Give at "
            f"least --minutes {needed:g}, or a smaller --model."
        )

    def comparing(places: Sequence[int], rows: int) -> float:
        rows = len(pairs[0].held_out_rows(rows)) * (len(places) > 1)
        untrained = ((n, prompt) for n in places for prompt in pairs[n].untrained.values())
        return sum(speeds[n].answering(rows, len(prompt)) for n, prompt in untrained) if rows else 0

    def affordable(rows: int) -> list[int]:
        places: list[int] = []
        for place, pair in enumerate(pairs):
            cost = comparing(tried := [*places, place], rows)
            share = _SPARE_SHARE if pair.spare else _COMPARING_SHARE
            if cost <= share * seconds and cost + max(least[n] for n in tried) <= seconds:
                places = tried
        return places

    rows = max(_COMPARED_ROWS, key=lambda rows: sum(not pairs[n].spare for n in affordable(rows)))
    places = affordable(rows)
    left = seconds - comparing(places, rows)
    return SearchPlan(
        minutes=minutes,
        compared_rows=len(pairs[0].held_out_rows(rows)) * (len(places) > 1),
        models=tuple(planners[n].within(left) for n in places),
    )


def described(plan: SearchPlan) -> list[str]:
    lines = [f"The plan for {plan.minutes:g} minutes:"]
    if len(plan.models) > 1:
        lines.append(
            f"Compare these {len(plan.models)} on {plan.compared_rows} rows, untrained, and go on "
            "with one."
        )
    for one in plan.models:
        folds = f" in {one.folds} folds" if one.folds else ""
        slower = 0 < one.written_steps < one.steps
        written = f" ({one.written_steps:,} if a written start is among them)" * slower
        racing = (
            f"screen the starts on {one.screened_rows} rows, race the best {one.finalists} and a "
            "fresh one"
        )
        lines.append(
            f"- {one.model}, layout {one.layout}: "
            f"{racing if one.finalists else 'train a fresh prompt'}{folds} for up to "
            f"{one.steps:,} step(s){written}, and score on {one.judged_rows} rows."
        )
    return lines
