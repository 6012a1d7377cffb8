"""The paper's Table 2: does the best zero-shot source transfer better than the worst?

Sources often tie at zero-shot. The paper then takes the higher transfer score at either end, which
lets the answer pick the sources, so every figure by that rule comes with the other rules' figures.
"""

from dataclasses import dataclass
from statistics import fmean

from promptgraft.analysis.gains import interval_of, mean_rows
from promptgraft.evaluation.intervals import Interval
from promptgraft.evaluation.metrics import ROUNDING
from promptgraft.studies.table import Results

TIE_RULES = ("paper", "averaged", "least_favourable", "most_favourable")


@dataclass(frozen=True)
class Extremes:
    target: str
    best: str  # By the paper's rule, as are the next three.
    worst: str
    delta: float  # The best's transfer score minus the worst's.
    interval: Interval | None
    tied_best: list[str]  # Every source with the highest zero-shot score.
    tied_worst: list[str]
    delta_by_tie_rule: dict[str, float]

    @property
    def tied(self) -> bool:
        return len(self.tied_best) > 1 or len(self.tied_worst) > 1


@dataclass(frozen=True)
class BestVsWorst:
    wins: int  # By the paper's rule, as is the mean.
    targets: int  # Those with two sources whose zero-shot scores differ.
    mean_abs_delta: float | None
    tied_targets: int
    wins_by_tie_rule: dict[str, int]
    by_target: list[Extremes]


def best_vs_worst(results: Results) -> BestVsWorst:
    found = [extremes for target in results.targets if (extremes := _extremes(results, target))]
    wins = {rule: sum(e.delta_by_tie_rule[rule] > ROUNDING for e in found) for rule in TIE_RULES}
    return BestVsWorst(
        wins=wins["paper"],
        targets=len(found),
        mean_abs_delta=fmean(abs(extremes.delta) for extremes in found) if found else None,
        tied_targets=sum(extremes.tied for extremes in found),
        wins_by_tie_rule=wins,
        by_target=found,
    )


def _extremes(results: Results, target: str) -> Extremes | None:
    levels: dict[float, dict[str, float]] = {}  # The transfer scores at each zero-shot score.
    for source in results.sources:
        zero_shot = results.score("zero_shot", source, target)
        transfer = results.score("transfer", source, target)
        if zero_shot is not None and transfer is not None:
            levels.setdefault(round(zero_shot, 9), {})[source] = transfer
    if len(levels) < 2:
        return None
    top, bottom = levels[max(levels)], levels[min(levels)]
    best, worst = (max(tied, key=tied.__getitem__) for tied in (top, bottom))
    gaps = [high - low for high in top.values() for low in bottom.values()]
    delta = top[best] - bottom[worst]
    deltas = dict(zip(TIE_RULES, (delta, fmean(gaps), min(gaps), max(gaps)), strict=True))
    gap = mean_rows(results, [("transfer", best, target)], ("transfer", worst, target))
    interval = interval_of(results, gap)
    return Extremes(target, best, worst, delta, interval, [*top], [*bottom], deltas)
