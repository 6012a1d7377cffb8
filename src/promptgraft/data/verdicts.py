"""How labelling tools mark a response that must not become a gold answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from promptgraft.data.paths import column_key
from promptgraft.data.records import is_blank, plain
from promptgraft.data.table import RecordTable

TRUE, FALSE = ("true", "1", "yes"), ("false", "0", "no")
_THROWN_OUT = ("discarded", "rejected", "cancelled", "canceled", "suggested")

# Marks on a whole row. In a spreadsheet of one's own, a "draft" is an answer all the same.
_ROW_MARKS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("status", "reviewstatus", "annotationstatus"), _THROWN_OUT),
    **dict.fromkeys(("wascancelled", "discarded", "rejected"), TRUE),
    "iscorrectanswer": FALSE,  # Haystack
    "answer": ("reject", "ignore"),  # Prodigy, whose answers are in another column.
}
_RESPONSE_MARKS = _ROW_MARKS | {
    "status": (*_THROWN_OUT, "draft", "skipped"),
    "type": ("suggestion",),
    **dict.fromkeys(("correct", "iscorrect", "accepted"), FALSE),
    "answer": (),
}
UNLABELLED_MARKS = {"status": ("pending", "skipped")}  # Of a row with a blank answer.
NO_RESPONSE = {"status": "skipped"}  # An answer cell that is neither an answer nor a blank one.
_NOT_GOLD = re.compile(
    "suggest|predict|reject|discard|draft|negative|nonpreferred|incorrect|wrong|distractor"
    "|^actualoutput|model(response|output)"
)
_PRODIGY_COLUMNS = {"_input_hash", "_task_hash", "_view_id", "spans", "accept", "user_input"}
_PRODIGY_VERDICTS = ("accept", "reject", "ignore")


def verdict_columns(table: RecordTable) -> list[str]:
    """Prodigy's `answer` says whether a row was accepted. It answers no question."""
    if "answer" not in table.names or _PRODIGY_COLUMNS.isdisjoint(table.names):
        return []
    cells = (cell for cell in table.cells("answer") if not is_blank(cell))
    return ["answer"] if all(str(cell) in _PRODIGY_VERDICTS for cell in cells) else []


def throwing_marks(answers: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The values, in each other column, that throw out a row with these answer columns."""
    judged = not {"completion", "response"}.isdisjoint(map(column_key, answers))
    return _ROW_MARKS | ({"label": ("false",)} if judged else {})  # As KTO's rows are.


def names_no_gold(path: str) -> bool:
    """Whether a column is called as those are that hold a model's guesses or wrong responses."""
    return _NOT_GOLD.search(column_key(path)) is not None


def standing(response: Mapping[Any, Any]) -> Mapping[Any, Any] | None:
    """The response unless it was thrown out. Of several kept as parallel lists, those that stay."""
    for name, mark in response.items():
        if not (bad := _RESPONSE_MARKS.get(column_key(str(name)))):
            continue
        marks = plain(mark)
        if not isinstance(marks, list):
            if str(marks).strip().lower() in bad:
                return None
            continue
        out = {place for place, each in enumerate(marks) if str(each).strip().lower() in bad}
        if out:
            kept = {key: _without(plain(cell), out, len(marks)) for key, cell in response.items()}
            return standing(kept)
    return response


def _without(cell: Any, places: set[int], length: int) -> list[Any] | None:
    """None for a cell that does not line up with its marks: any part of it may be thrown out."""
    if not isinstance(cell, list) or len(cell) != length:
        return None
    return [item for place, item in enumerate(cell) if place not in places]
