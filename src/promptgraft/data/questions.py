"""Rows that are to be answered, and so need no answers."""

import os
from pathlib import Path

from promptgraft.data.example import Example
from promptgraft.data.fields.parsing import parse_records
from promptgraft.data.options import ReadOptions
from promptgraft.data.readers import read_in_place, warn_of_unused_options
from promptgraft.data.readers.frames import read_rows
from promptgraft.data.readers.nesting import flatten
from promptgraft.data.readers.opening import decode_text
from promptgraft.errors import InputError
from promptgraft.inputs import check_file
from promptgraft.validation import validate


def read_questions(data: object, options: ReadOptions) -> tuple[list[Example], list[str]]:
    """One example for each row, and any warning. A row with no question keeps its place."""
    options = options.model_copy(update={"columns": {**options.columns, "answer": ""}})
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        check_file(path)
        name, records = str(path), read_in_place(path, options)
        warn_of_unused_options(name, [path], options)
    else:
        name = "the questions"
        records = list(flatten(read_rows(data, name, options), options))
        warn_of_unused_options(name, [], options)
    if not records:
        raise InputError("There are no rows in the questions. Pass some.")
    parsed = parse_records(records, name, options)
    if not parsed.rows:
        raise InputError(f"{name}: every question is blank. Fill them in.")
    by_place = {row.where: row for row in parsed.rows}
    examples = []
    for number, record in enumerate(records, start=1):
        if (row := by_place.get(record.where)) is None:
            identifier = parsed.blank_question_ids.get(record.where) or str(number)
            examples.append(Example(identifier, "", ()))
            continue
        choices = tuple(filter(None, row.choices))
        if len(choices) == 1:
            raise InputError(f"{row.where}: there is one choice. Give two or more, or none.")
        example = Example(
            id=row.id or str(number),
            question=row.question,
            answers=(),
            context="" if options.no_context else row.context,
            choices=choices,
            candidate=row.candidate,
            written_context="" if options.no_context else row.written_context,
        )
        examples.append(example)
    blank = len(records) - len(by_place)
    notice = [f"{blank:,} row(s) have no question, so their answers are blank."] if blank else []
    return examples, [*parsed.warnings, *notice]


def read_document(path: Path, encoding: str) -> str:
    """With its line endings as they are, so that a span counts the file's own characters."""
    check_file(path)
    content = path.read_bytes()
    if content.startswith((b"%PDF", b"PK\x03\x04")):
        raise InputError(f"{path} is not plain text. Save its text as a .txt file.")
    text = decode_text(content, path, validate(ReadOptions, {"encoding": encoding}, "Data options"))
    if "\0" in text or not text.strip():
        raise InputError(
            f"{path} is empty, or not {encoding} text. Check it, or name its --encoding."
        )
    return text
