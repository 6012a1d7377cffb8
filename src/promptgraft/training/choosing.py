"""Choose a candidate and a step by their held-out costs. It needs no model.

Each rule asks for the costs that it needs, and only those are ever trained for.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel

from promptgraft.errors import InputError
from promptgraft.evaluation.display import Rows
from promptgraft.settings import TrainSettings

FRESH_START = "a fresh prompt"
START_KEPT = "Training did not beat the untrained start on held-out rows, so the start is kept."

_BUDGET_SHARE = 0.2  # Of the steps of a transfer from every source, with no early stop.

CostAt = Callable[[int, int], float]  # Of a candidate at a step. Infinite once it has diverged.
Notice = Callable[[Sequence[int], int], object]  # These candidates' costs at that step come next.


class Choice(NamedTuple):
    candidate: int
    step: int  # Its best.
    reached: int  # The last step that was looked at.


class Standing(BaseModel, frozen=True):
    """One candidate of a race. A race's list has the winner first."""

    source: str | None  # None for the fresh prompt.
    steps: int
    loss: float | None  # Its best, on the held-out rows. None if it diverged.
    # How surely those rows show that the winner's loss was lower, from 0 to 1.
    winner_ahead: float | None


def choose(
    cost: CostAt,
    candidates: Sequence[int],
    steps: Sequence[int],
    training: TrainSettings,
    notice: Notice = lambda *_: None,
) -> list[Choice]:
    """The best first. After each step that is judged, the better half of those that still improve
    go on. For one candidate, that is early stopping."""
    curves: dict[int, dict[int, float]] = {candidate: {} for candidate in candidates}
    alive = list(candidates)
    for step in steps:
        notice(alive, step)
        for candidate in alive:
            curves[candidate][step] = cost(candidate, step)
        most = math.ceil(len(alive) / 2) if step else len(alive)
        alive = [candidate for candidate in alive if _goes_on(curves[candidate], training)]
        alive = sorted(alive, key=lambda candidate: curves[candidate][step])[:most]
    best = [Choice(one, best_step(curve, training), max(curve)) for one, curve in curves.items()]
    return sorted(best, key=lambda choice: (curves[choice.candidate][choice.step], choice.step))


def halving_steps(candidates: int, steps: Sequence[int]) -> int:
    """The most that `choose` asks of one fold."""
    spans = enumerate(last - first for first, last in pairwise(steps))
    return sum(math.ceil(candidates / 2**number) * span for number, span in spans)


def best_step(curve: Mapping[int, float], training: TrainSettings) -> int:
    """A tie in loss goes to fewer steps. F1 often ties, and the paper then keeps the later."""
    steps = [step for step in curve if (step or training.keep_start) and curve[step] < math.inf]
    in_order = reversed(steps) if training.keep_by == "f1" else steps
    return min(in_order, key=curve.__getitem__, default=0)


def _goes_on(curve: Mapping[int, float], training: TrainSettings) -> bool:
    """The start is left out of the patience: the first steps often make things worse."""
    step, trained = max(curve), [*curve.values()][1:]
    if math.isinf(curve[step]):
        return False
    stale = len(trained) - 1 - trained.index(min(trained)) if trained else 0
    return not training.patience or stale < training.patience or step < training.min_steps


class Round(NamedTuple):
    """On a validation split, a race halves its candidates in rounds that fit a budget."""

    candidates: int
    steps: int  # Each candidate's, since its start.


def plan_rounds(sources: int, total_steps: int, budget: int | None) -> list[Round]:
    """The longest first round that fits the budget. A fresh prompt is one more candidate."""

    def rounds(first: int) -> list[Round]:
        found: list[Round] = []
        candidates = sources + 1
        while candidates > 1:
            found.append(Round(candidates, min(first << len(found), total_steps)))
            candidates = math.ceil(candidates / 2)
        return found

    least = race_steps(rounds(1))
    if budget is not None and budget < least:
        raise InputError(
            f"A budget of {budget:,} steps is too small for {sources} source(s) and a fresh "
            f"prompt. Give at least {least:,}, or fewer sources."
        )
    limit = max(least, _BUDGET_SHARE * sources * total_steps) if budget is None else budget
    return rounds(max(n for n in range(1, total_steps + 1) if race_steps(rounds(n)) <= limit))


def race_steps(rounds: Sequence[Round]) -> int:
    before = [0, *(round_.steps for round_ in rounds)]
    return sum(r.candidates * (r.steps - done) for r, done in zip(rounds, before, strict=False))


def race(
    loss: CostAt, rounds: Sequence[Round], keep_start: bool, notice: Notice = lambda *_: None
) -> list[Choice]:
    """The winner first: by the rounds that they ran, and then by loss. A tie goes to the first
    candidate. The better half goes on to each round."""
    order = [Choice(candidate, 0, 0) for candidate in range(rounds[0].candidates)]
    for count, step in rounds:
        notice(alive := sorted(choice.candidate for choice in order[:count]), step)
        ran = [Choice(one, race_step(loss, one, step, keep_start), step) for one in alive]
        order[:count] = sorted(ran, key=lambda choice: loss(choice.candidate, choice.step))
    return order


def race_step(loss: CostAt, candidate: int, step: int, keep_start: bool) -> int:
    """What stands for a candidate in the round that ends at `step`."""
    return min([0, step] if keep_start else [step], key=lambda one: loss(candidate, one))


def standing_rows(ranking: Iterable[Standing]) -> Rows:
    """As a table to show."""
    return [["start", "steps run", "validation loss", "winner ahead"]] + [
        [
            standing.source or FRESH_START,
            f"{standing.steps:,}",
            "diverged" if standing.loss is None else f"{standing.loss:.3f}",
            "" if standing.winner_ahead is None else f"{standing.winner_ahead:.0%}",
        ]
        for standing in ranking
    ]
