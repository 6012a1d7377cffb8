"""Two studies of the same tasks side by side, such as two recipes or two backbones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np

from promptgraft.analysis.findings import Findings
from promptgraft.analysis.gains import Gain, MeanGain, interval_of, mean_gain, mean_gap, mean_rows
from promptgraft.analysis.ranking import rank_correlation
from promptgraft.errors import InputError
from promptgraft.evaluation.intervals import Interval
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.scoring import Scorer
from promptgraft.studies.results import scores_by_row
from promptgraft.studies.table import Results, SeedResult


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
    first: Findings  # A in the report.
    second: Findings  # B.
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
    rows = [_on_target(first, second, t, [g for g in gains if g[0].target == t]) for t in targets]
    return Comparison(first, second, rows, gains)


def _on_target(
    one: Findings, another: Findings, target: str, gains: list[tuple[Gain, Gain]]
) -> TargetComparison:
    def between(ours: np.ndarray | None, theirs: np.ndarray | None) -> Interval | None:
        """Seeds pair up in order, so it needs as many of them."""
        if ours is None or theirs is None or ours.shape != theirs.shape or not second.has_rows:
            return None
        return interval_of(first, ours - theirs)

    first, second = one.results, another.results
    ours, theirs = (results.score("vanilla", None, target) for results in (first, second))
    obstacle = _obstacle(first, second, target)
    first_gains, second_gains = ([pair[side] for pair in gains] for side in (0, 1))
    means = (mean_gain(first, first_gains), mean_gain(second, second_gains)) if gains else None
    difference = interval = gain_difference = gain_interval = None
    if not obstacle and ours is not None and theirs is not None:
        difference = ours - theirs
        interval = between(*(mean_rows(r, [("vanilla", None, target)]) for r in (first, second)))
    if not obstacle and means:
        gain_difference = means[0].gain - means[1].gain
        gain_interval = between(mean_gap(first, first_gains), mean_gap(second, second_gains))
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


def under_one_rule(first: Results, second: Results) -> tuple[Results, Results]:
    """Score the stored predictions again, under the first's rule unless only the first has any.
    Nothing stored is changed."""
    shared = [name for name in first.targets if name in second.targets]
    differing = [name for name in shared if first.facts(name).scoring != second.facts(name).scoring]
    if not differing or not (first.has_rows or second.has_rows):
        return first, second
    moved, fixed = (second, first) if second.has_rows else (first, second)
    scorers = {n: Scorer(fixed.facts(n).scoring, moved.facts(n).mode == "rank") for n in differing}
    notice = (
        f"{moved.name} was scored under another rule than {fixed.name} on {', '.join(differing)}. "
        f"Its stored predictions are scored again here, under the rule of {fixed.name}."
    )
    moved = _under(moved, scorers)
    first, second = (first, moved) if second.has_rows else (moved, second)
    return replace(first, warnings=[*first.warnings, notice]), second


def _under(results: Results, scorers: Mapping[str, Scorer]) -> Results:
    runs = {
        place: {seed: _rescored(run, scorers[place[2]]) for seed, run in cell.items()}
        for place, cell in results.runs.items()
        if place[2] in scorers
    }
    # The baselines that need no model were scored on rows that the folder does not hold.
    tasks = {n: replace(results.facts(n), scoring=s.rule, trivial={}) for n, s in scorers.items()}
    sizes = {size: _under(at_size, scorers) for size, at_size in results.sizes.items()}
    return replace(
        results, runs={**results.runs, **runs}, tasks={**results.tasks, **tasks}, sizes=sizes
    )


def _rescored(run: SeedResult, scorer: Scorer) -> SeedResult:
    rows = scores_by_row(_predictions(run, scorer))
    scores = {metric: 100 * float(values.mean()) for metric, values in rows.items()}
    return replace(run, scores=scores, rows=rows, predictions=partial(_predictions, run, scorer))


def _predictions(run: SeedResult, scorer: Scorer) -> list[ScoredAnswer]:
    assert run.predictions is not None
    scored = ((one, *scorer(one.prediction, one.answers)) for one in run.predictions())
    return [replace(one, em=em, f1=f1) for one, em, f1 in scored]
