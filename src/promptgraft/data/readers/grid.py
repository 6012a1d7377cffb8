"""What CSV files and worksheets share: a header somewhere near the top, then rows."""

from collections.abc import Iterable, Sequence

from promptgraft.data.columns import header_strength, missing_column
from promptgraft.data.options import ReadOptions
from promptgraft.data.records import BLANK_ROW, Record, Unreadable, is_blank
from promptgraft.errors import InputError

HEADER_SEARCH_ROWS = 50

GridRow = tuple[str, Sequence[object]]  # Where the row is, and its cells.


def find_header(rows: Sequence[GridRow], options: ReadOptions) -> tuple[int, int]:
    """The strength and the index of the top row that looks most like a header.

    A title can be the word "Questions", so the first row that names a question will not do.
    """
    best = (0, 0)
    for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
        names = [cell for cell in cells if isinstance(cell, str)]
        if index and "question" not in options.columns:  # Below the top, a bare "q" may be data.
            names = [name for name in names if name.strip() != "q"]
        strength = header_strength(names, options)
        if strength > best[0]:
            best = (strength, index)
        if strength > 1:
            break
    return best


def grid_records(rows: Iterable[GridRow], options: ReadOptions) -> list[Record]:
    every = list(rows)
    places = [place for place, (_, cells) in enumerate(every) if not all(map(is_blank, cells))]
    filled = [every[place] for place in places]
    if not filled:
        return []
    strength, start = find_header(filled, options)
    if not strength:
        where, cells = max(filled[:5], key=lambda row: sum(not is_blank(cell) for cell in row[1]))
        raise missing_column(where, "question", _names(cells), options)

    header = _names(filled[start][1])
    width = max(index for index, name in enumerate(header) if name) + 1
    records = []
    for where, cells in every[places[start] + 1 : places[-1] + 1]:
        if all(map(is_blank, cells)):
            if max(len(cells), 1) >= width:  # An empty line is a row only of a lone column.
                records.append(Record(where, BLANK_ROW))
            continue
        if _names(cells) == header:
            continue  # Files that were joined end to end repeat their header.
        if len(cells) < width or not all(map(is_blank, cells[len(header) :])):
            raise InputError(
                f"{where}: {len(cells)} cells under a header of {width}. Add the missing cells, "
                "put quotes around text that holds the separator, or delete the line."
            )
        fields: dict[str, object] = {}
        for index, (name, cell) in enumerate(zip(header, cells, strict=False)):
            repeated = name in fields and fields[name] != cell
            fields[name or f"(unnamed column {index + 1})"] = (
                Unreadable(f"two columns are named {name!r}. Rename one") if repeated else cell
            )
        records.append(Record(where, fields))
    return records


def _names(cells: Sequence[object]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]
