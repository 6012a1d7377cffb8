"""Does a larger source transfer better? The paper's Eq. 3, pooled and within each target."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from promptgraft.analysis.gains import Gain
from promptgraft.analysis.ranking import Agreement, agreement, rank_correlation
from promptgraft.studies.table import Results

SIZE_GROUPS = ("small", "medium", "large")
RELATIONS = ("smaller", "same", "larger")  # The source's group against the target's.

# The paper gives no thresholds. These fall in the gaps between its tasks' training sizes.
_THRESHOLDS = (10_000, 50_000)


@dataclass(frozen=True)
class SizePoint:
    source: str
    target: str
    relation: str
    value: float  # Eq. 3
    centred: float  # Less its target's mean, which takes out how good that vanilla run was.


@dataclass(frozen=True)
class SizeEffect:
    medians: dict[str, float]  # For each relation that has cells.
    cells: dict[str, int]
    centred_medians: dict[str, float]
    within_target: dict[str, float | None]  # Spearman of source size with transfer score.
    within_target_spearman: Agreement | None
    points: list[SizePoint]


def size_group(train_rows: int) -> int:
    return bisect_right(_THRESHOLDS, train_rows)


def size_effect(results: Results, gains: Sequence[Gain]) -> SizeEffect:
    sizes = {
        name: task.rows["train"] for name, task in results.tasks.items() if "train" in task.rows
    }
    points, within = [], {}
    for target in results.targets:
        column = [gain for gain in gains if gain.target == target]
        sized = [gain for gain in column if gain.source in sizes]
        if not sized:
            continue
        within[target] = {gain.source: (sizes[gain.source], gain.transfer) for gain in sized}
        span = max(g.transfer for g in column) - min(g.transfer for g in column)
        if span < 1e-9 or not (target_rows := results.train_rows or sizes.get(target)):
            continue
        centre = fmean(gain.gain for gain in column)
        for gain in sized:
            of_source, of_target = size_group(sizes[gain.source]), size_group(target_rows)
            relation = RELATIONS[1 + (of_source > of_target) - (of_source < of_target)]
            points.append(
                SizePoint(
                    gain.source, target, relation, gain.gain / span, (gain.gain - centre) / span
                )
            )
    groups = {r: found for r in RELATIONS if (found := [p for p in points if p.relation == r])}
    return SizeEffect(
        medians={r: median(p.value for p in group) for r, group in groups.items()},
        cells={r: len(group) for r, group in groups.items()},
        centred_medians={r: median(p.centred for p in group) for r, group in groups.items()},
        within_target={target: rank_correlation(column) for target, column in within.items()},
        within_target_spearman=agreement(list(within.values())),
        points=points,
    )
