"""One batch's gradient, taken in parts that fit the memory."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, repeat

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.data.encoding import Encoded
from promptgraft.data.tokens import common_length
from promptgraft.tuning.families import families
from promptgraft.tuning.losses import token_losses
from promptgraft.tuning.objective import requests_of, split_losses

# From some rows and their tokens' losses, a term to add to the sum of those losses.
Penalty = Callable[[Sequence[Encoded], torch.Tensor], torch.Tensor]


def accumulate_gradient(
    backbone: Backbone,
    prompt: torch.Tensor,
    batch: Sequence[Encoded],
    micro_batch_size: int | None,
    dropout: torch.Generator | None,
    penalty: Penalty | None = None,
    compare: bool = False,
) -> torch.Tensor:
    """Add the gradient of the batch's mean token loss to `prompt.grad`, and return that loss.

    The penalty is in the gradient, and not in the loss returned.
    """
    # Every micro-batch divides by the whole batch's tokens. Averaging their means instead would
    # give a short answer's tokens more weight than a long one's.
    tokens = sum(row.target_tokens for row in batch)
    total = torch.zeros((), device=backbone.device)
    for part in _micro_batches(backbone, batch, len(prompt), micro_batch_size):
        requests = [requests_of(row, compare) for row in part]
        queries = [Query(prompt, one.input, part[0].place) for own in requests for one in own]
        answers = [one.answers for own in requests for one in own]
        losses = token_losses(backbone.answer_logits(queries, answers, dropout), answers)
        loss = losses.sum() / tokens
        if compare:
            of_rows = losses.split([sum(one.tokens for one in own) for own in requests])
            taught, compared = zip(*map(split_losses, part, repeat(True), of_rows), strict=True)
            losses = torch.cat(taught)
            loss = (losses.sum() + torch.stack(compared).sum()) / tokens
        torch.autograd.backward(loss + penalty(part, losses) / tokens if penalty else loss)
        total += loss.detach()
    return total


def _micro_batches(
    backbone: Backbone, batch: Sequence[Encoded], prompt_length: int, size: int | None
) -> list[list[Encoded]]:
    """Of `size` rows each, or else the fewest even parts that are near the backbone's budget."""
    budget = backbone.training_tokens
    if backbone.shares_prefix:
        groups = _sharing(batch, budget or math.inf)
    else:  # Like lengths need less padding.
        rows = sorted(batch, key=lambda row: row.input_tokens(0))
        groups = [([row], row.input_tokens(prompt_length)) for row in rows]
    if size or not budget:
        rows, size = [row for own, _ in groups for row in own], size or len(batch)
        return [rows[first : first + size] for first in range(0, len(rows), size)]
    lengths = np.array([tokens for _, tokens in groups])
    middles = lengths.cumsum() - lengths / 2
    parts = middles * math.ceil(lengths.sum() / budget) // lengths.sum()
    return [
        [row for group in np.flatnonzero(parts == part) for row in groups[group][0]]
        for part in np.unique(parts)
    ]


def _sharing(batch: Sequence[Encoded], budget: float) -> list[tuple[list[Encoded], int]]:
    """Rows to keep together, with the tokens that they add to the prompt and the shared text."""
    groups = []
    for family in families([row.pairs[0].input for row in batch]):
        rows = [batch[index] for index in family.members]
        added = [
            first + row.target_tokens + _further_tokens(row)
            for row, first in zip(rows, family.added, strict=True)
        ]
        if sum(added) <= budget:
            groups.append((rows, sum(added)))
        else:
            groups += [([row], tokens) for row, tokens in zip(rows, added, strict=True)]
    return groups


def _further_tokens(row: Encoded) -> int:
    """What the inputs of a row's other options add to its first."""
    inputs = [pair.input for pair in row.pairs]
    return sum(len(b) - common_length(a, b) for a, b in pairwise(inputs))
