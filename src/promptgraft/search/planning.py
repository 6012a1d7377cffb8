"""Turn minutes into a plan of rows and steps. The plan, and never the clock, then runs the search,
so its result can be repeated on any machine."""

import math
from bisect import bisect_right
from collections.abc import Sequence

from promptgraft.errors import InputError
from promptgraft.prompts.provenance import ArenaPlan, SearchPlan
from promptgraft.search.model_options import MOST_EXAMPLES, Arena
from promptgraft.search.speed import Pace
from promptgraft.settings import TrainSettings
from promptgraft.training.folds import point_steps
from promptgraft.training.run import validation_steps
from promptgraft.training.starts import Wish

_LEAST = {
    **{"examples": 1, "screened_rows": 6, "judged_rows": 8},
    **{"finalists": 1, "folds": 2, "steps": 1},
}
# What further time buys, the most useful first, until one of them is not paid in full.
_RAISES = (
    *(("judged_rows", 16), ("examples", 2), ("steps", 2), ("screened_rows", 12)),
    *(("judged_rows", 32), ("steps", 16), ("examples", MOST_EXAMPLES)),
    *(("folds", 20), ("steps", 24), ("screened_rows", 32), ("finalists", 2)),
    *(("judged_rows", 100), ("steps", 10**6), ("finalists", 3), ("judged_rows", 300)),
)
_COMPARED_ROWS = (32, 16)
_COMPARING_SHARE = 0.3  # Of the time, at most.
_SPARE_SHARE = 0.1  # Further layouts are compared only while all comparing takes less.
_STEPS_FOR_A_POINT, _MOST_POINTS = 8, 3
_WRITTEN_SHARE = 2  # A written finalist must leave the race one step in so many.


