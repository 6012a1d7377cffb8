"""What CSV files and worksheets share: a header somewhere near the top, then rows."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean

from promptgraft.data.fields.columns import header_strength, match_columns, missing_column
from promptgraft.data.fields.parsing import SAMPLE_ROWS, column_samples, working_flags
from promptgraft.data.options import ReadOptions
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import BLANK_ROW, ColumnsNotFoundError, Record, Unreadable, is_blank
from promptgraft.errors import InputError

HEADER_SEARCH_ROWS = 50
_SENTENCE_WORDS = 5
_NUMBER = re.compile(r"-?\d[\d.,]*")

GridRow = tuple[str, Sequence[object]]  # Where the row is, and its cells.


def find_header(rows: Sequence[GridRow], options: ReadOptions) -> tuple[int, int]:
    """The strength and the index of the top row that looks most like a header.

    A title can be the word "Questions", so the first row that names a question will not do.
    """
    best = (0, 0)
    for index, (_, cells) in enumerate(() if options.no_header else rows[:HEADER_SEARCH_ROWS]):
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
    if not places:
        return []
    top = [every[place] for place in places[:SAMPLE_ROWS]]
    del every[places[-1] + 1 :]
    if options.no_header:
        return _numbered_records(every[places[0] :])
    strength, start = find_header(top, options)
    if strength == 1 and start and _is_data(_names(top[start][1]), _below(top, 0), options):
        strength = 0  # A sheet's label may be the word "question".
    if not strength:
        start = max(range(len(top[:5])), key=lambda row: sum(map(bool, _names(top[row][1]))))
    where, header = top[start][0], _names(top[start][1])
    if _is_data(header, _below(top, start), options):
        raise _no_header([every[place] for place in places], options)
    if strength:
        return _records(every[places[start] + 1 :], header)
    missing = missing_column(where, "question", header, options)
    if start == len(top) - 1:
        raise missing
    try:  # Its question may lie inside a cell, as a chat's does.
        return _records(every[places[start] + 1 :], header)
    except InputError:
        raise missing from None


def _below(rows: Sequence[GridRow], index: int) -> list[list[str]]:
    return [_names(cells) for _, cells in rows[index + 1 :]]


def _is_data(row: list[str], below: list[list[str]], options: ReadOptions) -> bool:
    """Whether the row that would serve as the header is like the rows below it."""
    roles = match_columns(row, options)
    known = {name for names in roles.values() for name in names if not name.isdigit()}

    def column(name: str) -> list[str]:
        place = row.index(name)
        return [cells[place] for cells in below if place < len(cells) and cells[place]]

    def sentences(name: str) -> bool:
        return fmean(map(_is_sentence, column(name) or [name])) >= 0.5

    others = [name for name in row if name and name not in known]
    if "question" in roles:  # One of its options may be the word "input", or the number 1.
        asking = [name for name in roles["question"] if name in row]
        by_name = any(name in known for name in asking) and "question" in options.columns
        doubtful = asking and not by_name and not any(map(sentences, asking))
        return bool(doubtful) and any(_is_sentence(n) and sentences(n) for n in others)
    if known and not any(name in column(name) or len(name) == 1 for name in known):
        return False
    numbered = row in ([str(n + first) for n in range(len(row))] for first in (0, 1))
    return any(
        (_is_sentence(name) and sentences(name))
        or name in column(name)
        or (not numbered and _is_of_a_kind(name, column(name)))
        for name in others
    )


def _is_of_a_kind(cell: str, below: list[str]) -> bool:
    """Whether it is a number above numbers, or opens with the word that most cells below do."""

    def kind(text: str) -> str:
        if _NUMBER.fullmatch(text):
            return "0"
        first_word, space, _ = text.partition(" ")
        return first_word if space else ""

    return bool(kind(cell)) and 2 * sum(kind(text) == kind(cell) for text in below) > len(below)


def _is_sentence(text: str) -> bool:
    if text.endswith(("?", "\N{FULLWIDTH QUESTION MARK}")) or parse_printed(text) is not text:
        return True
    return len(text.split(maxsplit=_SENTENCE_WORDS)) >= _SENTENCE_WORDS


def _no_header(rows: Sequence[GridRow], options: ReadOptions) -> InputError:
    try:
        records = _numbered_records(rows)
    except InputError as error:
        advice = f"First, {error}"
    else:
        columns = _by_position([_names(cells) for _, cells in rows[:SAMPLE_ROWS]])
        columns |= {role: "" for role, name in options.columns.items() if not name}
        numbered = options.model_copy(update={"no_header": True})
        flags = working_flags(records, columns, numbered) if "question" in columns else None
        advice = flags or (
            "Pass --no-header --column question=NUMBER --column answer=NUMBER. "
            + column_samples(records)
        )
    return ColumnsNotFoundError(
        f"{rows[0][0]}: the file seems to have no header, for this row reads like data. If it is "
        f"the header, name its question column. Otherwise name the columns by number. {advice}"
    )


def _by_position(rows: Sequence[list[str]]) -> dict[str, str]:
    """The two layouts that need no names: a pair, and a question with its options and a letter."""
    columns = list(zip(*rows, strict=False))
    while columns and not any(columns[-1]):
        columns.pop()
    # The question is the column that asks most often or, failing that, the longest.
    likeness = [(sum(t.endswith("?") for t in texts), sum(map(len, texts))) for texts in columns]
    if not columns or likeness[0] < max(likeness) or all(map(str.isdigit, columns[0])):
        return {}
    last = len(columns)
    if last == 2:
        return {"question": "1", "answer": "2"}
    if last > 3 and all(len(text) == 1 and text.isalpha() for text in columns[-1]):
        return {"question": "1", "choices": ",".join(map(str, range(2, last))), "answer": str(last)}
    return {}


def _numbered_records(rows: Sequence[GridRow]) -> list[Record]:
    return _records(rows, [str(n) for n in range(1, len(rows[0][1]) + 1)], "first row")


def _records(rows: Iterable[GridRow], header: list[str], kind: str = "header") -> list[Record]:
    width = max(index for index, name in enumerate(header) if name) + 1
    names = [name or f"(unnamed column {index + 1})" for index, name in enumerate(header)]
    records = []
    for where, cells in rows:
        if all(map(is_blank, cells)):
            if max(len(cells), 1) >= width:  # An empty line is a row only of a lone column.
                records.append(Record(where, BLANK_ROW))
            continue
        if kind == "header" and _names(cells[:1]) == header[:1] and _names(cells) == header:
            continue  # Files that were joined end to end repeat their header.
        if len(cells) < width or not all(map(is_blank, cells[len(header) :])):
            raise InputError(
                f"{where}: {len(cells)} cells under a {kind} of {width}, starting with "
                f"{str(cells[0])[:30]!r}. Add the missing cells, put quotes around text that "
                "holds the separator, or delete the line."
            )
        fields: dict[str, object] = {}
        for name, cell in zip(names, cells, strict=False):
            repeated = name in fields and fields[name] != cell
            fields[name] = (
                Unreadable(f"two columns are named {name!r}. Rename one") if repeated else cell
            )
        records.append(Record(where, fields))
    return records


def _names(cells: Sequence[object]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in cells]
