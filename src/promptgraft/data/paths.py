"""Names of columns, and paths such as `ctxs.0.text` that reach into their cells."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from promptgraft.data.printed import parse_printed
from promptgraft.data.records import Record, Unreadable, is_blank, plain

CONTROL = "from_name"  # Label Studio lists all of a form's results together, each under this name.
_INDEX = re.compile(r"-?[0-9]{1,9}")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Answer Key`, `answer_key` and `answerKey` are one name."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def split_path(name: str, keys: Container[str]) -> tuple[str, list[str]] | None:
    """The key of the column where a path starts, and its steps. A column's name may hold dots."""
    steps = [step for step in re.split(r"[.\[\]]", name) if step]
    if column_key(name) in keys and "*" not in steps:
        return column_key(name), []
    for cut in range(len(steps) - 1, 0, -1):
        if "*" not in steps[:cut] and (key := column_key(".".join(steps[:cut]))) in keys:
            return key, steps[cut:]
    return None


def follow(value: Any, steps: Sequence[str], sift: Callable[[Any], Any] = plain) -> Any:
    """What lies at the end of the steps, or None. `sift` sees each object on the way,
    and each list of the objects that lead somewhere.

    A name that meets a list is looked up in each item, so a path needs no `*` for a shell to eat.
    """
    value = plain(value)
    if not steps or isinstance(value, Unreadable):
        return value
    value, step = parse_printed(value), steps[0]
    if isinstance(value, Mapping):
        value = sift(value) or {}
        if isinstance(value, list):
            return follow(value, steps, sift)
        if value.get(CONTROL) == step and step not in value:
            return follow(value, steps[1:], sift)
        if step not in value:
            step = next((key for key in value if column_key(str(key)) == column_key(step)), step)
        return follow(value.get(step), steps[1:], sift)
    if not isinstance(value, list):
        return value if steps == ["*"] else None
    if _INDEX.fullmatch(step):
        within = -len(value) <= int(step) < len(value)
        return follow(value[int(step)], steps[1:], sift) if within else None
    found = [follow(item, steps[1:] if step == "*" else steps, sift) for item in value]
    if not (leading := [item for item, end in zip(value, found, strict=True) if end is not None]):
        return None
    kept = set(map(id, sift(leading)))
    return [end if id(item) in kept else None for item, end in zip(value, found, strict=True)]


class RecordTable:
    """Records, read column by column."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self.names = list(dict.fromkeys(chain.from_iterable(row.fields for row in records)))
        self._by_key = {column_key(name): name for name in reversed(self.names)}

    def is_filled(self, name: str) -> bool:
        return not all(is_blank(record.fields.get(name)) for record in self.records)

    def locate(self, path: str) -> tuple[str, list[str]]:
        """The column where a path starts, and its steps from there."""
        found = None if path in self.names else split_path(path, self._by_key)
        return (self._by_key[found[0]], found[1]) if found else (path, [])

    def named(self, key: str) -> str | None:
        return self._by_key.get(key)

    def cells(self, path: str, sift: Callable[[Any], Any] = plain) -> list[Any]:
        name, steps = self.locate(path)
        cells = [record.fields.get(name) for record in self.records]
        return [follow(cell, steps, sift) for cell in cells] if steps else cells
