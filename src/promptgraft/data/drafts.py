"""Records to drafts: examples whose fields are text and whose labels are not yet interpreted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from promptgraft.data.columns import Columns, assign_columns, column_key, doubtful_choices
from promptgraft.data.limits import MAX_CHOICES, MAX_NESTING
from promptgraft.data.options import ReadOptions
from promptgraft.data.records import Record, as_text, is_blank, parse_list_cell, plain
from promptgraft.errors import InputError

_UNANSWERABLE_WHEN = {
    "isimpossible": ("true", "1", "yes"),
    "noanswer": ("true", "1", "yes"),
    "unanswerable": ("true", "1", "yes"),
    "answerable": ("false", "0", "no"),
}
_LONG_TEXT = 40  # Mean characters from which an ignored column may be an unrecognised context.


@dataclass(slots=True)
class Draft:
    where: str
    id: str
    question: str
    context: str
    candidate: str
    choices: tuple[str, ...]  # Blank ones are kept for now: a label counts them.
    choice_keys: tuple[str, ...]  # What the data itself calls each choice, if anything.
    answers: tuple[str, ...]  # Empty when the row is blank or unanswerable.


@dataclass(frozen=True)
class Sheet:
    """One file's drafts, and how they were read."""

    name: str
    drafts: list[Draft]
    names: list[str]
    columns: Columns
    warnings: list[str]


def read_sheet(records: Sequence[Record], name: str, options: ReadOptions) -> Sheet:
    names = list(dict.fromkeys(column for record in records for column in record.fields))
    columns = assign_columns(names, options, name)
    _refuse_two_answer_columns(records, names, columns, options, name)
    list_columns = {name for name in columns.get("answer", ()) if _holds_lists(records, name)}
    flags = {
        n: _UNANSWERABLE_WHEN[column_key(n)] for n in names if column_key(n) in _UNANSWERABLE_WHEN
    }

    drafts = []
    for record in records:
        question = _one_text(record, columns, "question")
        answers = _answers(record, columns, list_columns, pooled="answer" in options.columns)
        if not question and not answers:
            continue
        if not question:
            raise InputError(
                f"{record.where}: the question is blank. Fill it in or delete the row."
            )
        if any(as_text(record.fields.get(n), record.where, n).lower() in flags[n] for n in flags):
            answers = ()
        choices, choice_keys = _choices(record, columns.get("choices", ()))
        drafts.append(
            Draft(
                where=record.where,
                id=_one_text(record, columns, "id"),
                question=question,
                context=_one_text(record, columns, "context", "context" in options.columns),
                candidate=_one_text(record, columns, "candidate"),
                choices=choices,
                choice_keys=choice_keys,
                answers=answers,
            )
        )
    if {draft.answers for draft in drafts} == {("-1",)}:  # The hub's mark of a hidden test set.
        for draft in drafts:
            draft.answers = ()

    used = {column for role in columns.values() for column in role} | flags.keys()
    ignored = tuple(column for column in names if column not in used)
    wants_context = "context" not in columns | options.columns and not options.no_context
    warnings = [
        f"{name}: the column {column!r} holds long text and was ignored. "
        f"If it is the context, pass --column context={column}."
        for column in ignored
        if wants_context and _holds_prose(records, column)
    ]
    warnings += [f"{name}: {doubt}" for doubt in doubtful_choices(columns, ignored, options)]
    return Sheet(name, drafts, names, {**columns, "ignored": ignored}, warnings)


def _holds_lists(records: Sequence[Record], column: str) -> bool:
    """Whether most cells are printed lists. One answer that looks like a list stays text."""
    cells = [cell for record in records if not is_blank(cell := record.fields.get(column))]
    return 2 * sum(parse_list_cell(cell) is not None for cell in cells) > len(cells)


def _list_or_text(cell: object, where: str) -> object:
    parsed = parse_list_cell(cell)
    if parsed is None and isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        raise InputError(
            f"{where}: the answers are lists, and {cell[:60]} is not a list of quoted text. "
            'Write it as ["one", "two"].'
        )
    return cell if parsed is None else parsed


def _holds_prose(records: Sequence[Record], column: str) -> bool:
    cells = [str(record.fields.get(column) or "") for record in records[:100]]
    return sum(len(cell) for cell in cells if " " in cell) >= _LONG_TEXT * len(cells)


