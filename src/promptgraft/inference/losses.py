"""How unlikely a model finds given answers."""

from collections.abc import Sequence
from functools import partial

import torch
from torch.nn.functional import cross_entropy

from promptgraft.backbones.fast.packing import upload
from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.inference.batching import in_batches
from promptgraft.inference.groups import in_group, jointly
from promptgraft.text.tokens import Tokens

Scoring = tuple[Query, tuple[Tokens, ...]]  # An input, and the answers to score after it.


def token_losses(logits: torch.Tensor, answers: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    """The negative log-likelihood of every answer token: [tokens]."""
    targets = [token for group in answers for answer in group for token in answer]
    return cross_entropy(logits, upload(targets, logits.device), reduction="none")


def answer_losses(backbone: Backbone, rows: Sequence[Sequence[Scoring]]) -> list[torch.Tensor]:
    """For each row, the losses of all its answers' tokens, in order and on the CPU."""
    distinct = [*dict.fromkeys(scoring for row in rows for scoring in row)]
    # In a shared pass, the NaN of a run that has diverged could leak through a mask.
    finite = in_group() and all(p.isfinite().all() for p in {query.prompt for query, _ in distinct})
    losses = jointly(("losses", id(backbone), finite), distinct, partial(_losses, backbone))
    found = dict(zip(distinct, losses, strict=True))
    return [torch.cat([found[scoring] for scoring in row]) for row in rows]


@torch.no_grad()
def _losses(backbone: Backbone, work: Sequence[Scoring]) -> list[torch.Tensor]:
    queries, answers = zip(*work, strict=True)
    counts = [sum(map(len, of_query)) for of_query in answers]

    def of_batch(places: list[int], batch: list[Query]) -> Sequence[torch.Tensor]:
        scored = [answers[place] for place in places]
        losses = token_losses(backbone.answer_logits(batch, scored), scored).cpu()
        return torch.split(losses, [counts[place] for place in places])

    # Twice the mean. Sizing every batch for the one longest answer would make them all tiny.
    logit_rows = min(max(counts), 2 * sum(counts) // len(counts))
    return in_batches(backbone, queries, max(map(len, answers)), logit_rows, of_batch)
