"""The paper's Eq. 2: of what a source got right zero-shot, the share that transfer lost."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from promptgraft.data.groups import Groups, group_sums
from promptgraft.evaluation.intervals import Interval, share_interval
from promptgraft.studies.table import Results

RELATIONS = ("more", "same", "less")  # The target's evidence against the source's.

_AMOUNT = {"none": 0, "partial": 1, "single": 2}


@dataclass(frozen=True)
class Change:
    """Counts are of rows, averaged over seeds. By F1 a row counts in part."""

    rate: float | None  # From 0 to 1. Undefined when nothing was right before.
    interval: Interval | None
    correct_before: float
    lost: float
    gained: float


@dataclass(frozen=True)
class PairChange(Change):
    source: str
    target: str
    relation: str | None  # None unless both state their evidence.
    vanilla_rate: float | None  # It never saw the source, so this is plain disagreement.


@dataclass(frozen=True)
class Medians:
    pairs: int
    rate: float
    vanilla_rate: float | None


@dataclass(frozen=True)
class ForgettingSummary:
    overall: Medians | None
    by_evidence: dict[str, Medians]
    cells: list[PairChange]


def lost_by_row(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    lost: np.ndarray = (before - after).clip(min=0)
    return lost


def change(before: np.ndarray, after: np.ndarray, groups: Groups = None) -> Change:
    """From scores of [seeds, rows]. For scores of 0 and 1 this is Eq. 2 exactly."""
    correct, lost, gained = (
        float(part.sum(1).mean())
        for part in (before, lost_by_row(before, after), lost_by_row(after, before))
    )
    if not correct:
        return Change(None, None, correct, lost, gained)
    rate, right = lost / correct, before.mean(0)
    worth = _rows_per_independent_row(
        right, lost_by_row(before, after).mean(0) - rate * right, groups
    )
    return Change(rate, share_interval(rate, correct / worth), correct, lost, gained)


def _rows_per_independent_row(right: np.ndarray, surprise: np.ndarray, groups: Groups) -> float:
    """How much the groups raise the rate's variance. One more group counts as all lost or all kept,
    since a rate of 0 shows no variance at all."""

    def ratio(values: np.ndarray, extra: tuple[float, float]) -> float:
        grouped, alone = np.square(group_sums(values, groups)).sum(), np.square(values).sum()
        return float((grouped + extra[0]) / (alone + extra[1]))

    return max(1.0, ratio(surprise, (ratio(right, (0, 0)), 1)))


def forgetting_summary(results: Results) -> ForgettingSummary:
    cells = []
    for source, target in results.pairs:
        before = results.at("zero_shot", source, target)
        if rows := results.row_scores(before, transfer := results.at("transfer", source, target)):
            control = results.row_scores(before, results.at("vanilla", None, target), transfer)
            cells.append(
                PairChange(
                    **vars(change(rows[0], rows[1], results.facts(target).groups)),
                    source=source,
                    target=target,
                    relation=_relation(results, source, target),
                    vanilla_rate=change(control[0], control[1]).rate if control else None,
                )
            )
    groups = {r: _medians([cell for cell in cells if cell.relation == r]) for r in RELATIONS}
    return ForgettingSummary(_medians(cells), {r: m for r, m in groups.items() if m}, cells)


def _relation(results: Results, source: str, target: str) -> str | None:
    of_source, of_target = results.facts(source).evidence, results.facts(target).evidence
    if of_source is None or of_target is None:
        return None
    if of_target == of_source:
        return "same"
    return "more" if _AMOUNT[of_target] > _AMOUNT[of_source] else "less"


def _medians(cells: list[PairChange]) -> Medians | None:
    rates = [cell.rate for cell in cells if cell.rate is not None]
    controls = [cell.vanilla_rate for cell in cells if cell.vanilla_rate is not None]
    if not rates:
        return None
    return Medians(len(rates), median(rates), median(controls) if controls else None)
