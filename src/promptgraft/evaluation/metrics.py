"""Mean scores, with bootstrap intervals."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from promptgraft.data.groups import Groups, group_sums
from promptgraft.errors import InputError
from promptgraft.prompts.provenance import Score

Metric = Literal["em", "f1"]
METRICS: tuple[Metric, ...] = ("em", "f1")
ROUNDING = 1e-9  # In points. Scores this close are equal: one row is worth far more.

_RESAMPLES = 4000
_TAIL = 0.025


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Choose from: {', '.join(METRICS)}.")


def summarize(
    em_values: Sequence[float],
    f1_values: Sequence[float],
    groups: Groups,
    weights: Sequence[float] | None = None,
) -> Score:
    """From scores that run from 0 to 1. A weight is the share of an example that a score holds."""
    return Score(
        em=100 * float(np.average(em_values, weights=weights)),
        f1=100 * float(np.average(f1_values, weights=weights)),
        em_interval=bootstrap_interval(em_values, groups, weights),
        f1_interval=bootstrap_interval(f1_values, groups, weights),
    )


def bootstrap_interval(
    values: Sequence[float], groups: Groups = None, weights: Sequence[float] | None = None
) -> tuple[float, float]:
    """A Bayesian bootstrap over the groups, with one unseen group that scores 0 for the lower end
    and 1 for the upper. For lone rows that score 0 or 1 this is Clopper and Pearson's interval. A
    plain bootstrap is far too narrow on a few rows, and is a point when they all score alike."""
    ones = np.ones(len(values))
    totals, sizes, mass = group_sums(np.array([values, ones, weights or ones]), groups)
    # Groups that are alike are drawn as one, which keeps a large test set quick.
    (totals, rows), places = np.unique([totals, sizes], axis=1, return_inverse=True)
    counts = np.bincount(places.ravel(), mass / sizes)
    shares = np.random.default_rng(0).dirichlet([*counts, 1], size=_RESAMPLES)
    seen, unseen = shares[:, :-1] @ totals, shares[:, -1] * sizes.mean()
    every = shares[:, :-1] @ rows + unseen
    low, high = np.quantile(seen / every, _TAIL), np.quantile((seen + unseen) / every, 1 - _TAIL)
    return 100 * float(low), round(100 * float(high), 9)  # The shares may not sum to exactly 1.


def mean_cost(costs: Sequence[float] | np.ndarray, rows: Sequence[int]) -> float:
    mean = float(np.take(costs, rows).mean())
    return mean if math.isfinite(mean) else math.inf


def choosing_rows(folds: Sequence[Sequence[int]]) -> list[list[int]]:
    """The rows that make each fold's choices, and last those that choose for new rows. No row
    picks what it is scored by, except in a validation split, which has no other rows."""
    every = sorted(row for fold in folds for row in fold)
    return [
        *([row for row in every if row not in fold] or every for fold in map(set, folds)),
        every,
    ]
