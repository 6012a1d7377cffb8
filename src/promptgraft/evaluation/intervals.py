"""Intervals for a paired difference, over seeds and test rows. docs/report.md has the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from promptgraft.data.groups import Groups, by_group

Interval = tuple[float, float]

ERROR_RATE = 0.05


@dataclass(frozen=True)
class Difference:
    """A mean difference in points, with the variances of that mean."""

    mean: float
    row_variance: float  # With the seeds fixed.
    rows: int
    seed_variance: float  # With the rows fixed.
    seed_freedom: float  # 0 where nothing shows the noise of training.
    shared_variance: float  # The part that is in both: rows that flip from seed to seed.

    def interval(self, comparisons: int = 1) -> Interval:
        """With several comparisons, all their intervals hold at once 95% of the time."""

        def squared_margin(variance: float, freedom: float) -> float:
            return variance * float(stats.t.isf(ERROR_RATE / 2 / comparisons, freedom)) ** 2

        by_rows = squared_margin(1, max(self.rows - 1, 1))
        squared = by_rows * self.row_variance
        if self.seed_freedom:
            # Each part keeps its own multiplier (Banerjee). One shared number of degrees of
            # freedom would be far too high whenever a few seeds agree by chance.
            rows_alone = by_rows * max(self.row_variance - self.shared_variance, 0)
            by_seeds = squared_margin(self.seed_variance, self.seed_freedom)
            squared = max(squared, rows_alone + by_seeds)
        margin = math.sqrt(squared)
        return max(self.mean - margin, -100.0), min(self.mean + margin, 100.0)


def paired_differences(gaps: Sequence[np.ndarray]) -> list[Difference]:
    """Each of `gaps` is [seeds, rows], from -1 to 1: one method minus a reference that all share.

    The rows must be independent, so pass the groups of `by_group` where they are not.

    A few seeds say little about one method's noise, so the methods' variances are pooled.
    """
    points = [100 * gap for gap in gaps]
    variances = [gap.mean(1).var(ddof=1) if len(gap) > 1 else 0.0 for gap in points]
    freedoms = [len(gap) - 1 for gap in points]
    pooled = float(np.average(variances, weights=freedoms)) if any(freedoms) else 0.0
    # The shared reference gives any two differences a correlation of a half, so each further
    # method adds less than its own seeds' worth of evidence.
    freedom = sum(freedoms) / (1 + max(sum(map(bool, freedoms)) - 1, 0) / 4)
    differences = []
    for gap, variance in zip(points, variances, strict=True):
        seeds, rows = gap.shape
        flips = gap - gap.mean(0) - gap.mean(1, keepdims=True) + gap.mean()
        # As if one more row were won and one lost: a few rows that agree are not certainty.
        squares = np.square(gap.mean(0) - gap.mean()).sum() + 2 * 100**2
        differences.append(
            Difference(
                mean=float(gap.mean()),
                row_variance=float(squares / max(rows - 1, 1) / rows),
                rows=rows,
                seed_variance=max(variance, pooled) / seeds,
                seed_freedom=freedom,
                shared_variance=np.square(flips).sum()
                / max((seeds - 1) * (rows - 1), 1)
                / gap.size,
            )
        )
    return differences


def over_targets(gaps: Sequence[np.ndarray]) -> Difference | None:
    """The mean of these very targets' differences, each [seeds, rows]. Each target counts the
    same, however many rows it has. None unless they have as many seeds."""
    if len({len(gap) for gap in gaps}) != 1:
        return None
    # Centred, or the targets' unlike means would pass for the rows' noise.
    mean, rows = np.mean([gap.mean() for gap in gaps]), np.mean([gap.shape[1] for gap in gaps])
    scaled = [mean + (gap - gap.mean()) * rows / gap.shape[1] for gap in gaps]
    return paired_differences([np.hstack(scaled)])[0]


def share_interval(share: float, count: float) -> Interval:
    """Wilson's, for a share from 0 to 1 of `count` rows."""
    weight = float(stats.norm.isf(ERROR_RATE / 2)) ** 2 / count
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)


def clearly_above_0(gaps: np.ndarray, lead: float = 2) -> bool:
    """By `lead` standard errors: among few rows, a smaller lead is mostly luck.

    One tie is added, or a lead on a single row would have no spread and look certain.
    """
    gaps = np.append(gaps, 0)
    return bool(gaps.mean() > lead * gaps.std(ddof=1) / len(gaps) ** 0.5)


def chance_above_zero(gaps: np.ndarray, groups: Groups = None) -> float:
    """For the mean of all such rows, by Student's t. Resampling would find one row certain."""
    if not np.isfinite(gaps).all():  # The other start diverged.
        return 1.0
    gaps = by_group(gaps, groups)
    if len(gaps) < 2 or not gaps.any():
        return 0.5
    with np.errstate(divide="ignore"):
        return float(stats.t.cdf(gaps.mean() / gaps.std(ddof=1) * len(gaps) ** 0.5, len(gaps) - 1))
