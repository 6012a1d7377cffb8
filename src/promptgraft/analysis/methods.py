"""A fresh prompt, the transfers and the rivals side by side, at each size of the targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from promptgraft.analysis.gains import interval_of, mean_rows
from promptgraft.evaluation.intervals import Interval, over_targets
from promptgraft.studies.table import Place, Results, common_seeds


@dataclass(frozen=True)
class Method:
    """On one target at one size. A transfer is the mean over the sources, since the best of them
    would have been picked on the test rows."""

    target: str
    train_rows: int | None
    kind: str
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


def kinds_of(results: Results) -> list[str]:
    return ["no_prompt", "vanilla", "transfer", *results.rivals]


def methods(results: Results) -> list[Method]:
    """Nothing for a study with neither rivals nor sizes."""
    if not results.sizes and not results.rivals:
        return []
    return [
        method
        for target in results.targets
        for at_size in results.sizes.values() or [results]
        for kind in kinds_of(results)
        if (method := _method(at_size, kind, target))
    ]


def size_gains(results: Results) -> list[SizeGain]:
    """Over the targets that have a transfer at every size, so that the sizes are alike."""
    gaps = {
        size: {t: _gap(at_size, "transfer", t) for t in at_size.targets}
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


def _places(results: Results, kind: str, target: str) -> list[Place]:
    """What a merely written start gains is no gain of transfer."""
    prompts = [source for source in results.sources if source not in results.written_only]
    sources: Sequence[str | None] = prompts if kind == "transfer" else [None]
    return [(kind, source, target) for source in sources if results.at(kind, source, target)]


def _gap(results: Results, kind: str, target: str) -> np.ndarray | None:
    return mean_rows(results, _places(results, kind, target), ("vanilla", None, target))


def _method(results: Results, kind: str, target: str) -> Method | None:
    places = _places(results, kind, target)
    if (values := mean_rows(results, places)) is None:
        return None

    def spent(name: str) -> float | None:
        cells = [results.at(*place) for place in places]
        found = [getattr(c[seed].cost, name, None) for c in cells for seed in common_seeds(cells)]
        return None if None in found else fmean(value or 0 for value in found)

    gap = None if kind == "vanilla" else _gap(results, kind, target)
    bounds, parameters = interval_of(results, values), spent("parameters")
    return Method(
        target=target,
        train_rows=results.train_rows,
        kind=kind,
        score=100 * float(values.mean()),
        interval=bounds and (max(bounds[0], 0.0), bounds[1]),
        over_vanilla=None if gap is None else 100 * float(gap.mean()),
        over_vanilla_interval=interval_of(results, gap),
        parameters=None if parameters is None else round(parameters),
        seconds=spent("seconds"),
        input_tokens=spent("input_tokens"),
    )
