"""Which start to use on each target, and whether the bare model or a rival would do as well.

The start is picked on the test rows, so a plain interval would flatter it. Each interval here is
one of a set that holds for every start at once, and so it also holds for the one that was picked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from promptgraft.analysis.gains import Gain, mean_rows, transfer_gains
from promptgraft.analysis.matrices import best_baseline, shortcut
from promptgraft.evaluation.intervals import Interval, paired_differences
from promptgraft.evaluation.metrics import ROUNDING
from promptgraft.studies.table import Place, Results

Use = Literal["source", "fresh", "bare model", "undecided"]
Side = Literal["ahead", "behind", "unclear"]

LEAST_GAIN = 0.05  # Less would be shown as +0.0.

_STARTS = {"transfer": "The transfer", "vanilla": "The fresh start", "no_prompt": "The bare model"}


@dataclass(frozen=True)
class Lead:
    """One method's score minus another's. Scores alone give no interval and no standing."""

    points: float
    interval: Interval | None
    standing: Side | None


@dataclass(frozen=True)
class Advice:
    target: str
    train_rows: int | None
    use: Use
    score: float | None = None  # Of what to use. While that is undecided, of `source`.
    seeds: int = 0
    sources: int = 0  # How many were scored beside the vanilla run.
    source: str | None = None  # The one that helps most, or else the top transfer source.
    tied: list[str] = field(default_factory=list)  # The other sources with its score.
    written: bool = False  # Whether that one is only written text.
    gain: Lead | None = None  # That source's, with the interval that its verdict follows.
    mean_gain: float | None = None  # Over the sources, so no picking has raised it.
    over_bare_model: Lead | None = None  # Of the trained start, even if the bare model is advised.
    rivals: dict[str, Lead] = field(default_factory=dict)  # Each over what `score` belongs to.
    cautions: list[str] = field(default_factory=list)


def advise(results: Results) -> list[Advice]:
    gains = transfer_gains(results)
    return [_on_target(results, t, [g for g in gains if g.target == t]) for t in results.targets]


def _on_target(results: Results, target: str, gains: Sequence[Gain]) -> Advice:
    fresh: Place = ("vanilla", None, target)
    bare: Place = ("no_prompt", None, target)
    if not (seeds := len(results.at(*fresh))):
        return Advice(target, results.train_rows, "undecided")
    top = max(gains, key=lambda gain: (gain.verdict == "helps", gain.gain), default=None)
    use: Use = "fresh"
    start = fresh
    if top and (top.verdict == "helps" or (top.verdict is None and top.gain >= LEAST_GAIN)):
        use, start = "source" if top.verdict else "undecided", ("transfer", top.source, target)

    # Every planned start counts, so that an unfinished study is judged no more loosely.
    starts: list[Place] = [("transfer", s, t) for s, t in results.pairs if t == target]
    starts.append(fresh)
    over_bare = _lead(results, start, bare, [(one, bare) for one in starts], len(starts))
    if over_bare and over_bare.points <= ROUNDING:
        use, start = "bare model", bare

    starts.append(bare)
    present = [rival for rival in results.rivals if results.at(rival, None, target)]
    rivals = {}
    for rival in present:
        place: Place = (rival, None, target)
        family = [(place, one) for one in starts]
        if lead := _lead(results, place, start, family, len(starts) * len(present)):
            rivals[rival] = lead
    return Advice(
        target=target,
        train_rows=results.train_rows,
        use=use,
        score=results.score(*start),
        seeds=seeds,
        sources=len(gains),
        source=top.source if top else None,
        tied=[
            gain.source
            for gain in gains
            if top and gain is not top and abs(gain.gain - top.gain) <= ROUNDING
        ],
        written=top is not None and top.source in results.written_only,
        gain=_judged(top.gain, top.corrected_interval) if top else None,
        mean_gain=fmean(gain.gain for gain in gains) if gains else None,
        over_bare_model=over_bare,
        rivals=rivals,
        cautions=_cautions(results, start),
    )


def _lead(
    results: Results,
    first: Place,
    second: Place,
    family: Sequence[tuple[Place, Place]],  # Every pair that the picking could have led to.
    comparisons: int,
) -> Lead | None:
    if not results.has_rows:
        ours, theirs = results.score(*first), results.score(*second)
        return None if ours is None or theirs is None else _judged(ours - theirs, None)
    gaps = {(a, b): gap for a, b in family if (gap := mean_rows(results, [a], b)) is not None}
    if (first, second) not in gaps:
        return None
    difference = paired_differences([*gaps.values()])[[*gaps].index((first, second))]
    return _judged(difference.mean, difference.interval(comparisons))


def _judged(points: float, interval: Interval | None) -> Lead:
    if interval is None:
        return Lead(points, None, None)
    low, high = interval
    return Lead(points, interval, "ahead" if low > 0 else "behind" if high < 0 else "unclear")


def _cautions(results: Results, start: Place) -> list[str]:
    kind, _, target = start
    cautions = [warning for run in results.at(*start).values() for warning in run.warnings][:1]

    def beats(place: Place, score: float) -> bool:
        return (results.score(*place) or 0) > score + ROUNDING

    trivial, best = (
        results.facts(target).trivial.get(results.metric),
        best_baseline(results, target),
    )
    if trivial and not beats(start, trivial[1]):
        cautions.append(
            f"{_STARTS[kind]} does not beat the rule '{trivial[0]}' ({trivial[1]:.1f}), which "
            "needs no model."
        )
    elif best and kind != "no_prompt" and not beats(start, best[1]):
        cautions.append(f"{_STARTS[kind]} does not beat the baseline '{best[0]}' ({best[1]:.1f}).")
    elif best and kind == "transfer" and not beats(("vanilla", None, target), best[1]):
        cautions.append(
            f"The fresh start does not beat the baseline '{best[0]}' ({best[1]:.1f}), so the gain "
            "may say more about a failed run than about the source."
        )
    return [*cautions, *shortcut(results, target)]
