"""What training lowers: the loss of a row's answer, and maybe one that compares its options."""

from collections.abc import Sequence
from itertools import accumulate

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.losses import Request, request_losses
from promptgraft.inference.ranking import comparing_loss
from promptgraft.text.encoding import Contest, Encoded

_MOST_COMPARED = 8  # Each option is a further answer to compute.


def requests_of(row: Encoded, compare: bool) -> list[Request]:
    if contest := _compared(row, compare):
        return [Request(tokens, contest.answers) for tokens in contest.inputs]
    return [Request(pair.input, (pair.target,)) for pair in row.pairs]


def split_losses(
    row: Encoded, compare: bool, losses: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """From the token losses of its requests: those of its targets, and the comparing loss. That
    counts once for each target token, so that in a mean over tokens the two weigh the same."""
    if not (contest := _compared(row, compare)):
        return losses, losses.new_zeros(())
    starts = [0, *accumulate(map(len, contest.answers))]
    taught = [
        own[starts[contest.answers.index(pair.target)] :][: len(pair.target)]
        for own, pair in zip(losses.view(len(contest.inputs), -1), row.pairs, strict=False)
    ]
    return torch.cat(taught), row.target_tokens * comparing_loss(
        contest, losses, row.example.answers
    )


def row_losses(
    backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded], compare: bool = False
) -> list[float]:
    """Each row's loss, summed over its answer's tokens."""
    found = request_losses(backbone, prompt, rows[0].place, [requests_of(r, compare) for r in rows])
    parts = (split_losses(row, compare, losses) for row, losses in zip(rows, found, strict=True))
    return [float(taught.sum() + compared) for taught, compared in parts]


def row_costs(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> list[float]:
    """The smooth measure that few rows are judged by. Every row counts the same, however long its
    answer: it is the loss that compares its options, or else its mean loss for a token."""
    found = request_losses(backbone, prompt, rows[0].place, [requests_of(r, True) for r in rows])
    costs = []
    for row, losses in zip(rows, found, strict=True):
        taught, compared = split_losses(row, True, losses)
        costs.append(float(compared if _compared(row, True) else taught.sum()) / row.target_tokens)
    return costs


def mean_loss(
    backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded], compare: bool = False
) -> float:
    return sum(row_losses(backbone, prompt, rows, compare)) / sum(r.target_tokens for r in rows)


def _compared(row: Encoded, compare: bool) -> Contest | None:
    contest = row.contest
    if not compare or not contest or len(contest.options) > _MOST_COMPARED:
        return None
    return None if set(contest.options).isdisjoint(row.example.answers) else contest
