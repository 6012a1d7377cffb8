"""How much a result's confidence is worth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from promptgraft.evaluation.scored_answers import ScoredAnswer, score_of
from promptgraft.prompts.provenance import Score


@dataclass(frozen=True)
class Confidence:
    """Of the rows that got an answer."""

    # The chance that an exactly right answer has more confidence than a wrong one. None unless
    # there are both.
    auroc: float | None
    top_50: Score  # On the most confident half.
    top_80: Score


def judge_confidence(predictions: Sequence[ScoredAnswer]) -> Confidence | None:
    answered = [one for one in predictions if one.prediction is not None]
    if not answered:
        return None
    ordered = sorted(answered, key=lambda one: -(one.confidence or 0))
    right, wrong = (
        np.sort([one.confidence or 0 for one in answered if one.em == em]) for em in (1, 0)
    )
    below = (wrong.searchsorted(right, "left") + wrong.searchsorted(right, "right")) / 2
    return Confidence(
        float(below.mean() / len(wrong)) if len(right) and len(wrong) else None,
        *(score_of(ordered[: math.ceil(share * len(ordered))]) for share in (0.5, 0.8)),
    )


def scores_by_kind(predictions: Sequence[ScoredAnswer]) -> dict[str, Score]:
    kinds = {
        "answerable": [one for one in predictions if one.answers],
        "unanswerable": [one for one in predictions if not one.answers],
    }
    return {name: score_of(rows) for name, rows in kinds.items() if rows}
