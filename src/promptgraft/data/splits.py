"""Which rows train, which validate and which test. All of it follows the data seed."""

import hashlib
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from promptgraft.data.example import Example, Task
from promptgraft.data.seen_rows import row_mark
from promptgraft.data.words import plain_form
from promptgraft.errors import InputError

SPLITS = ("train", "valid", "test")
VALID_FROM = 0.9  # The share of train after which its validation rows begin.

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Splits = dict[str, tuple[Example, ...]]
_ROWS_OF_A_CONTEXT = 4
_Row = TypeVar("_Row")


def splits_named_in(name: str) -> set[str]:
    """Whole words only: `latest.csv` is no test split."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return {_SPLIT_WORDS[word.lower()] for word in words if word.lower() in _SPLIT_WORDS}


def apply_split_rule(given: Splits, data_seed: int) -> Splits:
    """A single held-out split is the test set, and a tenth of train then validates."""
    held_out = [name for name in ("valid", "test") if name in given]
    if len(held_out) == 2:
        return {name: given[name] for name in SPLITS if name in given}
    test = given[held_out[0]]
    if "train" not in given:
        return {"test": test}
    return with_validation_rows(given["train"], data_seed) | {"test": test}


def with_validation_rows(examples: Sequence[Example], data_seed: int) -> Splits:
    return set_apart(examples, len(examples) - int(VALID_FROM * len(examples)), data_seed)


def set_apart(examples: Sequence[Example], quota: int, data_seed: int) -> Splits:
    """About `quota` rows as "valid", and the others as "train"."""
    return _drawn_apart(examples, {"valid": quota}, data_seed)[0]


def with_last_rows_validating(rows: Sequence[_Row]) -> dict[str, tuple[_Row, ...]]:
    cut = int(VALID_FROM * len(rows))
    return {"train": tuple(rows[:cut]), "valid": tuple(rows[cut:])}


def split_as_in_paper(task: Task) -> Task:
    """The last tenth of a train file validates, in place of the rows that were drawn from it."""
    if not task.valid_is_drawn:
        return task
    rows = in_file_order(task, task.splits["train"] + task.splits["valid"])
    return replace(task, splits={**task.splits, **with_last_rows_validating(rows)})


def in_file_order(task: Task, rows: tuple[Example, ...]) -> tuple[Example, ...]:
    """For training and validation rows together."""
    return tuple(sorted(rows, key=lambda row: row.place)) if task.valid_is_drawn else rows


def split_lone_file(examples: Sequence[Example], data_seed: int) -> tuple[Splits, list[str]]:
    """About 80/10/10. Also returns any warning."""
    quota = max(1, round(len(examples) / 10))
    splits, warnings = _drawn_apart(examples, {"test": quota, "valid": quota}, data_seed)
    return {name: splits[name] for name in SPLITS}, warnings


def _drawn_apart(
    examples: Sequence[Example], quotas: Mapping[str, int], data_seed: int
) -> tuple[Splits, list[str]]:
    """A context's questions stay on one side. Their text picks the side, never their place."""
    groups = _group(examples, lambda example: example.context or example.question)
    warnings = []
    # A lone file has no other test rows, so it holds out whole contexts, however large.
    none_fits = len(quotas) == 1 and min(map(len, groups.values()), default=0) > 2 * quotas["valid"]
    if len(groups) < len(SPLITS) or none_fits:
        contexts, groups = len(groups), _group(examples, lambda example: example.question)
        if len(groups) >= len(SPLITS):
            warnings.append(
                f"With only {contexts} different context(s), the rows are split by question, "
                "so the splits share their contexts."
            )
        else:
            groups = _group_repeats(examples)

    def place(key: str) -> tuple[int, bytes]:
        # A group that would swamp a held-out split goes to the back, and so to training.
        oversize = len(groups[key]) if len(groups[key]) > 2 * quotas["valid"] else 0
        return oversize, hashlib.sha256(f"{data_seed}:{key}".encode()).digest()

    waiting = sorted(groups, key=place, reverse=True)
    rows: dict[str, list[int]] = {name: [] for name in ("train", *quotas)}
    for number, (name, quota) in enumerate(quotas.items()):
        while len(rows[name]) < quota and len(waiting) > len(quotas) - number:
            rows[name] += groups[waiting.pop()]
    rows["train"] = [row for key in waiting for row in groups[key]]
    return {name: tuple(examples[row] for row in sorted(rows[name])) for name in rows}, warnings


