"""Say that there is no answer where the confidence is under a threshold, and choose that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.text.layouts import UNANSWERABLE

NEVER_ANSWER = 2.0  # Above any confidence.


def declines(text: str, context: str) -> bool:
    """Flan-T5 was taught this word for no answer. In a context it may be the answer itself."""
    return text.casefold().strip(" .") == UNANSWERABLE and UNANSWERABLE not in context.casefold()


def abstained(predictions: Sequence[ScoredAnswer], threshold: float | None) -> list[ScoredAnswer]:
    """Scored as in SQuAD 2.0: no answer is right exactly where the row has none."""

    def silent(one: ScoredAnswer) -> ScoredAnswer:
        right = float(not one.answers)
        return replace(one, prediction=None, span=None, em=right, f1=right)

    def is_withheld(one: ScoredAnswer, below: float) -> bool:
        """A model that says "unanswerable" has no confidence, and needs no threshold."""
        return not one.confidence or one.confidence < below

    if threshold is None:
        return list(predictions)
    return [silent(one) if is_withheld(one, threshold) else one for one in predictions]


def best_threshold(predictions: Sequence[ScoredAnswer]) -> float:
    """For answers that were all given: the one with the best EM + F1, halfway between two rows.
    Of equally good ones, it is the middle one, which is the safest on other rows."""
    confidences = np.array([one.confidence or 0 for one in predictions])
    gains = np.array([2 * (not one.answers) - one.em - one.f1 for one in predictions])
    if all(one.answers for one in predictions):
        return 0.0
    distinct, places = np.unique(confidences, return_inverse=True)
    totals = np.append(0, np.bincount(places, gains).cumsum())  # Of silencing the lowest 0, 1, ...
    thresholds = [0, *(distinct[1:] + distinct[:-1]) / 2, NEVER_ANSWER]
    best = np.flatnonzero(totals >= totals.max() - 1e-9)
    return float(thresholds[best[(len(best) - 1) // 2]])
