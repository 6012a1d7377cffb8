"""Sheets: tables with a text and the field or label that is wanted from it, and no question."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from promptgraft.data.fields.columns import Columns
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import RecordTable
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import is_blank, plain
from promptgraft.data.words import readable

_SAMPLE_ROWS = 100
_TEXT_CHARACTERS = 15  # In the mean cell of a column of texts.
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
    guessed = [name for role in columns.keys() - options.columns.keys() for name in columns[role]]
    stated = "question" in options.columns
    if "context" not in columns or any(_is_nested(table, name) for name in guessed):
        return None
    if not stated and any(_asks(table, name) or _is_nested(table, name) for name in spare):
        return None
    return columns if stated or not _are_questions_with_answers(table, columns) else None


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
    return runs[-1] if runs and runs[-1] > max(runs[:-1], default=0) else 0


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


def _is_nested(table: RecordTable, name: str) -> bool:
    """A question may lie inside such a cell."""
    cells = (parse_printed(plain(row.fields.get(name))) for row in table.records[:_SAMPLE_ROWS])
    items = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
    return any(isinstance(plain(item), dict | list) for item in items)
