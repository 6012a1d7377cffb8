"""A fresh prompt, the transfers and the rivals side by side, at each size of the targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from promptgraft.evaluation.intervals import Interval, over_targets, paired_differences
from promptgraft.studies.manifest import RIVALS, Kind
from promptgraft.studies.table import Results, SeedResult, common_seeds

KINDS: tuple[Kind, ...] = ("no_prompt", "vanilla", "transfer", *RIVALS)

Runs = Mapping[int, SeedResult]


@dataclass(frozen=True)
class Method:
    """On one target at one size. A transfer is the mean over the sources, since the best of them
    would have been picked on the test rows."""

    target: str
    train_rows: int | None
    kind: Kind
    score: float
    interval: Interval | None
    over_vanilla: float | None
    over_vanilla_interval: Interval | None
    parameters: int | None
    seconds: float | None
    input_tokens: float | None


@dataclass(frozen=True)
class SizeGain:
    """What transfer gains at one size, as a mean over the sources and then the targets."""

    train_rows: int
    gain: float
    interval: Interval | None  # Corrected for the number of sizes.


def methods(results: Results) -> list[Method]:
    """Nothing for a study with neither rivals nor sizes."""
    if not results.sizes and not any(kind in RIVALS for kind, _, _ in results.runs):
        return []
    return [
        _method(at_size, kind, target, cells)
        for target in results.targets
        for at_size in results.sizes.values() or [results]
        for kind in KINDS
        if (cells := _cells(at_size, kind, target)) and common_seeds(cells)
    ]


def size_gains(results: Results) -> list[SizeGain]:
    """Over the targets that have a transfer at every size, so that the sizes are alike."""
    gaps = {
        size: {t: _gap(at_size, _cells(at_size, "transfer", t), t) for t in at_size.targets}
        for size, at_size in results.sizes.items()
    }
    whole = [t for t in results.targets if all(g.get(t) is not None for g in gaps.values())]
    found = []
    for size, of_targets in gaps.items() if whole else ():
        target_gaps = [gap for target in whole if (gap := of_targets[target]) is not None]
        pooled = over_targets(target_gaps) if results.has_rows else None
        gain = 100 * fmean(float(gap.mean()) for gap in target_gaps)
        found.append(SizeGain(size, gain, pooled.interval(len(gaps)) if pooled else None))
    return found


def _cells(results: Results, kind: Kind, target: str) -> list[Runs]:
    """What a merely written start gains is no gain of transfer."""
    prompts = [source for source in results.sources if source not in results.written_only]
    sources: Sequence[str | None] = prompts if kind == "transfer" else [None]
    return [runs for source in sources if (runs := results.at(kind, source, target))]


def _values(results: Results, cells: Sequence[Runs], seeds: Sequence[int]) -> np.ndarray:
    """[seeds, rows], from 0 to 1. Scores alone make one row."""

    def of(run: SeedResult) -> np.ndarray:
        return (
            run.rows[results.metric] if run.rows else np.array([run.scores[results.metric] / 100])
        )

    mean: np.ndarray = np.mean([[of(cell[seed]) for seed in seeds] for cell in cells], axis=0)
    return mean


def _gap(results: Results, cells: Sequence[Runs], target: str) -> np.ndarray | None:
    vanilla = results.at("vanilla", None, target)
    if not (cells and (seeds := common_seeds([vanilla, *cells]))):
        return None
    gap = _values(results, cells, seeds) - _values(results, [vanilla], seeds)
    return results.grouped(gap, target)


def _method(results: Results, kind: Kind, target: str, cells: Sequence[Runs]) -> Method:
    def interval(values: np.ndarray | None) -> Interval | None:
        if values is None or not results.has_rows:
            return None
        return paired_differences([values])[0].interval()

    def spent(name: str) -> float | None:
        found = [getattr(cell[seed].cost, name, None) for cell in cells for seed in seeds]
        return None if None in found else fmean(value or 0 for value in found)

    seeds = common_seeds(cells)
    values = results.grouped(_values(results, cells, seeds), target)
    gap = None if kind == "vanilla" else _gap(results, cells, target)
    bounds, parameters = interval(values), spent("parameters")
    return Method(
        target=target,
        train_rows=results.train_rows,
        kind=kind,
        score=100 * float(values.mean()),
        interval=bounds and (max(bounds[0], 0.0), bounds[1]),
        over_vanilla=None if gap is None else 100 * float(gap.mean()),
        over_vanilla_interval=interval(gap),
        parameters=None if parameters is None else round(parameters),
        seconds=spent("seconds"),
        input_tokens=spent("input_tokens"),
    )
