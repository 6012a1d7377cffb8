"""What each transfer gained over vanilla training, and whether that is more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np

from promptgraft.evaluation.intervals import Interval, paired_differences
from promptgraft.studies.table import Place, Results, SeedResult, common_seeds

Verdict = Literal["helps", "hurts", "no clear effect"]


@dataclass(frozen=True)
class Gain:
    """Over the seeds that both runs have finished. Scores alone give no interval or verdict."""

    source: str
    target: str
    seeds: int
    transfer: float
    vanilla: float
    gain: float
    percent: float | None  # The paper's transferability. Undefined where vanilla scores 0.
    interval: Interval | None = None
    corrected_interval: Interval | None = None  # For the number of cells in the study.
    covers_training: bool = False
    verdict: Verdict | None = None


@dataclass(frozen=True)
class MeanGain:
    """Over one target's sources: what a source picked at random gains."""

    target: str
    sources: int
    gain: float
    interval: Interval | None


def mean_rows(
    results: Results, places: Sequence[Place], less: Place | None = None
) -> np.ndarray | None:
    """[seeds, groups of rows]: the mean of some cells of one target, from 0 to 1, less another.

    It is over the seeds that all of them have finished. Scores alone make one row.
    """

    def rows(run: SeedResult) -> np.ndarray:
        metric = results.metric
        return run.rows[metric] if run.rows else np.array([run.scores[metric] / 100])

    cells = [results.at(*place) for place in (*places, less) if place]
    if not (places and (seeds := common_seeds(cells))):
        return None
    values = np.array([[rows(cell[seed]) for seed in seeds] for cell in cells])
    mean = values[:-1].mean(0) - values[-1] if less else values.mean(0)
    return results.grouped(mean, places[0][2])


def interval_of(results: Results, values: np.ndarray | None) -> Interval | None:
    """Of the mean of `mean_rows`, in points."""
    if values is None or not results.has_rows:
        return None
    return paired_differences([values])[0].interval()


def mean_gain(results: Results, gains: Sequence[Gain]) -> MeanGain:
    """Of some gains on one target."""
    interval = interval_of(results, mean_gap(results, gains))
    return MeanGain(gains[0].target, len(gains), fmean(gain.gain for gain in gains), interval)


def mean_gap(results: Results, gains: Sequence[Gain]) -> np.ndarray | None:
    """The mean of those transfers, less their target's vanilla run."""
    transfers: list[Place] = [("transfer", gain.source, gain.target) for gain in gains]
    return mean_rows(results, transfers, ("vanilla", None, gains[0].target))


def transfer_gains(results: Results) -> list[Gain]:
    return [gain for target in results.targets for gain in _gains_on(results, target)]


def _gains_on(results: Results, target: str) -> list[Gain]:
    vanilla = results.at("vanilla", None, target)
    gains, gaps = [], []
    for source in results.sources:
        transfer = results.at("transfer", source, target)
        if seeds := transfer.keys() & vanilla.keys():
            after, before = (
                fmean(runs[seed].scores[results.metric] for seed in seeds)
                for runs in (transfer, vanilla)
            )
            percent = 100 * (after - before) / before if before else None
            gains.append(Gain(source, target, len(seeds), after, before, after - before, percent))
            if rows := results.row_scores(transfer, vanilla):
                gaps.append(results.grouped(rows[0] - rows[1], target))
    if not gaps:
        return gains
    judged = []
    for gain, difference in zip(gains, paired_differences(gaps), strict=True):
        # Every planned cell counts, so that an unfinished study is judged no more loosely.
        low, high = difference.interval(comparisons=len(results.pairs))
        judged.append(
            replace(
                gain,
                interval=difference.interval(),
                corrected_interval=(low, high),
                covers_training=difference.seed_freedom > 0,
                verdict="helps" if low > 0 else "hurts" if high < 0 else "no clear effect",
            )
        )
    return judged
