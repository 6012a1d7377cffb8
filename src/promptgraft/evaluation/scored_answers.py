"""Per-example results. Reading them needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from promptgraft.data.groups import Groups, Origin, by_group, group_origins
from promptgraft.evaluation.metrics import summarize
from promptgraft.prompts.provenance import Score

NO_ANSWER = "(no answer)"  # For people. Data holds None.


@dataclass(frozen=True, slots=True)
class ScoredAnswer:
    id: str
    question: str
    prediction: str | None  # None says that there is no answer.
    answers: tuple[str, ...]
    em: float  # 0 or 1
    f1: float  # From 0 to 1
    confidence: float | None = None  # In its best answer, from 0 to 1. None if not on record.
    span: tuple[int, int] | None = None  # The answer's characters in the context, if it is there.
    origin: Origin | None = field(default=None, repr=False, compare=False)  # Files do not hold it.
    withheld: str | None = field(default=None, repr=False, compare=False)  # Nor this guess.


def groups_of(predictions: Sequence[ScoredAnswer]) -> Groups:
    origins = [one.origin for one in predictions if one.origin]
    return group_origins(origins) if origins else None


def score_of(predictions: Sequence[ScoredAnswer], groups: Groups = None) -> Score:
    """`groups` is for predictions that were read from a file."""
    ems, f1s = [p.em for p in predictions], [p.f1 for p in predictions]
    return summarize(ems, f1s, groups or groups_of(predictions))


def f1_gaps(ours: Sequence[ScoredAnswer], theirs: Sequence[ScoredAnswer]) -> np.ndarray:
    """On the same rows, for each group of them."""
    gaps = [one.f1 - other.f1 for one, other in zip(ours, theirs, strict=True)]
    return by_group(np.array(gaps), groups_of(ours))


def mean_scores(predictions: Sequence[ScoredAnswer]) -> tuple[float, float]:
    """EM and F1, without the cost of their intervals."""
    return 100 * fmean(p.em for p in predictions), 100 * fmean(p.f1 for p in predictions)
