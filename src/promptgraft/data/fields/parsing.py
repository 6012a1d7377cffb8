"""One file's raw rows, with what its user should know about how they were read.

A refusal comes with flags that were tried on the rows, or else with what each column holds.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from promptgraft.data.fields.cells import cell_text
from promptgraft.data.fields.choice_labels import resolve_choice_labels
from promptgraft.data.fields.columns import USUAL_NAMES, Columns, doubtful_choices, missing_column
from promptgraft.data.fields.gold import names_no_gold, verdict_columns
from promptgraft.data.fields.html_text import decode_html
from promptgraft.data.fields.raw_rows import RawRow, RowReader
from promptgraft.data.fields.sheets import sheet_notes
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import CONTROL, RecordTable, column_key
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import (
    MAX_NESTING,
    ColumnError,
    ColumnsNotFoundError,
    Record,
    column_flag,
    is_blank,
    plain,
)
from promptgraft.errors import InputError

DIALOGUE = "are later turns of a dialogue"
_TURN_NUMBERS = ("turn", "turnid", "turnno", "turnnumber", "turnindex", "turnidx")

SAMPLE_ROWS = 100
_MAX_PATHS = 200
_SHOWN_PATHS = 30
_LONG_TEXT = 40  # Mean characters from which a column may be a context.
# Beyond the usual names: too vague to act on unasked, and good enough to suggest.
_HINTS = {"question": "problem", "answer": "solution references spans entities accept"}
# These name a model's reply or a span's tag as often as an answer.
_VAGUE = {"output", "completion", "response", "label", "target", "correct", "a", "back"}

Leaves = dict[str, list[str]]  # For each path, the texts that the rows have there.


@dataclass(frozen=True)
class ParsedFile:
    """Rows that were given in memory count as a file too."""

    name: str
    rows: list[RawRow]
    names: list[str]
    columns: Columns
    warnings: list[str]
    records: Sequence[Record]  # Kept only if no row has an answer, to look for one in them.
    blank_question_ids: dict[str, str]  # By the row's place.
    question: str | None  # What is asked of every text, if it is a sheet.

    def missing_answers(self, options: ReadOptions) -> InputError:
        if "answer" in self.columns and set(self.columns["answer"]) <= set(self.names):
            return InputError(f"{self.name}: no row has an answer. Fill the answers in.")
        error = missing_column(self.name, "answer", self.names, options)
        if paths := self.columns.get("answer"):
            cause = f"no row has an answer at {', '.join(map(repr, paths))}"
            error = ColumnError(self.name, "answer", cause, error.fix)
        return _with_advice(error, self.records, options)


def parse_records(
    records: Sequence[Record], name: str, options: ReadOptions, question: str | None = None
) -> ParsedFile:
    try:
        reader = RowReader(RecordTable(records), name, options, question)
        rows = reader.read()
    except ColumnError as error:
        raise _with_advice(error, records, options) from None
    notes = [
        *_unread_contexts(reader, records[:SAMPLE_ROWS]),
        *doubtful_choices(reader.columns, reader.ignored, options),
        *(sheet_notes(reader.table, reader.columns, options) if reader.question else ()),
        *reader.notes,
        *decode_html(rows),
        *_dialogue(reader, rows),
        *_misread_first_row(reader, rows),
    ]
    columns = {**reader.columns, "ignored": tuple(reader.ignored)}
    warnings = [f"{name}: {note}" for note in notes]
    kept = () if any(row.answers for row in rows) else records
    blank = reader.blank_question_ids
    return ParsedFile(
        name, rows, reader.table.names, columns, warnings, kept, blank, reader.question
    )


def _unread_contexts(reader: RowReader, sample: Sequence[Record]) -> list[str]:
    if "context" in reader.columns | reader.options.columns or reader.options.no_context:
        return []
    names = [name for name in reader.ignored if name != "history"]
    if len({str(record.fields.get("system")) for record in sample}) == 1:
        names = [name for name in names if name != "system"]  # One instruction for every chat.
    return [
        f"the column {name!r} holds long text and was ignored. "
        f"If it is the context, pass {column_flag('context', path)}"
        for name in names
        if (path := _context_path(name, sample))
    ]


def _dialogue(reader: RowReader, rows: Sequence[RawRow]) -> list[str]:
    table, fix = reader.table, None
    history = table.named("history")
    turn = next((name for name in reader.ignored if column_key(name) in _TURN_NUMBERS), None)
    if history and history not in reader.ignored:
        return []
    if history:
        cells = (parse_printed(plain(cell)) for cell in table.cells(history))
        later = [isinstance(cell, list) and bool(cell) for cell in cells]
        fix = column_flag("context", history, *reader.columns.get("context", ()))
    elif turn:
        numbers = [str(cell) for cell in table.cells(turn) if not is_blank(cell)]
        first = min(numbers, key=lambda number: (len(number), number), default="")
        later = [not is_blank(cell) and str(cell) != first for cell in table.cells(turn)]
    else:
        return []
    places = {
        record.where for record, is_later in zip(table.records, later, strict=True) if is_later
    }
    questions = [row.question for row in rows if row.where in places]
    return [dialogue_warning(questions, len(rows), fix)] if questions else []


def _misread_first_row(reader: RowReader, rows: Sequence[RawRow]) -> list[str]:
    usual = " ".join(USUAL_NAMES["question"]).split()
    if reader.options.no_header and rows and column_key(rows[0].question) in usual:
        return ["its first row looks like a header, and --no-header made it a question."]
    return []


def dialogue_warning(questions: Sequence[str], rows: int, flag: str | None = None) -> str:
    fix = f"Put those into the context with {flag}" if flag else "Add those to its context."
    return (
        f"{len(questions):,} of {rows:,} rows {DIALOGUE}. A question such as "
        f"{min(questions, key=len)[:60]!r} stands without its history, the earlier turns. {fix}"
    )


def _with_advice(error: ColumnError, records: Sequence[Record], options: ReadOptions) -> InputError:
    given = {role: names for role, names in options.columns.items() if role != error.role}
    columns = _by_name(records, given)
    flags = working_flags(records, columns, options) if error.role in columns else None
    advice = flags or f"{error.fix} {column_samples(records)}"
    return ColumnsNotFoundError(f"{error.where}: {error.cause}. {advice}")


def working_flags(
    records: Sequence[Record], columns: Mapping[str, Any], options: ReadOptions
) -> str | None:
    """A sentence that shows what the flags read and ends in them. None unless they read it all."""
    with_columns = options.model_copy(update={"columns": columns})
    try:
        reader = RowReader(RecordTable(records), "", with_columns)
        rows = [row for row in reader.read() if row.answers or columns.get("answer") == ""]
        if "choices" in reader.columns:
            resolve_choice_labels(rows, options.labels)
    except InputError:
        return None
    if not rows:
        return None
    flags = ["--no-header"] if options.no_header else []
    for role, names in columns.items():
        paths = [names] if isinstance(names, str) else names
        flags.append(column_flag(role, *paths))
    answer = f" and the answer {rows[0].answers[0][:40]!r}" if rows[0].answers else ""
    instead = ", in place of the columns you named," if any(options.columns.values()) else ""
    question = rows[0].question[:60]
    return f"These flags{instead} read the question {question!r}{answer}: {' '.join(flags)}"


def column_samples(records: Sequence[Record]) -> str:
    shown = list(_leaves(records).items())[:_SHOWN_PATHS]
    samples = ", ".join(f"{path[:80]} = {texts[0][:40]!r}" for path, texts in shown)
    return f"The columns hold, for example: {samples or 'nothing'}"


def _by_name(records: Sequence[Record], given: Mapping[str, Any]) -> dict[str, Any]:
    """With a path for each role that has exactly one best name, however deep in a cell it lies."""
    verdicts = verdict_columns(RecordTable(records[:SAMPLE_ROWS]))
    paths = {
        tuple(steps[:cut])
        for path, texts in _leaves(records).items()
        if path not in verdicts and not names_no_gold(path)
        # Label Studio's ground_truth is a switch.
        if not (path.endswith(".ground_truth") and set(texts) <= {"True", "False"})
        for steps in [path.split(".")]
        for cut in range(1, len(steps) + 1)
        if column_key(steps[cut - 1]) not in _VAGUE
    }
    columns = dict(given)
    for role in ("question", "answer", "context", "choices"):
        if role == "context":  # `text` is the name of much else, so look only beside the question.
            question = tuple(str(columns.get("question", "")).split("."))
            paths = {path for path in paths if path[:-1] == question[:-1] != ()} - {question}
        groups = (set(group.split()) for group in (*USUAL_NAMES[role], _HINTS.get(role, "")))
        ranked = ([p for p in paths if column_key(p[-1]) in g] for g in groups)
        best = next(filter(None, ranked), [])
        outermost = [p for p in best if not any(p[: len(o)] == o != p for o in best)]
        if role not in columns and len(outermost) == 1:
            columns[role] = ".".join(outermost[0])
    return columns


def _context_path(name: str, sample: Sequence[Record]) -> str | None:
    """The column itself or a path into it, if that reads as a context of some length."""
    column = [Record("", {name: parse_printed(record.fields.get(name))}) for record in sample]
    prose = {
        path: sum(len(text) for text in texts if " " in text) / len(sample)
        for path, texts in _leaves(column).items()
        if not names_no_gold(path)
    }
    if max(prose.values(), default=0) < _LONG_TEXT:
        return None
    try:
        for record in column:
            cell_text(record.fields[name], "", "context")
    except InputError:
        return max(prose, key=prose.__getitem__)
    return name


def _leaves(records: Sequence[Record]) -> Leaves:
    leaves: Leaves = {}
    for record in records[:SAMPLE_ROWS]:
        for path, text in _walk(record.fields, ()):
            if path in leaves or len(leaves) < _MAX_PATHS:
                leaves.setdefault(path, []).append(text)
    return leaves


def _walk(value: Any, steps: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, str]]:
    value = parse_printed(plain(value))
    if depth > MAX_NESTING or is_blank(value):
        return
    if isinstance(value, Mapping):
        if steps and isinstance(control := value.get(CONTROL), str):
            steps, value = (*steps, control), {"value": value.get("value")}
        for key, inner in value.items():
            yield from _walk(inner, (*steps, str(key)), depth + 1)
    elif isinstance(value, list):
        for item in value[:SAMPLE_ROWS]:
            yield from _walk(item, steps, depth + 1)
    elif isinstance(value, str | int | float):
        yield ".".join(steps), str(value).strip()
