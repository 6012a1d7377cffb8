"""How unlikely a model finds the right answers: what training lowers, and what judges a step."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch

from promptgraft.backbones.protocol import Query
from promptgraft.inference.losses import answer_losses
from promptgraft.inference.predictor import Adapted
from promptgraft.inference.ranking import comparing_loss
from promptgraft.text.encoding import Encoded, Ranking
from promptgraft.text.tokens import Tokens

_MOST_COMPARED = 8  # Each option is a further answer to compute.


class Target(NamedTuple):
    """An input, and the answers whose losses are needed after it."""

    input: Tokens
    answers: tuple[Tokens, ...]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.answers))


def targets_of(row: Encoded, compare: bool) -> list[Target]:
    if ranking := _compared(row, compare):
        return [Target(tokens, ranking.answers) for tokens in ranking.inputs]
    return [Target(pair.input, (pair.target,)) for pair in row.pairs]


def split_losses(
    row: Encoded, compare: bool, losses: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """From the token losses of its targets: those that are taught, and the comparing loss. That
    counts once for each taught token, so that in a mean over tokens the two weigh the same."""
    if not (ranking := _compared(row, compare)):
        return losses, losses.new_zeros(())
    starts = [0, *accumulate(map(len, ranking.answers))]
    taught = [
        of_input[starts[ranking.answers.index(pair.target)] :][: len(pair.target)]
        for of_input, pair in zip(losses.view(len(ranking.inputs), -1), row.pairs, strict=False)
    ]
    compared = comparing_loss(ranking, losses, row.example.answers)
    return torch.cat(taught), row.target_tokens * compared


def row_losses(adapted: Adapted, rows: Sequence[Encoded], compare: bool) -> list[float]:
    """Each row's loss, summed over its answer's tokens."""
    return [float(taught.sum() + compared) for taught, compared in _losses(adapted, rows, compare)]


def row_costs(adapted: Adapted, rows: Sequence[Encoded], compare: bool = True) -> list[float]:
    """Every row counts the same, however long its answer: it is the loss that compares its
    options, or else its mean loss for a token."""
    return [
        float(compared if _compared(row, compare) else taught.sum()) / row.target_tokens
        for row, (taught, compared) in zip(rows, _losses(adapted, rows, compare), strict=True)
    ]


def bounded_costs(adapted: Adapted, rows: Sequence[Encoded]) -> list[float]:
    """The measure that few rows are judged by, from 0 to 1. A plain loss rises with a few ever
    surer mistakes, even while more and more answers are right."""
    # Labels are the same in every row, so the right one's own chance says enough.
    costs = row_costs(adapted, rows, compare=any(row.example.choices for row in rows))
    return [-math.expm1(-cost) if math.isfinite(cost) else math.inf for cost in costs]


def _losses(
    adapted: Adapted, rows: Sequence[Encoded], compare: bool
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    work = [
        [
            (Query(adapted.prompt, one.input, row.place), one.answers)
            for one in targets_of(row, compare)
        ]
        for row in rows
    ]
    found = answer_losses(adapted.model, work)
    return [split_losses(row, compare, losses) for row, losses in zip(rows, found, strict=True)]


def _compared(row: Encoded, compare: bool) -> Ranking | None:
    ranking = row.ranking
    if not compare or not ranking or len(ranking.options) > _MOST_COMPARED:
        return None
    return None if set(ranking.options).isdisjoint(row.example.answers) else ranking
