"""JSON and JSON Lines. Numbers keep the digits they were written with: 1.50 stays 1.50."""

import json
from typing import Any

from promptgraft.data.fields.columns import header_strength, match_columns
from promptgraft.data.options import ReadOptions
from promptgraft.data.printed import JSON_DECODER
from promptgraft.data.readers.opening import lines_of
from promptgraft.data.records import Record, as_record
from promptgraft.errors import InputError


def read_json_lines(text: str, name: str, options: ReadOptions) -> list[Record]:
    records = []
    for number, line in enumerate(lines_of(text), start=1):
        if not line.isspace():
            where = f"{name}, line {number}"
            try:
                records.append(
                    as_record(where, JSON_DECODER.decode(line.strip()), options.no_header)
                )
            except json.JSONDecodeError as error:
                fix = "Each line must be one whole object."
                if text.lstrip().startswith("["):
                    fix += " If the file is one list, name it .json."
                raise _broken(where, error, fix) from None
            except RecursionError:
                raise _too_deep(where) from None
    return records


def read_json(text: str, name: str, options: ReadOptions) -> list[Record]:
    if not text or text.isspace():
        return []
    try:
        document = JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # `datasets` writes JSON Lines under the name .json.
            return read_json_lines(text, name, options)
        raise _broken(f"{name}, line {error.lineno}", error, "Correct it there.") from None
    except RecursionError:
        raise _too_deep(name) from None
    rows = _rows_of(document, name, options) if isinstance(document, dict) else document
    if not isinstance(rows, list):
        raise InputError(f"{name} holds a single value. Write a list with an object for each row.")
    return [
        as_record(f"{name}, item {number}", row, options.no_header)
        for number, row in enumerate(rows, start=1)
    ]


def _rows_of(document: dict[str, Any], name: str, options: ReadOptions) -> list[Any]:
    """The rows of a file whose top level is an object."""

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and header_strength(list(value), options) > 1

    if document and all(map(is_row, document.values())):
        return [{"id": key, **row} for key, row in document.items()]
    wraps_rows = any(isinstance(v, list) and v and is_row(v[0]) for v in document.values())
    if wraps_rows and "context" in match_columns(list(document), options):
        return [document]  # One passage, with its questions.
    if header_strength(list(document), options) > 1 and not wraps_rows:
        columns = {
            key: dict(enumerate(values)) if isinstance(values, list) else values
            for key, values in document.items()
        }
        if not all(isinstance(values, dict) for values in columns.values()):
            return [document]
        # Column by column, as pandas writes by default.
        index = next(iter(columns.values())).keys()
        if any(values.keys() != index for values in columns.values()):
            raise InputError(f"{name}: its columns differ in length. Give each a value a row.")
        return [{key: values[row] for key, values in columns.items()} for row in index]
    tables = [
        key
        for key, value in document.items()
        if isinstance(value, list) and all(isinstance(row, dict) for row in value)
    ]
    if len(tables) > 1:
        raise InputError(
            f"{name} holds several lists of rows ({', '.join(tables)}). Save each as its own file."
        )
    return list(document[tables[0]]) if tables else [document]


def _too_deep(where: str) -> InputError:
    return InputError(f"{where}: its lists and objects are nested too deeply. Flatten them.")


def _broken(where: str, error: json.JSONDecodeError, fix: str) -> InputError:
    return InputError(f"{where}: not valid JSON ({error.msg}, column {error.colno}). {fix}")
