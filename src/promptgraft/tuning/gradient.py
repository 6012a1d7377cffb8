"""One batch's gradient, taken in parts that fit the memory."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.data.encoding import Encoded
from promptgraft.tuning.losses import token_losses

# From some rows and their tokens' losses, a term to add to the sum of those losses.
Penalty = Callable[[Sequence[Encoded], torch.Tensor], torch.Tensor]


def accumulate_gradient(
    backbone: Backbone,
    prompt: torch.Tensor,
    batch: Sequence[Encoded],
    micro_batch_size: int | None,
    dropout: torch.Generator | None,
    penalty: Penalty | None = None,
) -> torch.Tensor:
    """Add the gradient of the batch's mean token loss to `prompt.grad`, and return that loss.

    The penalty is in the gradient, and not in the loss returned.
    """
    # Every micro-batch divides by the whole batch's tokens. Averaging their means instead would
    # give a short answer's tokens more weight than a long one's.
    tokens = sum(row.target_tokens for row in batch)
    rows = sorted(batch, key=lambda row: row.input_tokens(0))  # Like lengths need less padding.
    total = torch.zeros((), device=backbone.device)
    for part in _micro_batches(rows, len(prompt), micro_batch_size, backbone.training_tokens):
        pairs = [pair for row in part for pair in row.pairs]
        answers = [[pair.target] for pair in pairs]
        logits = backbone.answer_logits(
            [Query(prompt, pair.input) for pair in pairs], answers, dropout
        )
        losses = token_losses(logits, answers)
        loss = losses.sum() / tokens
        torch.autograd.backward(loss + penalty(part, losses) / tokens if penalty else loss)
        total += loss.detach()
    return total


def _micro_batches(
    rows: list[Encoded], prompt_length: int, size: int | None, budget: int | None
) -> list[list[Encoded]]:
    """Of `size` rows each, or else the fewest even parts of about `budget` tokens."""
    if size or not budget:
        size = size or len(rows)
        return [rows[first : first + size] for first in range(0, len(rows), size)]
    lengths = np.array([row.input_tokens(prompt_length) for row in rows])
    middles = lengths.cumsum() - lengths / 2
    parts = middles * math.ceil(lengths.sum() / budget) // lengths.sum()
    return [[rows[row] for row in np.flatnonzero(parts == part)] for part in np.unique(parts)]
