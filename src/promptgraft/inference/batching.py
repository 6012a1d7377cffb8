"""Which inputs go through the model together."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

import torch

from promptgraft.backbones.hardware import device_is_full
from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.progress import progress_bar
from promptgraft.text.tokens import Tokens, common_length

_Result = TypeVar("_Result")


@dataclass
class Family:
    """Inputs that are mostly the same text, such as the questions about one context."""

    members: list[int]
    added: list[int]  # Each one's tokens that the one before does not have.
    longest: int  # Neither counts the tokens that all families begin with.


def families(inputs: Sequence[Tokens]) -> list[Family]:
    """The longest first."""
    order = sorted(range(len(inputs)), key=inputs.__getitem__)  # Like beginnings are neighbours.
    trunk = common_length(inputs[order[0]], inputs[order[-1]])
    found: list[Family] = []
    before: Tokens = ()
    for index in order:
        rest = inputs[index][trunk:]
        shared = common_length(before, rest)
        if not found or 2 * shared < len(rest):
            found.append(Family([index], [len(rest)], len(rest)))
        else:
            found[-1].members.append(index)
            found[-1].added.append(len(rest) - shared)
            found[-1].longest = max(found[-1].longest, len(rest))
        before = rest
    return sorted(found, key=lambda family: -family.longest)


def in_batches(
    backbone: Backbone,
    queries: Sequence[Query],
    answers: int,
    logit_rows: int,
    work: Callable[[list[int], list[Query]], Sequence[_Result]],
) -> list[_Result]:
    """Each query's result, from batches of like length. The longest run first, so that a lack of
    memory shows at once; the batches then shrink. `work` gets a batch's places and its queries."""
    on_device = {prompt: prompt.to(backbone.device) for prompt in {q.prompt for q in queries}}
    queries = [query._replace(prompt=on_device[query.prompt]) for query in queries]
    groups = _groups(backbone, queries)
    order = [index for members, _ in groups for index in members]
    lengths = [tokens for members, tokens in groups for _ in members]
    ends = [0, *accumulate(len(members) for members, _ in groups)]
    results: dict[int, _Result] = {}
    most = len(queries)
    with progress_bar("scoring", len(queries)) as advance:
        while (done := len(results)) < len(order):
            stop = done + max(1, min(most, backbone.batch_rows(lengths[done], answers, logit_rows)))
            whole = ends[bisect_right(ends, stop) - 1]  # A group is cut only if it cannot fit.
            batch = order[done : whole if whole > done else stop]
            try:
                found = work(batch, [queries[index] for index in batch])
            except RuntimeError as error:
                if not ((most := len(batch) // 2) and device_is_full(error)):
                    raise
                continue
            results.update(zip(batch, found, strict=True))
            advance(len(batch))
    return [results[index] for index in range(len(queries))]


def _groups(backbone: Backbone, queries: Sequence[Query]) -> list[tuple[list[int], int]]:
    """Queries to keep together, with the most tokens that one adds to a batch. Longest first."""
    if not backbone.shares_prefix:
        alone = [([index], len(q.prompt) + len(q.tokens)) for index, q in enumerate(queries)]
        return sorted(alone, key=lambda group: -group[1])
    by_prompt: dict[torch.Tensor, list[int]] = {}
    for index, query in enumerate(queries):
        by_prompt.setdefault(query.prompt, []).append(index)
    groups = [
        ([places[member] for member in family.members], family.longest)
        for places in by_prompt.values()
        for family in families([queries[place].tokens for place in places])
    ]
    return sorted(groups, key=lambda group: -group[1])
