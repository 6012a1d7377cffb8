"""How unlikely a model finds given answers, and the batches that scoring runs in."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

import torch
from torch.nn.functional import cross_entropy

from promptgraft.backbones.fast.packing import upload
from promptgraft.backbones.hardware import device_is_full
from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.inference.cache import recalled
from promptgraft.inference.families import families
from promptgraft.progress import progress_bar
from promptgraft.text.tokens import Tokens

_Result = TypeVar("_Result")


class Request(NamedTuple):
    input: Tokens
    answers: tuple[Tokens, ...]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.answers))


def token_losses(logits: torch.Tensor, answers: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    """The negative log-likelihood of every answer token: [tokens]."""
    targets = [token for group in answers for answer in group for token in answer]
    return cross_entropy(logits, upload(targets, logits.device), reduction="none")


@torch.no_grad()
def request_losses(
    backbone: Backbone, prompt: torch.Tensor, place: int, rows: Sequence[Sequence[Request]]
) -> list[torch.Tensor]:
    """For each row, the losses of all its requests' answer tokens, in order and on the CPU."""
    distinct = [*dict.fromkeys(request for row in rows for request in row)]
    compute = partial(_losses_of, backbone, prompt, place)
    found = dict(zip(distinct, recalled(backbone, prompt, place, distinct, compute), strict=True))
    return [torch.cat([found[request] for request in row]) for row in rows]


def _losses_of(
    backbone: Backbone, prompt: torch.Tensor, place: int, distinct: Sequence[Request]
) -> list[torch.Tensor]:
    def of_batch(batch: list[int], queries: list[Query]) -> Sequence[torch.Tensor]:
        own = [distinct[index].answers for index in batch]
        losses = token_losses(backbone.answer_logits(queries, own), own).cpu()
        return torch.split(losses, [distinct[index].tokens for index in batch])

    # Twice the mean. Sizing every batch for the one longest answer would make them all tiny.
    counts = [request.tokens for request in distinct]
    logit_rows = min(max(counts), 2 * sum(counts) // len(counts))
    inputs, most = [r.input for r in distinct], max(len(r.answers) for r in distinct)
    return in_batches(backbone, prompt, place, inputs, most, logit_rows, of_batch)


def in_batches(
    backbone: Backbone,
    prompt: torch.Tensor,
    place: int,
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
                found = work(batch, [Query(prompt, inputs[index], place) for index in batch])
            except RuntimeError as error:
                if not ((most := len(batch) // 2) and device_is_full(error)):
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
