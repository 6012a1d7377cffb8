"""How well each predictor ranks a target's sources, beside a random pick."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean, median

import numpy as np

from promptgraft.analysis.ranking import Agreement, agreement
from promptgraft.analysis.regret import TargetSources, field_of
from promptgraft.analysis.similarity import PromptSimilarities
from promptgraft.evaluation.intervals import Interval, over_targets
from promptgraft.prompts.similarity import MEASURES
from promptgraft.studies.table import Results

RANDOM_PICK, ZERO_SHOT, RACING = "random pick", "zero-shot score", "racing"

SourceRanker = Callable[[str, str], float | None]  # Of a source and a target. Higher is better.
Variants = Mapping[int | None, SourceRanker]  # One for each seed, or under None one for all.


@dataclass(frozen=True)
class Regret:
    """Over the targets that have more sources than the predictor may pick."""

    mean: float
    median: float
    interval: Interval | None = None  # Of a held-out mean, where the targets have as many seeds.


@dataclass(frozen=True)
class Selector:
    targets: int
    without: tuple[str, ...]  # Sources that it has no value for, such as a prompt of unknown size.
    spearman: Agreement | None
    regret_at_1: Regret | None
    regret_at_3: Regret | None
    held_out_regret_at_1: Regret | None
    held_out_regret_at_3: Regret | None


def predictors(results: Results, similarities: PromptSimilarities) -> dict[str, Variants]:
    single: dict[str, SourceRanker] = {
        ZERO_SHOT: partial(results.score, "zero_shot"),
        **{
            MEASURES[measure]: partial(lambda p, s, t: p.get((s, results.vanilla_name(t))), pairs)
            for measure, pairs in similarities.values.items()
        },
        "source size": lambda source, _: results.facts(source).rows.get("train"),
    }
    found: dict[str, Variants] = {name: {None: predictor} for name, predictor in single.items()}
    # Each seed's race is judged by itself, since a user runs one.
    if seeds := sorted({seed for _, seed in results.races}):
        found[RACING] = {seed: partial(_race_rank, results, seed) for seed in seeds}
    return {**found, RANDOM_PICK: {None: lambda *_: 0}}  # Ties break at random.


def selectors(results: Results, similarities: PromptSimilarities) -> dict[str, Selector]:
    @cache
    def fields(without: tuple[str, ...]) -> list[TargetSources]:
        return [field for t in results.targets if (field := field_of(results, t, without))]

    named, judged = predictors(results, similarities), {}
    at_random = named.pop(RANDOM_PICK)
    used = {source for field in fields(()) for source in field.sources}
    for name, variants in named.items():
        known = {s for s, t in results.pairs if any(p(s, t) is not None for p in variants.values())}
        without = tuple(source for source in results.sources if source in used - known)
        judged[name] = _judge(name, variants, fields(without), without)
    # A random pick from each set of sources that some predictor ranked.
    for without in sorted({(), *(found.without for found in judged.values() if found.targets)}):
        name = f"{RANDOM_PICK} without {', '.join(without)}" if without else RANDOM_PICK
        judged[name] = _judge(name, at_random, fields(without), without)
    return {name: selector for name, selector in judged.items() if selector.targets}


def held_out_regret(
    name: str, variants: Variants, field: TargetSources, k: int
) -> np.ndarray | None:
    """[seeds, rows]. A seed's own race and zero-shot scores pick for it, as they do for a user."""
    held_out, guesses = field.held_out, _guesses(variants, field)
    if held_out is None:
        return None
    if name == ZERO_SHOT:
        return held_out.regret(held_out.zero_shot_scores, k)
    keys = [seed if seed in guesses else None for seed in held_out.seeds]
    if not guesses.keys() >= set(keys):
        return None
    return held_out.regret(np.array([[guesses[key]] for key in keys]), k)


def _race_rank(results: Results, seed: int, source: str, target: str) -> float | None:
    order = [standing.source for standing in results.races.get((target, seed), ())]
    return -order.index(source) if source in order else None


def _guesses(variants: Variants, field: TargetSources) -> dict[int | None, np.ndarray]:
    """Of the variants that have a value for every source."""
    values = {key: [p(s, field.target) for s in field.sources] for key, p in variants.items()}
    return {key: np.array(row, float).round(9) for key, row in values.items() if None not in row}


def _judge(
    name: str, variants: Variants, fields: Sequence[TargetSources], without: tuple[str, ...]
) -> Selector:
    ranked = {field: [*found.values()] for field in fields if (found := _guesses(variants, field))}
    columns = [
        dict(zip(field.sources, zip(np.mean(guesses, 0), field.scores, strict=True), strict=True))
        for field, guesses in ranked.items()
    ]

    def plain(k: int) -> Regret | None:
        values = [
            fmean(field.regret(guess, k) for guess in guesses)
            for field, guesses in ranked.items()
            if k < len(field.sources)
        ]
        return Regret(fmean(values), median(values)) if values else None

    def held_out(k: int) -> Regret | None:
        judged = [field for field in ranked if field.held_out and k < len(field.sources)]
        found = [held_out_regret(name, variants, field, k) for field in judged]
        gaps = [gap for gap in found if gap is not None]
        if not gaps or len(gaps) < len(found):  # Or its mean would be over other targets.
            return None
        values, pooled = [100 * float(gap.mean()) for gap in gaps], over_targets(gaps)
        return Regret(fmean(values), median(values), pooled.interval() if pooled else None)

    return Selector(
        len(ranked), without, agreement(columns), plain(1), plain(3), held_out(1), held_out(3)
    )