def _group(examples: Sequence[Example], key: Callable[[Example], str]) -> dict[str, list[int]]:
    """Each group is named by the first of its spellings in the alphabet."""
    groups: dict[str, list[int]] = {}
    for row, example in enumerate(examples):
        groups.setdefault(plain_form(key(example)), []).append(row)
    return {
        min(" ".join(text.casefold().split()) for text in {key(examples[r]) for r in rows}): rows
        for rows in groups.values()
    }


def _group_repeats(examples: Sequence[Example]) -> dict[str, list[int]]:
    return _group(examples, lambda example: str(row_mark(example)))


def deal_folds(examples: Sequence[Example], count: int, data_seed: int) -> list[list[int]]:
    """The rows of each fold, with a context's questions together and like answers spread out.
    There are fewer folds only where there are fewer different rows."""
    groups = _group(examples, lambda example: example.context or example.question)
    # A context that would fill more than a fold leaves too little to learn from, or to judge on.
    if len(groups) < count or max(map(len, groups.values())) > math.ceil(len(examples) / count):
        groups = _group_repeats(examples)
    dealt = in_random_order([*groups.values()], f"folds {data_seed}")
    folds: list[list[int]] = [[] for _ in range(min(count, len(groups)))]
    for group in sorted(dealt, key=lambda rows: (-len(rows), examples[rows[0]].answers[:1])):
        min(folds, key=len).extend(group)
    return [sorted(fold) for fold in folds]


def in_random_order(rows: Sequence[_Row], seed: int | str) -> list[_Row]:
    # Of Python's random functions only random() is promised to stay the same between versions.
    draw = random.Random(str(seed)).random
    return sorted(rows, key=lambda _: draw())


def sample(examples: Sequence[_Row], limit: int | None, data_seed: int | str) -> tuple[_Row, ...]:
    """A random `limit` rows in their own order. A smaller sample lies inside a larger one."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more, or leave it out for every row.")
    order = in_random_order(range(len(examples)), data_seed)
    return tuple(examples[row] for row in sorted(order[:limit]))


def sample_contexts(examples: Sequence[Example], limit: int, seed: int | str) -> list[int]:
    """The places of `limit` rows, drawn a few of one context at a time: those are cheap to read
    together, and many would say little of the other contexts."""
    groups = _group(examples, lambda example: example.context or example.question)
    drawn = [
        (place // _ROWS_OF_A_CONTEXT, row)
        for group in in_random_order([*groups.values()], seed)
        for place, row in enumerate(in_random_order(group, f"{seed} {group[0]}"))
    ]
    return [row for _, row in sorted(drawn, key=lambda one: one[0])[:limit]]


def limit_task(task: Task, limits: Mapping[str, int | None]) -> Task:
    splits = {
        name: sample(rows, limits[name], task.data_seed) for name, rows in task.splits.items()
    }
    return replace(task, splits=splits)


def split_rows(task: Task, split: str) -> tuple[str, tuple[Example, ...]]:
    """The split's usual name and its rows."""
    name = _SPLIT_WORDS.get(split.lower(), split)
    if split.lower() in ("dev", "val") and task.dev_is_test:
        name = "test"  # The user means the file of that name, not the end of train.
    if not task.splits.get(name):
        present = ", ".join(name for name, rows in task.splits.items() if rows)
        raise InputError(f"{task.name} has no {split!r} rows. Choose from: {present}.")
    return name, task.splits[name]


def without_test_rows(task: Task) -> Task:
    """A lone file's test share goes to training."""
    if not task.unsplit:
        raise InputError(
            f"--all-rows gives up the test share of a lone file, and {task.name} has test rows of "
            "its own. Leave the flag out."
        )
    held = set(task.splits["valid"])
    train = tuple(row for row in task.unsplit if row not in held)
    return replace(task, splits={**task.splits, "train": train, "test": ()})


def require_training_rows(task: Task) -> None:
    if "train" not in task.splits:
        raise InputError(
            f"{task.name} has no training split. Add a file with 'train' in its name, "
            "or name a single file, which is then split for you."
        )
    if not (task.splits["train"] and task.splits["valid"]):
        raise InputError(
            f"{task.name} has too few different rows to train and validate on. Add more."
        )
