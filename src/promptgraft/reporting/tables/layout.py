"""Which of a table's columns the page shows, in what order, on a screen and on paper."""

import re

from promptgraft.reporting.tables.table import Cell, Table

LONG_TEXT = 16  # Characters. A longer text may break anywhere, so it needs no more room than this.

# In digits of a wide font, at the size and within the margins that report.css sets for A4.
_PAPER = 100.0
_PADDING = 1.3
_BOLD, _SMALL = 1.12, 0.85


def screen_order(table: Table) -> list[int]:
    """The answer stands beside the names, where a phone shows it without a swipe."""
    header, rest = [cell.text for cell in table.header], range(table.names, len(table.header))
    answer = [header.index(name) for name in table.answer if name in header]
    return [*range(table.names), *answer, *(column for column in rest if column not in answer)]


def name_widths(table: Table) -> list[float]:
    """In em. A name that stays put while the table scrolls must know the widths before it."""
    columns = ([row[n] for row in (table.header, *table.rows)] for n in range(table.names))
    return [round(1 + 0.7 * max(len(cell.text) for cell in column), 1) for column in columns]


def paper_parts(table: Table) -> list[list[int]]:
    """Paper does not scroll, so a wide table goes on in further parts, each with the names."""
    order = screen_order(table)
    names, rest = order[: table.names], order[table.names :]
    widths = {column: _width(table, column) for column in order}

    units: list[list[int]] = []  # An interval stays with the figure before it.
    for column in rest:
        if not (units and any(isinstance(row[column].value, tuple) for row in table.rows)):
            units.append([])
        units[-1].append(column)

    def packed(room: float) -> list[list[int]]:
        parts: list[list[int]] = [[*names]]
        for unit in units:
            if parts[-1] != names and sum(widths[c] for c in parts[-1] + unit) > room:
                parts.append([*names])
            parts[-1] += unit
        return parts

    # The least room that takes no more parts, so that the last one is not a lone column.
    fewest = len(packed(_PAPER))
    return next(p for room in range(int(_PAPER) + 1) if len(p := packed(room)) == fewest)


def _width(table: Table, column: int) -> float:
    def longest_word(text: str) -> int:
        return max(map(len, re.split(r"\s|(?<=-)(?=\D)", text)))

    def of(cell: Cell, is_heading: bool = False) -> float:
        wraps = is_heading and (not cell.is_task or len(cell.text) <= LONG_TEXT)
        own = longest_word(cell.text) if wraps else len(cell.text)
        if isinstance(cell.value, str):
            own = min(own, LONG_TEXT)
        bold = is_heading or cell.strong or cell.is_task
        notes = (_SMALL * min(len(note), LONG_TEXT) for note in cell.notes)
        return max([(own + bool(cell.marks)) * (_BOLD if bold else 1), *notes])

    heading = of(table.header[column], is_heading=True)
    return _PADDING + max(heading, *(of(row[column]) for row in table.rows))
