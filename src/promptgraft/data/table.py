"""Records column by column, with paths followed and printed lists and objects read back."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from promptgraft.data.paths import column_key, follow, split_path
from promptgraft.data.printed import is_surely_printed, may_be_printed, parse_printed
from promptgraft.data.records import Record, Unreadable, is_blank, plain


class RecordTable:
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


def read_printed(cells: list[Any], is_quoted: Callable[[int], bool]) -> list[int]:
    """Put lists and objects in place of the cells that spell them. Return the doubtful rows.

    Among plain texts, `[1]` and `['x']` are more likely texts too, and so is a cell that
    `is_quoted` finds elsewhere in its row.
    """
    rows = [row for row, cell in enumerate(cells) if may_be_printed(cell) and not is_quoted(row)]
    if not rows:
        return []
    parsed = {row: parse_printed(cells[row]) for row in rows}
    structures = sum(not isinstance(value, str) for value in parsed.values())
    mostly = 2 * structures > sum(not is_blank(cell) for cell in cells)
    doubtful = []
    for row, value in parsed.items():
        cell = cells[row].strip()
        if isinstance(value, str):
            if is_surely_printed(cell) or (mostly and cell.lstrip("[{ ").startswith(("'", '"'))):
                cells[row] = Unreadable(
                    f"{cell[:60]} begins as a list or an object, and is not a whole one. Write it "
                    'as JSON, as in ["one", "two"]'
                )
        elif mostly or _holds_object(value):
            cells[row] = value
        elif "'" in cell or '"' in cell:
            cells[row] = value if is_surely_printed(cell) or len(value) > 1 else cell
            doubtful.append(row)
    return doubtful


def _holds_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, Mapping) and item for item in items)
