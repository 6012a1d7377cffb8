"""Which rows are one piece of evidence: the repeats of a row, and the questions on one context."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from promptgraft.data.example import Example
from promptgraft.data.seen_rows import row_mark, text_mark

_LONGEST_TAG = 15  # In characters. A context such as "History" is no evidence to be shared.

Groups = Sequence[int] | None  # Each row's group, from 0. With None, every row stands alone.


class Origin(NamedTuple):
    row: int
    context: int  # The row again, if it has no context or a mere tag in its place.


def origin_of(example: Example) -> Origin:
    row = row_mark(example)
    return Origin(row, text_mark(example.context) if len(example.context) > _LONGEST_TAG else row)


def group_origins(origins: Sequence[Origin]) -> list[int]:
    """A context that has most of the rows is what the task is about, and groups none of them."""
    rows = Counter(origin.context for origin in origins)
    keys = [row if 2 * rows[context] > len(origins) else context for row, context in origins]
    numbers: dict[int, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def group_rows(examples: Iterable[Example]) -> list[int]:
    return group_origins([*map(origin_of, examples)])


def group_sums(values: np.ndarray, groups: Groups) -> np.ndarray:
    """[..., rows] to [..., groups]."""
    if groups is None:
        return values
    return np.apply_along_axis(lambda rows: np.bincount(groups, rows), -1, values)


def by_group(values: np.ndarray, groups: Groups) -> np.ndarray:
    """[..., rows] to [..., groups], with the same mean. Treated as independent rows, the groups
    give that mean's true variance. Groups of one size are simply their own means."""
    if groups is None or (count := max(groups) + 1) == len(groups):
        return values
    mean = values.mean(-1, keepdims=True)
    grouped: np.ndarray = mean + group_sums(values - mean, groups) * count / len(groups)
    return grouped
