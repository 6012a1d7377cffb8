"""Paired means and their ratios, with intervals over seeds and rows."""

from collections.abc import Sequence

import numpy as np

from benchmarks.tables import Row
from promptgraft.evaluation.intervals import over_targets

_CANDIDATES = np.linspace(-5, 5, 1001)


def mean_and_interval(
    gaps: Sequence[np.ndarray], comparisons: int = 1
) -> tuple[float, float, float]:
    difference = over_targets(gaps)
    assert difference is not None, "Every target needs every seed."
    return difference.mean, *difference.interval(comparisons)


def with_interval(name: str, gaps: Sequence[np.ndarray], comparisons: int = 1) -> Row:
    mean, low, high = mean_and_interval(gaps, comparisons)
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def ratio(name: str, above: Sequence[np.ndarray], below: Sequence[np.ndarray]) -> Row:
    """From each target's [seeds, rows]. The interval is Fieller's: every r for which above less
    r times below could be zero. It has no ends where `below` itself could be. A share of a
    negative amount would read the wrong way round, so there is none."""

    def possible(r: float) -> bool:
        _, low, high = mean_and_interval([a - r * b for a, b in zip(above, below, strict=True)])
        return low <= 0 <= high

    (top, _, _), (bottom, low, _) = mean_and_interval(above), mean_and_interval(below)
    found = [] if low <= 0 else [float(r) for r in _CANDIDATES if possible(r)]
    return {
        name: top / bottom if bottom > 0 else None,
        f"{name}_low": found[0] if found and found[0] > _CANDIDATES[0] else None,
        f"{name}_high": found[-1] if found and found[-1] < _CANDIDATES[-1] else None,
    }