def _refuse_two_answer_columns(
    records: Sequence[Record], names: list[str], columns: Columns, options: ReadOptions, name: str
) -> None:
    """An `answer` beside a true-or-false `label` may be the answer, or a candidate to judge."""
    label = next((column for column in names if column_key(column) == "label"), None)
    answer = columns.get("answer", (label,))[0]
    if label is None or answer == label or "answer" in options.columns or "choices" in columns:
        return
    if {str(record.fields.get(label)).lower() for record in records} in (
        {"0", "1"},
        {"true", "false"},
    ):
        raise InputError(
            f"{name}: either {answer!r} or {label!r} could be the answer. Pass --column "
            f"answer={answer}, or, if the label says whether that answer is right, "
            f"--column answer={label} --column candidate={answer}."
        )


def _one_text(record: Record, columns: Columns, role: str, joined: bool = False) -> str:
    texts = {}
    for column in columns.get(role, ()):
        value = plain(record.fields.get(column))
        if role == "context" and isinstance(value, list | tuple):
            value = " ".join(as_text(part, record.where, role) for part in value)
        texts[as_text(value, record.where, role)] = None
    texts.pop("", None)
    if len(texts) > 1 and not joined:
        raise _rival_columns(record, columns, role)
    return " ".join(texts)


def _rival_columns(record: Record, columns: Columns, role: str) -> InputError:
    return InputError(
        f"{record.where}: the columns {' and '.join(map(repr, columns[role]))} differ, and either "
        f"could be the {role}. Pick one with --column {role}=NAME."
    )


def _answers(
    record: Record, columns: Columns, list_columns: set[str], pooled: bool
) -> tuple[str, ...]:
    """Several columns that the user named are all accepted answers; ones we found must agree."""
    found = []
    for column in columns.get("answer", ()):
        cell = record.fields.get(column)
        texts = _answer_texts(
            _list_or_text(cell, record.where) if column in list_columns else cell, record.where
        )
        if any(texts):
            found.append(texts)
    if not pooled and any(set(texts).isdisjoint(found[0]) for texts in found):
        raise _rival_columns(record, columns, "answer")
    return tuple(dict.fromkeys(text for texts in found for text in texts if text))


def _answer_texts(value: Any, where: str, depth: int = 0) -> list[str]:
    value = plain(value)
    if depth > MAX_NESTING:
        raise InputError(f"{where}: the answer is nested over {MAX_NESTING} deep. Flatten it.")
    if isinstance(value, list | tuple):
        return [text for item in value for text in _answer_texts(item, where, depth + 1)]
    if isinstance(value, Mapping) and "text" in value:  # SQuAD
        return _answer_texts(value["text"], where, depth + 1)
    if isinstance(value, Mapping) and "value" in value:  # TriviaQA: the canonical answer first.
        return _answer_texts([value["value"], value.get("aliases")], where, depth + 1)
    return [as_text(value, where, "answer")]


def _choices(record: Record, columns: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    cells = [plain(record.fields.get(column)) for column in columns]
    keys: Sequence[Any] = ()
    if len(cells) != 1:
        values = cells
        # Columns numbered from 0 settle the labels. Ones numbered from 1 do not: COPA has
        # choice1 and choice2, with labels 0 and 1.
        if columns and re.fullmatch(r"\D*0", columns[0]):
            keys = range(len(columns))
    else:
        values, keys = _choices_in_cell(cells[0], record.where)
    if len(values) > MAX_CHOICES:
        raise InputError(f"{record.where}: it has over {MAX_CHOICES:,} choices. Give fewer.")
    return (
        tuple(as_text(value, record.where, "choices") for value in values),
        tuple(as_text(key, record.where, "choices") for key in keys),
    )


def _choices_in_cell(cell: Any, where: str) -> tuple[list[Any], list[Any]]:
    if is_blank(cell):
        return [], []
    if isinstance(cell, Mapping):
        if isinstance(plain(cell.get("text")), list):  # ARC and its kin.
            return plain(cell["text"]), plain(cell.get("label", []))
        return list(cell.values()), list(cell)
    if isinstance(cell, list | tuple):
        if all(isinstance(item, Mapping) and item.keys() >= {"text", "label"} for item in cell):
            return [item["text"] for item in cell], [item["label"] for item in cell]
        return list(cell), []
    if (parsed := parse_list_cell(cell)) is not None:
        return parsed, []
    if isinstance(cell, str) and "|" in cell:
        return cell.split("|"), []
    raise InputError(
        f"{where}: cannot tell the choices apart in {str(cell)[:60]!r}. "
        'Write them as a | b | c or ["a", "b", "c"], or give each its own column.'
    )
