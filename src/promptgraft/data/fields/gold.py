"""Tell gold answers from the rest: by a labelling tool's mark, or by a flag, weight or score."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from promptgraft.data.paths import RecordTable, column_key
from promptgraft.data.records import is_blank, plain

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

ANSWER_KEYS = ("text", "answer", "content", "value")  # Beside any other, `value` is a grade.

_GRADE_NAME = re.compile(
    "(is)?(correct|right|true|valid|accepted|gold)(answer)?|isanswer|groundtruth"
    "|(answer)?(weight|score|points?|value|fraction|grade|credit|marks?|rating|votes?|prob(ability)?)"
)
# These count from 0 too.
_PLACE_NAME = re.compile("(id|idx|by)$|index|order|position|start|end|begin|offset|annotator|user")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "x", "positive"), 1.0) | dict.fromkeys(
    ("false", "f", "no", "n", "negative"), 0.0
)
_GRADE_WORDS = {"right": 1.0, "correct": 1.0, "wrong": 0.0, "incorrect": 0.0, "distractor": 0.0}
_NUMBER = re.compile(r"(-?\d{1,9}(?:\.\d+)?)%?")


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


class Grades(NamedTuple):
    field: str
    values: list[float]  # One for each item.
    sure: bool  # False where the field's name does not say that higher is better.

    def best(self, items: Sequence[Any]) -> list[Any]:
        top = max(self.values)
        return [item for item, value in zip(items, self.values, strict=True) if value == top > 0]


def as_items(cell: Any) -> Any:
    """The hub stores a list of objects as an object of lists. Any other cell is unchanged."""
    if not isinstance(cell, Mapping) or not cell:
        return cell
    lists = [plain(value) for value in cell.values()]
    if not all(isinstance(each, list) and len(each) == len(lists[0]) > 1 for each in lists):
        return cell
    return [dict(zip(cell, values, strict=True)) for values in zip(*lists, strict=True)]


def grades_of(items: Any) -> Grades | None:
    """None unless some of the objects earn less than others, or none of them earns anything."""
    if not isinstance(items, list) or len(items) < 2:
        return None
    # A chat's turns have weights too, and are no rivals.
    if not all(isinstance(item, Mapping) and "role" not in item for item in items):
        return None
    # A grade may stand one level down, as in {"meta": {"correct": true}}.
    items = [
        ChainMap(item, *(one for one in item.values() if isinstance(one, dict))) for item in items
    ]
    text = next((key for key in ANSWER_KEYS if key in items[0]), None)
    doubtful = earn_nothing = None
    for field in dict.fromkeys(key for item in items for key in item if key != text):
        name = column_key(str(field))
        if not (sure := _GRADE_NAME.fullmatch(name) is not None) and _PLACE_NAME.search(name):
            continue
        words = ["" if is_blank(c := plain(i.get(field))) else str(c).lower() for i in items]
        read = [_grade(word) for word in words]
        if all(value is None for value in read):
            continue
        if not sure and any(word and v is None for word, v in zip(words, read, strict=True)):
            continue
        # A mark that is missing, or n/a, earns nothing: many tools flag only the right option.
        values = [value or 0.0 for value in read]
        # Where only the wrong are marked, the rest are right.
        if set(words) <= {"", *_GRADE_WORDS}:
            sure, values = True, values if any(values) else [float(not word) for word in words]
        found = Grades(str(field), values, sure)
        if len(set(values)) > 1:
            if sure:
                return found
            doubtful = doubtful or (found if 0 in values else None)
        elif sure and not values[0] and name not in ("groundtruth", "score"):
            earn_nothing = found  # Labelling tools leave those two at 0 on answers that stand.
    return doubtful or earn_nothing


def _grade(word: str) -> float | None:
    if number := _NUMBER.fullmatch(word):
        return float(number[1])
    return _FLAGS.get(word, _GRADE_WORDS.get(word))


def best_of(items: list[Any]) -> list[Any]:
    grades = grades_of(items)
    return grades.best(items) if grades and grades.sure else items
