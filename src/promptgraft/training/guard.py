"""Keep a transfer from forgetting, by weighing up the rows that its source gets right."""

from collections.abc import Sequence

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.cache import unremembered
from promptgraft.inference.predict import Answerer, answer
from promptgraft.progress import show_progress
from promptgraft.text.encoding import Encoded


def known_rows_loss(
    backbone: Backbone,
    source: Answerer,
    weight: float,
    rows: Sequence[Encoded],
    token_losses: torch.Tensor,
) -> torch.Tensor:
    """`weight` times the summed loss of the rows that the source gets right, as Eq. 2 judges.

    The source answers anew in each epoch. A cache would be refilled from other batches after a
    resume, and a near tie could then round the other way.
    """
    with show_progress(False), unremembered():
        found = answer(source, [row.example for row in rows], backbone)
    pairs = zip(rows, found, strict=True)
    known = [bool(one.em) for row, one in pairs for _ in range(row.target_tokens)]
    return weight * token_losses[known].sum()
