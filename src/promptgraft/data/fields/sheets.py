"""Sheets: tables with a text and the field or label that is wanted from it, and no question."""

import re
from collections.abc import Sequence
from itertools import chain, groupby
from statistics import fmean

from promptgraft.data.fields.columns import Columns, match_columns
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import RecordTable
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import column_flag, is_blank, plain
from promptgraft.data.words import readable

_SAMPLE_ROWS = 100
_TEXT_CHARACTERS = 15  # In the mean cell of a column of texts.
_NAME = re.compile(r"[^\W\d]+([ -][^\W\d]+){0,3}\??")
_NAME_SHARE = 0.6  # Of the mean text's length, which a column's name stays under.
_PROSE_WORDS = 3
_SHORTEST_TAIL = 3
_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}")


def sheet_columns(table: RecordTable, found: Columns, options: ReadOptions) -> Columns | None:
    """`found` lacks a question. None unless just one column can be the text, one the answer, and
    no other the question."""
    taken = {table.locate(path)[0] for paths in found.values() for path in paths}
    spare = [name for name in table.names if name not in taken and table.is_filled(name)]
    ids = [name for name in spare if _is_id(name)]
    spare, columns = [name for name in spare if name not in ids], dict(found)
    if "context" not in columns | options.columns:
        texts = sorted(spare, key=lambda name: _length(table, name))
        if not texts or _length(table, texts[-1]) < _TEXT_CHARACTERS:
            return None
        if texts[1:] and 2 * _length(table, texts[-2]) > _length(table, texts[-1]):
            return None
        columns["context"] = (texts[-1],)
        spare.remove(texts[-1])
    if "answer" not in columns | options.columns:
        if len(spare) != 1:
            return None
        columns["answer"] = (spare.pop(),)
    if len(ids) == 1 and "id" not in columns | options.columns:
        columns["id"] = (ids[0],)
    if "context" not in columns:
        return None
    if options.columns.keys() >= {"context", "answer"}:
        return columns
    guessed = [columns[role][0] for role in ("context", "answer") if role in columns.keys() - found]
    length = _length(table, columns["context"][0])
    is_unsure = (
        # A first row of data would be kept in the prompt, as the names of its columns.
        not all(_NAME.fullmatch(name) and len(name) < _NAME_SHARE * length for name in guessed)
        or any(_is_nested(table, name) for name in chain(spare, *columns.values()))
        or ("answer" in columns and bool(_text_columns(table, spare)))
        or (bool(guessed) and _are_questions_with_answers(table, columns))
    )
    return None if is_unsure else columns


def _text_columns(table: RecordTable, names: Sequence[str]) -> list[str]:
    """Those that may be a question, or a further part of the input."""
    return [name for name in names if _asks(table, name) or _is_prose(table, name)]


def sheet_notes(table: RecordTable, columns: Columns, options: ReadOptions) -> list[str]:
    """On the columns that no name settled, and on texts that are not read."""
    named, used = match_columns(table.names, options), {*chain(*columns.values())}
    notes = [
        f"{columns[role][0]!r} was taken as the {part}. To take another column, pass "
        f"--column {role}=NAME."
        for role, part in (("context", "text"), ("answer", "answer"))
        if role in columns.keys() - named
    ]
    return notes + [
        f"the column {name!r} holds text and was ignored. To read it too, pass "
        + column_flag("context", name, *columns["context"])
        for name in _text_columns(table, [name for name in table.names if name not in used])
        if "answer" in columns
    ]


def question_for(answer_column: str) -> str:
    words = readable(answer_column.rpartition(".")[2]).strip()
    if answer_column.endswith(_QUESTION_MARKS):
        return answer_column
    return f"What is the {'answer' if words.isdigit() else words.lower()}?"


def _are_questions_with_answers(table: RecordTable, columns: Columns) -> bool:
    """Under names that we do not know, as Frage and Antwort. A label would recur."""
    if "answer" not in columns or not _asks(table, columns["context"][0]):
        return False
    answers = _sample(table, columns["answer"][0])
    return 2 * len(set(answers)) > len(answers)


def unlabelled_tail(blanks: Sequence[bool]) -> int:
    """The rows at a sheet's end that nobody has reached yet. A run of blanks that is no longer than
    one among the labelled rows is part of those."""
    runs = [len([*run]) * blank for blank, run in groupby(blanks)]
    return runs[-1] if runs and runs[-1] > max(_SHORTEST_TAIL - 1, *runs[:-1], 0) else 0


def _is_id(name: str) -> bool:
    """Also the index of a data frame, which has no name."""
    words = readable(name).lower().split()
    return not words or words[-1] == "id" or words[0].lstrip("(").startswith("unnamed")


def _sample(table: RecordTable, name: str) -> list[str]:
    cells = RecordTable(table.records[:_SAMPLE_ROWS]).cells(name)
    return [str(cell).strip() for cell in cells if not is_blank(cell)]


def _length(table: RecordTable, name: str) -> float:
    return fmean(map(len, _sample(table, name) or [""]))


def _asks(table: RecordTable, name: str) -> bool:
    cells = _sample(table, name)
    return 2 * sum(cell.endswith(_QUESTION_MARKS) for cell in cells) > len(cells)


def _is_prose(table: RecordTable, name: str) -> bool:
    cells = _sample(table, name)
    return len(set(cells)) > 1 and fmean(len(cell.split()) for cell in cells) >= _PROSE_WORDS


def _is_nested(table: RecordTable, name: str) -> bool:
    """A question may lie inside such a cell."""
    cells = (parse_printed(plain(row.fields.get(name))) for row in table.records[:_SAMPLE_ROWS])
    items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
    return 2 * sum(isinstance(plain(item), dict | list) for item in items) > len(items)
