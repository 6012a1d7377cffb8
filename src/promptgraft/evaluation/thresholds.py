"""Choose the confidence under which there is no answer, on rows that it is not scored on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from promptgraft.evaluation.intervals import clearly_above_0
from promptgraft.evaluation.scored_answers import ScoredAnswer, f1_gaps
from promptgraft.inference.abstaining import is_withheld

NEVER_ANSWER = 2.0  # Above any confidence.


def abstained(answers: Sequence[ScoredAnswer], threshold: float) -> list[ScoredAnswer]:
    """Scored as in SQuAD 2.0: no answer is right exactly where the row has none."""

    def silent(one: ScoredAnswer) -> ScoredAnswer:
        right = float(not one.answers)
        guess = one.withheld or one.prediction
        return replace(one, prediction=None, span=None, em=right, f1=right, withheld=guess)

    return [silent(one) if is_withheld(one.confidence or 0, threshold) else one for one in answers]


def with_thresholds(
    answers: Sequence[ScoredAnswer],
    folds: Sequence[Sequence[int]],
    apart: Sequence[ScoredAnswer] = (),
    choose: Callable[[Sequence[ScoredAnswer]], float] | None = None,
) -> list[ScoredAnswer]:
    """Each fold gets the threshold of all the other answers, those `apart` among them. A
    validation split has no others, and chooses its own."""
    found = list(answers)
    for fold in folds:
        inside = set(fold)
        held = [answers[row] for row in fold]
        others = [*apart, *(one for row, one in enumerate(answers) if row not in inside)]
        for row, one in zip(
            fold, abstained(held, (choose or best_threshold)(others or held)), strict=True
        ):
            found[row] = one
    return found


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


def cautious_threshold(predictions: Sequence[ScoredAnswer]) -> float:
    """From the answers of the folds, for a prompt that has learned more than they did. If the model
    declines by itself, a threshold adds little and may silence much, so it must clearly pay."""
    threshold = best_threshold(predictions)
    if all(one.confidence for one in predictions):
        return threshold
    gains = f1_gaps(abstained(predictions, threshold), predictions)
    return threshold if clearly_above_0(gains) else 0.0
