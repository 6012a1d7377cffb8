"""The rival that trains nothing: the bare model, with solved rows written before the question."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.splits import deal_folds, sample
from promptgraft.errors import InputError
from promptgraft.evaluation.answer_loss import row_costs
from promptgraft.evaluation.held_out import HeldOut, held_out_answers
from promptgraft.inference.predict import Answerer
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.text.tokens import Tokens
from promptgraft.text.written import pick_examples, write_out
from promptgraft.training.adapters import embedded
from promptgraft.training.judges import mean_cost, views

COUNTS = (1, 2, 4, 8, 16)
JUDGED_ROWS = 32  # Each count costs a pass over them.
_PATIENCE = 2


class InContext:
    """It chooses how many examples to write, by the measure that a prompt's steps are chosen by.

    `folds` are the held-out rows. One is a validation split. Several share out the training rows,
    and each is then answered with examples, and a number of them, from the others.
    """

    def __init__(
        self, data: TaskData, backbone: Backbone, folds: Sequence[Sequence[Encoded]]
    ) -> None:
        self._backbone, self._data, self._folds = backbone, data, folds
        # For each fold and last for new rows: the written examples, by their number.
        self._tokens = [_written(data, held) for held in (*folds, ())]
        counts = [count for count in COUNTS if all(count in own for own in self._tokens)]
        if not counts:
            raise NoRoomError(
                f"No example of {data.task.name} fits the model beside the longest row, so there "
                "is no in_context baseline. Lower max_input_tokens to get one."
            )
        judged = [sample(f, -(-JUDGED_ROWS // len(folds)), data.task.data_seed) for f in folds]
        ends = [0, *accumulate(map(len, judged))]
        judges = views([range(*span) for span in pairwise(ends)])
        curves: list[list[float]] = [[] for _ in judges]
        for count in counts:
            going = [n for n, c in enumerate(curves) if not c or len(c) - np.argmin(c) <= _PATIENCE]
            if not going:
                break
            costs = [
                cost
                for fold, rows in enumerate(judged)
                for cost in row_costs(backbone, self._prompt(fold, count), rows)
            ]
            for number in going:  # A lone split has no other rows, and judges for itself.
                curves[number].append(mean_cost(costs, judges[number] or judges[-1]))
        *self._counts, self.count = (counts[np.argmin(own)] for own in curves)

    @classmethod
    def of(cls, data: TaskData, backbone: Backbone, folds: int) -> "InContext":
        """On the rows that would judge a prompt."""
        if not data.cross_validated:
            return cls(data, backbone, [data.rows["valid"]])
        dealt = deal_folds(data.task.splits["train"], folds, data.task.data_seed)
        return cls(data, backbone, [[data.rows["train"][row] for row in fold] for fold in dealt])

    def held_out(self) -> list[HeldOut]:
        parts = enumerate(zip(self._counts, self._folds, strict=True))
        return [HeldOut(self._prompt(fold, count), rows) for fold, (count, rows) in parts]

    def answerer(self, decoding: DecodeSettings) -> Answerer:
        """For new rows, with examples from all the training rows."""
        data = self._data
        own = data.answerer(self._prompt(-1, self.count), decoding)
        if not data.task.abstain:
            return own
        _, threshold = held_out_answers(data, decoding, self._backbone, self.held_out())
        return replace(own, abstain_below=threshold)

    def _prompt(self, fold: int, count: int) -> torch.Tensor:
        return embedded(self._backbone, self._tokens[fold][count])


def _written(data: TaskData, held: Sequence[Encoded]) -> dict[int, Tokens]:
    """For each number of examples that the other rows and the model's length allow."""
    marks, room, found = {row.example.fingerprint for row in held}, data.room, {}
    others = [row for row in data.rows["train"] if row.example.fingerprint not in marks]
    examples = [row.example for row in pick_examples(others, COUNTS[-1], data.task.data_seed)]
    for count in (count for count in COUNTS if count <= len(examples)):
        tokens = write_out(data.encoder, None, examples[:count], examples[0]).tokens
        if len(tokens) > room:
            break
        found[count] = tokens
    return found


class NoRoomError(InputError):
    """Not even one example can be written."""
