"""Per-example results. Reading them needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from promptgraft.data.metrics import Score, summarize

NO_ANSWER = "(no answer)"  # For people. Data holds None.


@dataclass(frozen=True, slots=True)
class Prediction:
    id: str
    question: str
    prediction: str | None  # None says that there is no answer.
    answers: tuple[str, ...]
    em: float  # 0 or 1
    f1: float  # From 0 to 1
    confidence: float | None = None  # In its best answer, from 0 to 1. Format version 1 has none.
    span: tuple[int, int] | None = None  # The answer's characters in the context, if it is there.


def score_predictions(predictions: Sequence[Prediction]) -> Score:
    return summarize([p.em for p in predictions], [p.f1 for p in predictions])


def mean_scores(predictions: Sequence[Prediction]) -> tuple[float, float]:
    """EM and F1, without the cost of their intervals."""
    return 100 * fmean(p.em for p in predictions), 100 * fmean(p.f1 for p in predictions)
