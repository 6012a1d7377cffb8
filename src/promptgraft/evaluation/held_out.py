"""Score rows by prompts that did not learn from them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.data.splits import deal_folds
from promptgraft.evaluation.abstaining import abstained, best_threshold
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.predict import Answerer, answer
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData

_THRESHOLD_FOLDS = 10


class HeldOut(NamedTuple):
    """A validation split, or one fold."""

    prompt: torch.Tensor
    rows: Sequence[Encoded]


def plain_answers(
    data: TaskData, decoding: DecodeSettings, backbone: Backbone, part: HeldOut
) -> list[ScoredAnswer]:
    """With no threshold yet. A fold gets the answer length of all the rows."""
    own = data.answerer(part.prompt, decoding)
    if data.cross_validated:
        own = replace(own, answer_tokens=data.encoder.answer_length(data.rows["train"]))
    return answer(own, [row.example for row in part.rows], backbone)


def with_thresholds(
    parts: Sequence[Sequence[ScoredAnswer]], abstains: bool
) -> tuple[list[ScoredAnswer], float | None]:
    """All the answers, and the threshold that is best on them all. Each fold's answers are under
    the threshold of the other folds, and a lone split's under its own."""
    every = [one for part in parts for one in part]
    if not abstains:
        return every, None
    found = []
    for part in parts:
        others = [one for other in parts if other is not part for one in other]
        found += abstained(part, best_threshold(others or part))
    return found, best_threshold(every)


class FairThreshold(NamedTuple):
    """How to choose a threshold for an answerer that has none, without a row's own answer."""

    apart: Sequence[Example]  # Labelled rows that are not scored.
    across_folds: bool  # Each fold of the scored rows also learns from the other folds.
    data_seed: int

    def answers(
        self, answerer: Answerer, examples: Sequence[Example], backbone: Backbone
    ) -> tuple[list[ScoredAnswer], float | None]:
        """The answers, and the threshold for new rows."""
        found = answer(answerer, examples, backbone)
        if answerer.abstain_below is None:
            return found, None
        known = answer(answerer, self.apart, backbone)
        if not self.across_folds:
            return abstained(found, threshold := best_threshold(known)), threshold
        withheld: dict[int, ScoredAnswer] = {}
        for fold in map(set, deal_folds(examples, _THRESHOLD_FOLDS, self.data_seed)):
            others = [one for row, one in enumerate(found) if row not in fold]
            own = abstained([found[row] for row in fold], best_threshold(known + others))
            withheld.update(zip(fold, own, strict=True))
        return [withheld[row] for row in range(len(found))], best_threshold(known + found)


def held_out_answers(
    data: TaskData, decoding: DecodeSettings, backbone: Backbone, parts: Sequence[HeldOut]
) -> tuple[list[ScoredAnswer], float | None]:
    found = [plain_answers(data, decoding, backbone, part) for part in parts]
    return with_thresholds(found, data.task.abstain)
