"""The rival for labels: each row gets the label whose training rows' mean embedding is nearest."""

from collections.abc import Sequence

import torch

from promptgraft.backbones.embedder import Embedder
from promptgraft.data.example import Example
from promptgraft.data.groups import origin_of
from promptgraft.data.splits import sample
from promptgraft.evaluation.held_out import HeldOut, in_row_order
from promptgraft.evaluation.scored_answers import ScoredAnswer

MOST_ROWS = 600  # That it learns from.

_LONGEST_TEXT = 4000  # In characters. The model reads less than that.


def nearest_mean_answers(held_out: HeldOut, embed: Embedder) -> list[ScoredAnswer]:
    """A fold learns from the rows that a prompt's fold does. No answer counts as a label."""
    data, scored = held_out.data, held_out.examples
    known = sample([row.example for row in data.rows["train"]], MOST_ROWS, data.task.data_seed)
    every = [*dict.fromkeys([*known, *scored])]
    vectors = dict(zip(every, embed(_texts(every)), strict=True))
    by_fold = []
    for fold in held_out.folds:
        held = [scored[row] for row in fold]
        marks = {row.fingerprint for row in held}
        by_label: dict[str | None, list[torch.Tensor]] = {}
        for row in [row for row in known if row.fingerprint not in marks] or known:
            by_label.setdefault(next(iter(row.answers), None), []).append(vectors[row])
        means = torch.stack([torch.stack(rows).mean(0) for rows in by_label.values()])
        labels, means = [*by_label], torch.nn.functional.normalize(means)
        by_fold.append([_scored(row, labels[(means @ vectors[row]).argmax()]) for row in held])
    return in_row_order(held_out.folds, by_fold)


def _texts(rows: Sequence[Example]) -> list[str]:
    """Without any part that all the rows share, which would only blur the rest."""
    parts = zip(*((row.question, row.candidate, row.context) for row in rows), strict=True)
    varying = [part for part in parts if len(set(part)) > 1] or [("",) * len(rows)]
    return [" ".join(of_row)[:_LONGEST_TEXT] for of_row in zip(*varying, strict=True)]


def _scored(row: Example, label: str | None) -> ScoredAnswer:
    right = float(label in (row.answers or (None,)))
    return ScoredAnswer(
        row.id, row.question, label, row.answers, right, right, origin=origin_of(row)
    )
