"""Two studies of the same tasks side by side, such as two recipes or two backbones."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from promptgraft.analysis.findings import Findings
from promptgraft.analysis.gains import Gain, MeanGain, mean_gain, mean_gap
from promptgraft.analysis.ranking import rank_correlation
from promptgraft.errors import InputError
from promptgraft.evaluation.intervals import Interval, paired_differences
from promptgraft.studies.table import Results


@dataclass(frozen=True)
class TargetComparison:
    """Each pair of values is the first study's and the second's."""

    target: str
    vanilla: tuple[float | None, float | None]
    vanilla_difference: float | None  # The first minus the second.
    interval: Interval | None
    not_comparable: str | None  # Why there is no difference.
    mean_gain: tuple[MeanGain, MeanGain] | None  # Over the sources that both have.
    gain_difference: float | None
    gain_interval: Interval | None
    best_source: tuple[str, str] | None  # By transfer score: the top transfer source.
    spearman: float | None  # Do the two rank the sources alike?
    forgetting: tuple[float, float] | None  # The median of Eq. 2 over the sources that both have.


@dataclass(frozen=True)
class Comparison:
    by_target: list[TargetComparison]
    gains: list[tuple[Gain, Gain]]


def compare(first: Findings, second: Findings) -> Comparison:
    targets = [target for target in first.results.targets if target in second.results.targets]
    if not targets:
        raise InputError(
            f"{first.results.name} and {second.results.name} share no target. "
            "Compare studies whose tasks have the same names."
        )
    others = {(gain.source, gain.target): gain for gain in second.gains}
    gains = [(g, others[g.source, g.target]) for g in first.gains if (g.source, g.target) in others]
    return Comparison(
        [_on_target(first, second, t, [g for g in gains if g[0].target == t]) for t in targets],
        gains,
    )


def _on_target(
    one: Findings, another: Findings, target: str, gains: list[tuple[Gain, Gain]]
) -> TargetComparison:
    first, second = one.results, another.results
    ours, theirs = (results.score("vanilla", None, target) for results in (first, second))
    obstacle = _obstacle(first, second, target)
    first_gains, second_gains = ([pair[side] for pair in gains] for side in (0, 1))
    means = (mean_gain(first, first_gains), mean_gain(second, second_gains)) if gains else None
    difference = interval = gain_difference = gain_interval = None
    if not obstacle and ours is not None and theirs is not None:
        difference = ours - theirs
        interval = _interval(*(_vanilla_rows(results, target) for results in (first, second)))
    if not obstacle and means:
        gain_difference = means[0].gain - means[1].gain
        gain_interval = _interval(mean_gap(first, first_gains), mean_gap(second, second_gains))
    return TargetComparison(
        target=target,
        vanilla=(ours, theirs),
        vanilla_difference=difference,
        interval=interval,
        not_comparable=obstacle,
        mean_gain=means,
        gain_difference=gain_difference,
        gain_interval=gain_interval,
        best_source=(_best(first_gains), _best(second_gains)) if gains else None,
        spearman=rank_correlation({a.source: (a.gain, b.gain) for a, b in gains}),
        forgetting=_median_rates(one, another, target),
    )


def _vanilla_rows(results: Results, target: str) -> np.ndarray | None:
    rows = results.row_scores(results.at("vanilla", None, target))
    return results.grouped(rows[0], target) if rows else None


def _interval(ours: np.ndarray | None, theirs: np.ndarray | None) -> Interval | None:
    """Of the difference between two [seeds, rows]. Seeds pair up in order, so it needs as many."""
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return None
    return paired_differences([ours - theirs])[0].interval()


def _median_rates(first: Findings, second: Findings, target: str) -> tuple[float, float] | None:
    ours, theirs = (
        {c.source: c.rate for c in summary.cells if c.target == target and c.rate is not None}
        for summary in (first.forgetting, second.forgetting)
    )
    if not (shared := ours.keys() & theirs.keys()):
        return None
    return median(ours[s] for s in shared), median(theirs[s] for s in shared)


def _best(gains: list[Gain]) -> str:
    return max(gains, key=lambda gain: gain.gain).source


def _obstacle(first: Results, second: Results, target: str) -> str | None:
    ours, theirs = first.facts(target), second.facts(target)
    if ours.mode and theirs.mode and ours.mode != theirs.mode:
        return f"answer modes differ: {ours.mode} and {theirs.mode}"
    if ours.scoring != theirs.scoring:
        return f"scoring rules differ: {ours.scoring} and {theirs.scoring}"
    for our_rows, their_rows in (
        (ours.test_digest, theirs.test_digest),
        (ours.rows.get("test"), theirs.rows.get("test")),
    ):
        if our_rows and their_rows and our_rows != their_rows:
            return "test rows differ"
    return None