def scheduled(training: TrainSettings, arena: Arena, plan: ArenaPlan, steps: int) -> TrainSettings:
    """Judging a point costs as much as several steps, so a short run has few points."""
    points = min(max(steps // _STEPS_FOR_A_POINT, 1), _MOST_POINTS)
    own = {"steps": steps, "folds": plan.folds or training.folds}
    if "validate_every" not in arena.recipe.given:
        own["validate_every"] = math.ceil(steps / points)
    return training.model_copy(update=own)


def averages_folds(training: TrainSettings) -> bool:
    """The time of a final run then buys more steps. A mean has no state of Adam to hand on."""
    return not training.inherit_optimizer


class _Planner:
    """One arena's plan. Its times assume that no run is dropped or stops early."""

    def __init__(self, arena: Arena, pace: Pace) -> None:
        self._arena, self._pace, self._training = arena, pace, arena.spec(Wish()).training
        self._rows = len(arena.data.rows["train"])
        self._source = max((len(one.tensor) for one in arena.sources), default=0)
        self._written = [0, *(len(s.first_prompt(arena.backbone)) for s in arena.written)]
        self._own = sum(len(s.first_prompt(arena.backbone)) for s in arena.own_specs)
        self._given_written = any(spec.start.writing for spec in arena.own_specs)
        held = len(arena.held_out_rows(self._rows + len(arena.data.rows["valid"]), MOST_EXAMPLES))
        sources = len(arena.sources)  # The best two are also mixed.
        starts = sources + (sources > 1) + len(arena.own_specs)
        self._most = {
            **{"examples": len(arena.written), "screened_rows": held, "judged_rows": held},
            **{"finalists": starts, "folds": self._training.folds},
            "steps": self._training.total_steps(self._rows),
        }
        least: dict[str, int | None] = {k: min(n, self._most[k]) for k, n in _LEAST.items()}
        if "folds" in arena.recipe.given or not arena.data.cross_validated:
            least["folds"] = self._training.folds if arena.data.cross_validated else None
        names = dict(zip(("model", "layout"), arena.names, strict=True))
        self.least = ArenaPlan.model_validate({**names, **least, "written_steps": 0})

    def within(self, seconds: float) -> ArenaPlan:
        plan = self.least
        for name, wanted in _RAISES:
            if (now := getattr(plan, name)) is None:
                continue
            values = range(now + 1, min(wanted, self._most[name]) + 1)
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

    def seconds(self, plan: ArenaPlan) -> float:
        plain = self._seconds(plan, plan.steps, written=False)
        if not self._given_written:
            return plain
        return max(plain, self._seconds(plan, math.ceil(plan.steps / _WRITTEN_SHARE), written=True))

    def _seconds(self, plan: ArenaPlan, steps: int, written: bool) -> float:
        pace, sources, examples = self._pace, len(self._arena.sources), self._written[plan.examples]
        starts = [self._source] * (sources + (sources > 1)) + [self._own] * bool(self._own)
        screening = sum(pace.reading(plan.screened_rows, length) for length in starts)
        fresh = self._training.prompt_length
        finalist = max(self._source, self._own) if written else self._source
        lengths = [fresh, *[finalist] * min(plan.finalists, len(starts) * bool(finalist))]
        racing = sum(self._run_seconds(plan, steps, length) for length in lengths)
        table = sum(pace.answering(plan.judged_rows, length) for length in (0, examples))
        if plan.folds:
            if not averages_folds(self._training):
                racing += steps * pace.training(self._training.batch_size, max(lengths))
            if pace.answers_cost_more:
                for length in (fresh, max(lengths)):
                    table += pace.answering(plan.judged_rows, length, plan.folds)
        return screening + racing + table

    def _run_seconds(self, plan: ArenaPlan, steps: int, length: int) -> float:
        pace, own = self._pace, scheduled(self._training, self._arena, plan, steps)
        runs, rows = plan.folds or 1, plan.judged_rows
        training = runs * steps * pace.training(own.batch_size, length)
        if plan.folds:
            return training + len(point_steps(own, self._rows)) * pace.reading(rows, length, runs)
        points = 1 + len(validation_steps(own, self._rows))
        reading = (points + plan.finalists) * pace.reading(rows, length)
        return training + reading + points * pace.answering(rows, length) * pace.answers_cost_more


def make_plan(
    arenas: Sequence[Arena], paces: Sequence[Pace], minutes: float, spent: float
) -> SearchPlan:
    """`spent` is the seconds that have already gone. Arenas that the time does not reach are left
    out, the last first."""
    seconds, planners = 60 * minutes - spent, [*map(_Planner, arenas, paces)]
    least = [planner.seconds(planner.least) for planner in planners]
    if min(least) > seconds:
        needed = math.ceil(1.2 * (min(least) + spent) / 6) / 10
        raise InputError(
            f"On this machine the shortest search takes more than {minutes:g} minutes. Give at "
            f"least --minutes {needed:g}, or a smaller --model."
        )

    def comparing(places: Sequence[int], rows: int) -> float:
        rows = len(arenas[0].held_out_rows(rows)) * (len(places) > 1)
        untrained = ((n, prompt) for n in places for prompt in arenas[n].untrained.values())
        return sum(paces[n].answering(rows, len(prompt)) for n, prompt in untrained) if rows else 0

    def affordable(rows: int) -> list[int]:
        places: list[int] = []
        for place, arena in enumerate(arenas):
            cost = comparing(tried := [*places, place], rows)
            share = _SPARE_SHARE if arena.spare else _COMPARING_SHARE
            if cost <= share * seconds and cost + max(least[n] for n in tried) <= seconds:
                places = tried
        return places

    rows = max(_COMPARED_ROWS, key=lambda rows: sum(not arenas[n].spare for n in affordable(rows)))
    places = affordable(rows)
    left = seconds - comparing(places, rows)
    return SearchPlan(
        minutes=minutes,
        compared_rows=len(arenas[0].held_out_rows(rows)) * (len(places) > 1),
        arenas=tuple(planners[n].within(left) for n in places),
    )


def described(plan: SearchPlan) -> list[str]:
    lines = [f"The plan for {plan.minutes:g} minutes:"]
    if len(plan.arenas) > 1:
        lines.append(
            f"Compare these {len(plan.arenas)} on {plan.compared_rows} rows, untrained, and go on "
            "with one."
        )
    for own in plan.arenas:
        folds = f" in {own.folds} folds" if own.folds else ""
        slower = 0 < own.written_steps < own.steps
        written = f" ({own.written_steps:,} if a written start is among them)" * slower
        racing = (
            f"screen the starts on {own.screened_rows} rows, race the best {own.finalists} and a "
            "fresh one"
        )
        lines.append(
            f"- {own.model}, layout {own.layout}: "
            f"{racing if own.finalists else 'train a fresh prompt'}{folds} for up to "
            f"{own.steps:,} step(s){written}, and score on {own.judged_rows} rows."
        )
    return lines
