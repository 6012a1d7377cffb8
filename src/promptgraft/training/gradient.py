"""One batch's gradient, taken in parts that fit the memory."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, pairwise, repeat
from typing import NamedTuple

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.evaluation.answer_loss import split_losses, targets_of
from promptgraft.inference.batching import families
from promptgraft.inference.losses import token_losses
from promptgraft.text.encoding import Encoded
from promptgraft.text.tokens import common_length

# From some rows and their tokens' losses, a term to add to the sum of those losses.
Penalty = Callable[[Sequence[Encoded], torch.Tensor], torch.Tensor]


class Lesson(NamedTuple):
    """One prompt's rows of one task, in one step."""

    prompt: torch.Tensor
    rows: Sequence[Encoded]
    compare: bool = False
    penalty: Penalty | None = None
    weight: float = 1.0
    dropout: int | None = None  # Its seed.


def accumulate_gradients(
    backbone: Backbone, lessons: Sequence[Lesson], micro_batch_size: int | None
) -> torch.Tensor:
    """Add the gradient of each lesson's weighted mean token loss to its prompt's, and return
    those losses. A penalty is in the gradient, and not in the loss returned."""
    totals = torch.zeros(len(lessons), device=backbone.device)
    for parts in _passes(backbone, lessons, micro_batch_size):
        requests = [[targets_of(row, lessons[i].compare) for row in rows] for i, rows in parts]
        queries = [
            Query(lessons[index].prompt, one.input, rows[0].place, lessons[index].dropout)
            for (index, rows), of_part in zip(parts, requests, strict=True)
            for one in chain(*of_part)
        ]
        answers = [one.answers for of_part in requests for one in chain(*of_part)]
        losses = token_losses(backbone.answer_logits(queries, answers), answers)
        sizes = [[sum(one.tokens for one in of_row) for of_row in of_part] for of_part in requests]
        terms = []
        for (index, rows), part_losses, size in zip(
            parts, losses.split([*map(sum, sizes)]), sizes, strict=True
        ):
            loss, term = _part_loss(lessons[index], rows, part_losses, size)
            totals[index] += loss.detach()
            terms.append(term)
        torch.autograd.backward(terms)
    return totals


def _part_loss(
    lesson: Lesson, rows: Sequence[Encoded], losses: torch.Tensor, sizes: list[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Without the penalty, and with it."""
    # Every micro-batch divides by the whole batch's tokens. Averaging their means instead would
    # give a short answer's tokens more weight than a long one's.
    tokens = sum(row.target_tokens for row in lesson.rows) / lesson.weight
    loss = losses.sum() / tokens
    if lesson.compare:
        taught, compared = zip(
            *map(split_losses, rows, repeat(True), losses.split(sizes)), strict=True
        )
        losses = torch.cat(taught)
        loss = (losses.sum() + torch.stack(compared).sum()) / tokens
    return loss, loss + lesson.penalty(rows, losses) / tokens if lesson.penalty else loss


def _passes(
    backbone: Backbone, lessons: Sequence[Lesson], size: int | None
) -> list[list[tuple[int, list[Encoded]]]]:
    """Each lesson's micro-batches. Those of different lessons share a pass while it has room."""
    passes: list[list[tuple[int, list[Encoded]]]] = []
    budget, room = size or backbone.training_tokens or math.inf, 0.0
    for index, lesson in enumerate(lessons):
        length = len(lesson.prompt)
        for number, rows in enumerate(_micro_batches(backbone, lesson.rows, length, size)):
            each, once = (0, length) if backbone.shares_prefix else (length, 0)
            cost = len(rows) if size else once + sum(row.input_tokens(each) for row in rows)
            if number or cost > room:
                passes.append([])
                room = budget
            passes[-1].append((index, rows))
            room -= cost
    return passes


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
        rows, size = [row for group, _ in groups for row in group], size or len(batch)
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
