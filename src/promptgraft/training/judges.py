"""Choose a start and a number of steps from held-out curves. It needs no model.

A curve is a list of points, and a point holds every row's cost. A judge looks only at some of the
rows. One that leaves out a fold makes that fold's choice, so no row picks what it is scored by.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Curve = Sequence[Sequence[float]]


class Choice(NamedTuple):
    entrant: int
    point: int  # 0 is the untrained start.


class Verdict(NamedTuple):
    wants: list[int]  # The entrants whose next point it must see. With none, it is done.
    reached: list[int]  # How many points of each entrant it has seen.
    best: list[Choice]  # Each seen entrant's best point, the best entrant first.


class Rule(NamedTuple):
    steps: Sequence[int]  # Of each point.
    patience: int | None
    min_steps: int


def mean_cost(costs: Sequence[float], rows: Sequence[int]) -> float:
    mean = float(np.take(costs, rows).mean())
    return mean if math.isfinite(mean) else math.inf


def judge(curves: Sequence[Curve], rows: Sequence[int], rule: Rule) -> Verdict:
    """After each trained point, the better half of those that still improve go on. A tie goes to
    fewer steps, and then to the first entrant."""
    seen: list[list[float]] = [[] for _ in curves]
    alive, wants = list(range(len(curves))), []
    for point, step in enumerate(rule.steps):
        if wants := [entrant for entrant in alive if len(curves[entrant]) <= point]:
            break
        for entrant in alive:
            seen[entrant].append(mean_cost(curves[entrant][point], rows))
        most = math.ceil(len(alive) / 2) if point else len(alive)
        alive = [entrant for entrant in alive if _goes_on(seen[entrant], step, rule)]
        alive = sorted(alive, key=lambda entrant: seen[entrant][-1])[:most]
    best = [Choice(entrant, int(np.argmin(own))) for entrant, own in enumerate(seen) if own]
    best.sort(key=lambda choice: (seen[choice.entrant][choice.point], choice.point))
    return Verdict(wants, [*map(len, seen)], best)


def _goes_on(costs: Sequence[float], step: int, rule: Rule) -> bool:
    """The start is left out of the patience: the first steps often make things worse."""
    if math.isinf(costs[-1]):
        return False
    stale = len(costs) - 2 - int(np.argmin(costs[1:])) if step else 0
    return not rule.patience or stale < rule.patience or step < rule.min_steps


def views(folds: Sequence[Sequence[int]]) -> list[list[int]]:
    """The rows of each fold's judge, and last those of the one that makes the final choice."""
    every = sorted(row for fold in folds for row in fold)
    return [*([row for row in every if row not in fold] for fold in map(set, folds)), every]
