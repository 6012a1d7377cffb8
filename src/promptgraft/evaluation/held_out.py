"""Rows that are scored by what did not learn from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.data.groups import origin_of
from promptgraft.data.splits import deal_folds
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.scoring import Scorer
from promptgraft.evaluation.thresholds import best_threshold, with_thresholds
from promptgraft.inference.predict import predict
from promptgraft.inference.predictor import Adaptation, Predictor
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData


class Answers(NamedTuple):
    scored: list[ScoredAnswer]
    threshold: float | None  # For new rows, if the task may have no answer.


def task_predictor(
    adaptation: Adaptation,
    data: TaskData,
    decoding: DecodeSettings,
    rows: Sequence[Encoded],
    threshold: float | None = None,
) -> Predictor:
    """With room for answers like those of `rows`."""
    if threshold is None and data.task.abstain:
        threshold = 0  # It gives its best answer and its confidence, until one is chosen.
    return Predictor(
        adaptation, data.encoder, decoding, data.encoder.answer_length(rows), threshold
    )


def score_answers(
    requests: Sequence[tuple[Predictor, Example]], backbone: Backbone
) -> list[ScoredAnswer]:
    """The right answers meet the predictions only here."""
    found = predict([(predictor, row.asked) for predictor, row in requests], backbone)
    scored = []
    for (predictor, row), (text, confidence, span, withheld) in zip(requests, found, strict=True):
        wording = predictor.encoder.wording
        scorer = Scorer(predictor.decoding.scoring, wording.ranks and bool(wording.options(row)))
        em, f1 = scorer(text, row.answers)
        details = confidence, span, origin_of(row), withheld
        scored.append(ScoredAnswer(row.id, row.question, text, row.answers, em, f1, *details))
    return scored


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A validation split, test rows, or training rows in folds."""

    data: TaskData
    decoding: DecodeSettings
    rows: Sequence[Encoded]
    folds: Sequence[Sequence[int]]  # Places in `rows`. A split is one fold.
    apart: Sequence[Example] = ()  # Labelled rows that are not scored, for choosing thresholds.

    @classmethod
    def whole(
        cls,
        data: TaskData,
        decoding: DecodeSettings,
        rows: Sequence[Encoded],
        apart: Sequence[Example] = (),
    ) -> "HeldOut":
        return cls(data, decoding, rows, [range(len(rows))], apart)

    @classmethod
    def for_choosing(
        cls, data: TaskData, decoding: DecodeSettings, folds: int, rows: Sequence[Encoded] = ()
    ) -> "HeldOut":
        """The rows that choose a prompt's steps, or `rows` in their place."""
        rows = rows or data.rows[data.judged_split]
        if not data.cross_validated:
            return cls.whole(data, decoding, rows)
        dealt = deal_folds([row.example for row in rows], folds, data.task.data_seed)
        return cls(data, decoding, rows, dealt)

    @cached_property
    def examples(self) -> list[Example]:
        return [row.example for row in self.rows]

    def fold_rows(self, fold: int) -> list[Encoded]:
        return [self.rows[row] for row in self.folds[fold]]

    def in_layout(self, data: TaskData) -> "HeldOut":
        return replace(self, data=data, rows=data.encoder.encode(self.examples))

    def answers(
        self, adaptations: Sequence[Adaptation], backbone: Backbone, threshold: float | None = None
    ) -> Answers:
        """By one adaptation, or by one for each fold. `threshold` is its own, if it has one."""
        if threshold is not None:
            threshold *= self.data.task.abstain  # Otherwise it must answer every row.
            return Answers(self.plain_answers(adaptations, backbone, threshold), threshold)
        found = self.plain_answers(adaptations, backbone)
        if not self.data.task.abstain:
            return Answers(found, None)
        apart: list[ScoredAnswer] = []
        if self.apart:
            rows = self.data.encoder.encode(self.apart)
            apart = self.whole(self.data, self.decoding, rows).plain_answers(adaptations, backbone)
        for_new_rows = best_threshold(apart if apart and len(self.folds) == 1 else apart + found)
        return Answers(with_thresholds(found, self.folds, apart), for_new_rows)

    def plain_answers(
        self, adaptations: Sequence[Adaptation], backbone: Backbone, threshold: float | None = None
    ) -> list[ScoredAnswer]:
        """In the order of the rows. No threshold is chosen."""
        by_fold = dict(zip(range(len(self.folds)), cycle(adaptations)))
        return in_row_order(self.folds, self.fold_answers(by_fold, backbone, threshold).values())

    def fold_answers(
        self, by_fold: Mapping[int, Adaptation], backbone: Backbone, threshold: float | None = None
    ) -> dict[int, list[ScoredAnswer]]:
        """To the rows of these folds, which share their batches."""
        predictors = {
            one: task_predictor(one, self.data, self.decoding, self.rows, threshold)
            for one in by_fold.values()
        }
        requests = [
            (predictors[adaptation], self.examples[row])
            for fold, adaptation in by_fold.items()
            for row in self.folds[fold]
        ]
        found = iter(score_answers(requests, backbone))
        return {fold: [*islice(found, len(self.folds[fold]))] for fold in by_fold}


def in_row_order(
    folds: Sequence[Sequence[int]], answers: Iterable[Sequence[ScoredAnswer]]
) -> list[ScoredAnswer]:
    """From each fold's answers."""
    by_row = dict(zip(chain(*folds), chain(*answers), strict=True))
    return [by_row[row] for row in range(len(by_row))]
