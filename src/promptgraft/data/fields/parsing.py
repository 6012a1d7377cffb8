"""One file's raw rows, with what its user should know about how they were read."""

from collections.abc import Sequence
from dataclasses import dataclass

from promptgraft.data.fields.advice import SAMPLE_ROWS, context_path, with_advice
from promptgraft.data.fields.columns import USUAL_NAMES, Columns, doubtful_choices, missing_column
from promptgraft.data.fields.html_text import decode_html
from promptgraft.data.fields.raw_rows import RawRow, RowReader
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import RecordTable, column_key
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import ColumnError, Record, column_flag, is_blank, plain
from promptgraft.data.suitability import dialogue_warning
from promptgraft.errors import InputError

_TURN_NUMBERS = ("turn", "turnid", "turnno", "turnnumber", "turnindex", "turnidx")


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

    def missing_answers(self, options: ReadOptions) -> InputError:
        if "answer" in self.columns and set(self.columns["answer"]) <= set(self.names):
            return InputError(f"{self.name}: no row has an answer. Fill the answers in.")
        error = missing_column(self.name, "answer", self.names, options)
        if paths := self.columns.get("answer"):
            cause = f"no row has an answer at {', '.join(map(repr, paths))}"
            error = ColumnError(self.name, "answer", cause, error.fix)
        return with_advice(error, self.records, options)


def parse_records(records: Sequence[Record], name: str, options: ReadOptions) -> ParsedFile:
    try:
        reader = RowReader(RecordTable(records), name, options)
        rows = reader.read()
    except ColumnError as error:
        raise with_advice(error, records, options) from None
    notes = [
        *_unread_contexts(reader, records[:SAMPLE_ROWS]),
        *doubtful_choices(reader.columns, reader.ignored, options),
        *reader.notes,
        *decode_html(rows),
        *_dialogue(reader, rows),
        *_misread_first_row(reader, rows),
    ]
    columns = {**reader.columns, "ignored": tuple(reader.ignored)}
    warnings = [f"{name}: {note}" for note in notes]
    kept = () if any(row.answers for row in rows) else records
    return ParsedFile(
        name, rows, reader.table.names, columns, warnings, kept, reader.blank_question_ids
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
        if (path := context_path(name, sample))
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
