"""How unlikely a model finds given answers, and the batches that scoring runs in."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeVar

import torch
from torch.nn.functional import cross_entropy

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.data.encoding import Encoded, Tokens
from promptgraft.progress import progress_bar
from promptgraft.tuning.families import families

_Result = TypeVar("_Result")


def token_losses(logits: torch.Tensor, answers: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    """The negative log-likelihood of every answer token: [tokens]."""
    targets = torch.tensor([token for group in answers for answer in group for token in answer])
    return cross_entropy(logits, targets.to(logits.device, non_blocking=True), reduction="none")


def mean_loss(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> float:
    return sum(row_losses(backbone, prompt, rows)) / sum(row.target_tokens for row in rows)


def row_losses(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> list[float]:
    """Each row's loss, summed over its answer's tokens."""
    pairs = [pair for row in rows for pair in row.pairs]
    inputs, targets = [pair.input for pair in pairs], [[pair.target] for pair in pairs]
    losses = iter(answer_losses(backbone, prompt, inputs, targets))
    return [sum(next(losses)[0] for _ in row.pairs) for row in rows]


@torch.no_grad()
def answer_losses(
    backbone: Backbone,
    prompt: torch.Tensor,
    inputs: Sequence[Tokens],
    groups: Sequence[Sequence[Tokens]],
) -> list[list[float]]:
    """For each input, the summed loss of each answer in its group."""

    def of_batch(batch: list[int], queries: list[Query]) -> list[list[float]]:
        own = [groups[index] for index in batch]
        losses = token_losses(backbone.answer_logits(queries, own), own).cpu()
        per_answer = iter(losses.split([len(answer) for group in own for answer in group]))
        return [[float(next(per_answer).sum()) for _ in group] for group in own]

    # Twice the mean. Sizing every batch for the one longest answer would make them all tiny.
    counts = [sum(map(len, group)) for group in groups]
    logit_rows = min(max(counts), 2 * sum(counts) // len(counts))
    return in_batches(backbone, prompt, inputs, max(map(len, groups)), logit_rows, of_batch)


def in_batches(
    backbone: Backbone,
    prompt: torch.Tensor,
    inputs: Sequence[Tokens],
    answers: int,
    logit_rows: int,
    work: Callable[[list[int], list[Query]], Sequence[_Result]],
) -> list[_Result]:
    """Each input's result, from batches of like length. The longest run first, so that a lack of
    memory shows at once; the batches then shrink."""
    prompt = prompt.to(backbone.device)
    groups = _groups(backbone, len(prompt), inputs)
    order = [index for members, _ in groups for index in members]
    lengths = [tokens for members, tokens in groups for _ in members]
    ends = [0, *accumulate(len(members) for members, _ in groups)]
    results: dict[int, _Result] = {}
    most = len(inputs)
    with progress_bar("scoring", len(inputs)) as advance:
        while (done := len(results)) < len(order):
            stop = done + max(1, min(most, backbone.batch_rows(lengths[done], answers, logit_rows)))
            whole = ends[bisect_right(ends, stop) - 1]  # A group is cut only if it cannot fit.
            batch = order[done : whole if whole > done else stop]
            try:
                found = work(batch, [Query(prompt, inputs[index]) for index in batch])
            except torch.OutOfMemoryError:
                if not (most := len(batch) // 2):
                    raise
                continue
            results.update(zip(batch, found, strict=True))
            advance(len(batch))
    return [results[index] for index in range(len(inputs))]


def _groups(
    backbone: Backbone, prompt_length: int, inputs: Sequence[Tokens]
) -> list[tuple[list[int], int]]:
    """Inputs to keep together, with the most tokens that one adds to a batch. Longest first."""
    if backbone.shares_prefix and inputs:
        return [(family.members, family.longest) for family in families(inputs)]
    order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
    return [([index], prompt_length + len(inputs[index])) for index in order]
