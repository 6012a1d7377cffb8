"""The baseline that trains nothing: the bare model, with solved rows before the question."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.splits import sample
from promptgraft.errors import InputError
from promptgraft.evaluation.answer_loss import row_costs
from promptgraft.evaluation.held_out import Answers, HeldOut
from promptgraft.evaluation.metrics import choosing_rows, mean_cost
from promptgraft.inference.predictor import Adapted, embedded, prompted_by
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.text.tokens import Tokens
from promptgraft.text.written import pick_examples, write_out

COUNTS = (1, 2, 4, 8, 16)
JUDGED_ROWS = 32  # Each count costs a pass over them.
_PATIENCE = 2


class NoRoomError(InputError):
    """Not even one example can be written."""


class InContext:
    """It chooses how many examples to write, by the measure that a prompt's steps are chosen by.

    Each fold of `held_out` is answered with examples, and a number of them, from the other rows.
    """

    def __init__(self, held_out: HeldOut, backbone: Backbone, most: int = COUNTS[-1]) -> None:
        self._held_out, self._backbone, data = held_out, backbone, held_out.data
        folds = [held_out.fold_rows(fold) for fold in range(len(held_out.folds))]
        # For each fold and last for new rows: the written examples, by their number.
        self._tokens = [_written(data, rows, most) for rows in (*folds, ())]
        counts = [count for count in COUNTS if all(count in written for written in self._tokens)]
        if not counts:
            raise NoRoomError(
                f"No example of {data.task.name} fits the model beside the longest row, so there "
                "is no in_context baseline. Lower max_input_tokens to get one."
            )
        *self._fold_counts, self.count = self._best_counts(counts, folds)

    def answers(self, scored: HeldOut) -> Answers:
        """To the rows that it chose on, or to new ones with examples from all the training rows."""
        by_fold = [prompted_by(self._prompt(*pair)) for pair in enumerate(self._fold_counts)]
        if scored is self._held_out:
            return scored.answers(by_fold, self._backbone)
        threshold = None
        if scored.data.task.abstain:
            threshold = self._held_out.answers(by_fold, self._backbone).threshold
        return scored.answers(
            [prompted_by(self._prompt(-1, self.count))], self._backbone, threshold
        )

    @property
    def tokens(self) -> int:
        """Before each new question."""
        return len(self._tokens[-1][self.count])

    def _best_counts(self, counts: list[int], folds: Sequence[Sequence[Encoded]]) -> list[int]:
        if len(counts) == 1:
            return counts * (len(folds) + 1)
        each, seed = math.ceil(JUDGED_ROWS / len(folds)), self._held_out.data.task.data_seed
        judged = [sample(rows, each, seed) for rows in folds]
        ends = [0, *accumulate(map(len, judged))]
        choosers = choosing_rows([range(*span) for span in pairwise(ends)])
        curves: list[list[float]] = [[] for _ in choosers]
        for count in counts:
            going = [n for n, c in enumerate(curves) if not c or len(c) - np.argmin(c) <= _PATIENCE]
            if not going:
                break
            costs = [
                cost
                for fold, rows in enumerate(judged)
                for cost in row_costs(Adapted(self._backbone, self._prompt(fold, count)), rows)
            ]
            for number in going:
                curves[number].append(mean_cost(costs, choosers[number]))
        return [counts[np.argmin(curve)] for curve in curves]

    def _prompt(self, fold: int, count: int) -> torch.Tensor:
        return embedded(self._backbone, self._tokens[fold][count])


def _written(data: TaskData, held: Sequence[Encoded], most: int) -> dict[int, Tokens]:
    """For each number of examples that the other rows and the model's length allow."""
    marks, found = {row.example.fingerprint for row in held}, {}
    others = [row for row in data.rows["train"] if row.example.fingerprint not in marks]
    examples = [row.example for row in pick_examples(others, most, data.task.data_seed)]
    for count in (count for count in COUNTS if count <= len(examples)):
        tokens = write_out(data.encoder, None, examples[:count], examples[0]).tokens
        if len(tokens) > data.room:
            break
        found[count] = tokens
    return found
