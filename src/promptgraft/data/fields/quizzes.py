"""Quizzes that keep their wrong options in or beside the answer, and not in a column of choices."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from promptgraft.data.fields.cells import choices_in_cell, tagged_options
from promptgraft.data.fields.columns import Columns, match_columns
from promptgraft.data.fields.gold import as_items, grades_of
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import RecordTable, column_key
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import column_flag, is_blank, plain
from promptgraft.errors import InputError

_WRONG = re.compile(
    r"((incorrect|wrong|false)(answer|option|choice)|distract[oe]r|incorrect|wrong)(s?|\d+|[a-h])"
)
_KEYS = (
    *("correctanswer", "correctanswers", "correctoption", "correctindex", "correctanswerindex"),
    *("answerindex", "answeridx", "answerkey", "correct"),
)


def holds_wrong_options(column: str) -> bool:
    return _WRONG.fullmatch(column_key(column)) is not None


def quiz_columns(
    table: RecordTable, found: Columns, options: ReadOptions
) -> tuple[Columns, list[str]]:
    """The columns that make the rows multi-choice, if any do, and what to tell the user."""
    if choices := found.get("choices"):
        unlabelled = "answer" not in found | options.columns and len(choices) == 1
        graded = unlabelled and any(map(_has_wrong_option, table.cells(choices[0])))
        return ({"answer": choices} if graded else {}), []
    if keyed := _options_with_key(table, options):
        return keyed, []
    if "choices" in options.columns or options.answer_format not in (None, "multi-choice"):
        return {}, []
    answers = found.get("answer") or _answers_switched_off(table, options)
    if len(answers) != 1:
        return {}, []
    used = {name for names in found.values() for name in names}
    wrong = [n for n in table.names if holds_wrong_options(n) and n not in used]
    wrong = sorted(name for name in wrong if _holds_words(table, name))
    cells = table.cells(answers[0])
    if wrong:
        rows = zip(*map(table.cells, wrong), strict=True)
        have = [_has_options(wrong, row) for row in rows]
    elif not any(have := list(map(_has_wrong_option, cells))):
        return {}, []
    have = [has for has, cell in zip(have, cells, strict=True) if not is_blank(cell)]
    if not have:
        return {}, []
    names = ", ".join(map(repr, wrong or answers))
    if all(have):
        return {"choices": (*answers, *wrong)}, [
            f"the wrong options in {names} make the rows multi-choice. To have the answers "
            f"written without seeing options, pass {column_flag('choices')}"
        ]
    return {}, [
        f"the wrong options in {names} were dropped, for {have.count(False):,} of {len(have):,} "
        "rows have none that can be told apart. To read them as choices, give each row a list of "
        "them, or move the other rows to a file of their own."
    ]


def _answers_switched_off(table: RecordTable, options: ReadOptions) -> tuple[str, ...]:
    """Rows that are only to be answered still have the right option among their choices."""
    columns = {role: name for role, name in options.columns.items() if role != "answer"}
    usual = options.model_copy(update={"columns": columns})
    return match_columns(table.names, usual, table.is_filled).get("answer", ())


def _options_with_key(table: RecordTable, options: ReadOptions) -> Columns:
    """Beside a column that says which is right, `answers` are options."""
    listed = table.named("answers")
    keys = (name for key in _KEYS if (name := table.named(key)) and table.is_filled(name))
    if not listed or not (key := next(keys, None)):
        return {}
    if (named := options.columns.get("answer")) and column_key(str(named)) != column_key(key):
        return {}
    cells = [parse_printed(plain(cell)) for cell in table.cells(listed) if not is_blank(cell)]
    several = cells and all(isinstance(c, list | Mapping) and len(c) > 1 for c in cells)
    if not several or {str(cell).lower() for cell in table.cells(key)} <= {"true", "false"}:
        return {}
    found = {"choices": (listed,), "answer": (key,)}
    return {role: names for role, names in found.items() if options.columns.get(role) != ""}


def _holds_words(table: RecordTable, column: str) -> bool:
    """A column called `wrong` may flag or count mistakes."""
    cells = {str(cell).lower() for cell in table.cells(column) if not is_blank(cell)}
    if column_key(column) in ("wrong", "incorrect"):
        return not all(cell in ("true", "false") or cell.isdigit() for cell in cells)
    return bool(cells)


def _has_wrong_option(cell: Any) -> bool:
    grades = grades_of(as_items(tagged_options(parse_printed(plain(cell)))))
    return grades is not None and grades.sure and min(grades.values) <= 0


def _has_options(columns: Sequence[str], cells: Sequence[Any]) -> bool:
    try:
        return not all(map(is_blank, pooled_options(columns, cells, "")))
    except InputError:
        return False


def pooled_options(columns: Sequence[str], cells: Sequence[Any], where: str) -> list[Any]:
    """One row's options. A column with a plural name holds several."""
    options: list[Any] = []
    for column, cell in zip(columns, map(plain, cells), strict=True):
        plural = column_key(column).endswith("s")
        is_list = isinstance(parse_printed(cell) if plural else cell, list)
        several = is_list or (plural and holds_wrong_options(column))
        options += choices_in_cell(cell, where)[0] if several else [cell]
    return options


def shuffled(options: Iterable[str], question: str) -> tuple[str, ...]:
    """In an order that is the same on every reading, and says nothing of which is right."""

    def place(option: str) -> bytes:
        return hashlib.sha256(
            unicodedata.normalize("NFC", f"{question}\0{option}").encode()
        ).digest()

    return tuple(sorted(set(filter(None, options)), key=place))
