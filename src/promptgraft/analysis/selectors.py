"""How well each predictor ranks a target's sources, and what its pick gives up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from statistics import fmean, median

import numpy as np

from promptgraft.analysis.ranking import Agreement, agreement
from promptgraft.analysis.similarity import PromptSimilarities
from promptgraft.errors import InputError
from promptgraft.evaluation.intervals import Interval, over_targets
from promptgraft.prompts.similarity import MEASURES
from promptgraft.studies.table import Results, common_seeds

_HALVINGS = 20

RANDOM_PICK, ZERO_SHOT, RACING = "random pick", "zero-shot score", "racing"

SourceRanker = Callable[[str, str], float | None]  # Of a source and a target. Higher is better.
Variants = Mapping[int | None, SourceRanker]  # One for each seed, or under None one for all.


def pick_chances(predicted: np.ndarray, judged: np.ndarray, k: int) -> np.ndarray:
    """Each source's chance of being the best by `judged` among the top k by `predicted`.

    It is the expectation over every way to break the predictor's ties. Breaking them by the
    transfer score, as Table 2 does, would let a predictor see the answer.
    """
    cut = np.sort(predicted)[-k]
    places, tied = k - np.count_nonzero(predicted > cut), np.count_nonzero(predicted == cut)
    chances, left = np.zeros(len(predicted)), 1.0
    for source in np.argsort(-judged, kind="stable"):
        if predicted[source] >= cut:
            chances[source] = left * (1 if predicted[source] > cut else min(places / tied, 1))
            left -= chances[source]
            tied -= predicted[source] == cut
    return chances


@dataclass(frozen=True, eq=False)
class HeldOutRegret:
    """The best of several noisy scores is too high, so it is chosen on other results than those
    that score it: the other half of the test rows, and the other seeds."""

    seeds: list[int]
    transfer: np.ndarray  # [sources, seeds, rows]
    zero_shot: np.ndarray

    @property
    def zero_shot_scores(self) -> np.ndarray:
        """[seeds, halves, sources]. They share their luck with the transfer scores on the same
        rows, so they too come from the half that chooses."""
        return self._on_choosing_rows(self.zero_shot)

    def regret(self, predicted: np.ndarray, k: int) -> np.ndarray:
        """[seeds, rows], from -1 to 1, for values that broadcast to [seeds, halves, sources]."""
        gaps: np.ndarray = self._best - self._picked(predicted, k)
        return gaps

    @cached_property
    def _best(self) -> np.ndarray:
        return self._picked(self._choosing, 1)

    def _picked(self, predicted: np.ndarray, k: int) -> np.ndarray:
        guesses = np.broadcast_to(predicted, self._choosing.shape)
        chances = np.array(
            [
                [pick_chances(guess, judged, k) for guess, judged in zip(*one_seed, strict=True)]
                for one_seed in zip(guesses, self._choosing, strict=True)
            ]
        )
        weights = chances.transpose(2, 0, 1) @ (1 - self._halves) / _HALVINGS
        scores: np.ndarray = (weights * self.transfer).sum(0)
        return scores

    @cached_property
    def _halves(self) -> np.ndarray:
        """[halves, rows]: 1 where a row chooses, and 0 where it scores. Each does both as often."""
        alternating = np.tile(np.arange(self.transfer.shape[2]) % 2, (_HALVINGS, 1))
        halves = np.random.default_rng(0).permuted(alternating, axis=1)
        return np.concatenate([halves, 1 - halves])

    @cached_property
    def _choosing(self) -> np.ndarray:
        count = len(self.seeds)  # A lone seed has to both choose and score.
        others = (1 - np.eye(count)) / (count - 1) if count > 1 else np.eye(1)
        return self._on_choosing_rows(others @ self.transfer)

    def _on_choosing_rows(self, cells: np.ndarray) -> np.ndarray:
        means: np.ndarray = cells @ self._halves.T / self._halves.sum(1)
        return means.transpose(1, 2, 0).round(9)  # Or rounding errors would break ties.


@dataclass(frozen=True, eq=False)
class TargetSources:
    """One target's sources."""

    target: str
    sources: list[str]
    scores: np.ndarray
    held_out: HeldOutRegret | None  # It needs each row's result.

    def regret(self, predicted: np.ndarray, k: int) -> float:
        return float(pick_chances(predicted, self.scores, k) @ (self.scores.max() - self.scores))


def field_of(results: Results, target: str, without: Sequence[str] = ()) -> TargetSources | None:
    sources = [s for s in results.sources if s not in without and results.at("transfer", s, target)]
    if len(sources) < 2:
        return None
    scores = np.array([results.score("transfer", source, target) for source in sources]).round(9)
    cells = [results.at(kind, s, target) for kind in ("transfer", "zero_shot") for s in sources]
    found = [results.grouped(rows, target) for rows in results.row_scores(*cells) or ()]
    if not found or found[0].shape[1] < 2:
        return TargetSources(target, sources, scores, None)
    held_out = HeldOutRegret(common_seeds(cells), *np.split(np.array(found), 2))
    return TargetSources(target, sources, scores, held_out)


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
    for name, values in results.predictors.items():
        if name in (*single, *MEASURES.values(), RACING) or name.startswith(RANDOM_PICK):
            raise InputError(f"{name!r} is the name of a built-in predictor. Give yours another.")
        single[name] = partial(_scaled, values, max(map(abs, values.values()), default=0) or 1)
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
        if name in results.predictors and not judged[name].targets:
            raise InputError(
                f"The predictor {name!r} ranks no target's sources. It needs a value for each "
                "source of a target that has two finished transfers or more."
            )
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


def _scaled(
    values: Mapping[tuple[str, str], float], largest: float, source: str, target: str
) -> float | None:
    """Guesses are rounded, so that tiny ones would otherwise all tie."""
    return values[source, target] / largest if (source, target) in values else None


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
