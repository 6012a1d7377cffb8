"""What a pick of sources gives up against the best one, on one target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from promptgraft.studies.table import Results, common_seeds

_HALVINGS = 20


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
