"""Files and in-memory tables to flat records. No reader guesses a value's type."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from promptgraft.data.options import ReadOptions
from promptgraft.data.readers.delimited import read_delimited
from promptgraft.data.readers.frames import read_parquet, read_rows
from promptgraft.data.readers.json_rows import read_json, read_json_lines
from promptgraft.data.readers.nesting import flatten
from promptgraft.data.readers.opening import decode_text, opened
from promptgraft.data.readers.workbook import read_workbook
from promptgraft.data.records import BLANK_ROW, Record
from promptgraft.errors import InputError
from promptgraft.progress import announce

_TEXT_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
}
_BINARY_READERS = {".parquet": read_parquet, ".xlsx": read_workbook}
SUFFIXES = (*_TEXT_READERS, *_BINARY_READERS)


def data_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def warn_of_unused_options(name: str, files: Sequence[Path], options: ReadOptions) -> None:
    """Rows in memory have no `files`."""
    suffixes = {data_suffix(file) for file in files}
    text = suffixes & _TEXT_READERS.keys() or any(_label_file(file).is_file() for file in files)
    if options.sheet is not None and ".xlsx" not in suffixes:
        announce([f"--sheet has no effect: no workbook is read for {name}."])
    if options.encoding != ReadOptions().encoding and not text:
        announce([f"--encoding has no effect: no text file is read for {name}."])


def _label_file(path: Path) -> Path:
    """SIQA keeps its labels in a file beside the questions, one a line."""
    return path.with_name(f"{Path(path.name.removesuffix('.gz')).stem}-labels.lst")


def read_records(path: Path, options: ReadOptions) -> list[Record]:
    records = [row for row in read_in_place(path, options) if row.fields is not BLANK_ROW]
    if not (name := _label_file(path)).is_file():
        return records
    with opened(name) as file:
        text = decode_text(file.read(), name, options)
    labels = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(labels) != len(records):
        raise InputError(
            f"{name} has {len(labels):,} labels for {len(records):,} rows. Give each row one line."
        )
    return [
        Record(f"{record.where} (label: {name}, line {number})", {**record.fields, "label": label})
        for record, (number, label) in zip(records, labels, strict=True)
    ]


def read_in_place(path: Path, options: ReadOptions) -> list[Record]:
    """With a sheet's empty rows, so that what is written for each row lines up with the file."""
    suffix = data_suffix(path)
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: unknown kind of file. Save it as one of {', '.join(SUFFIXES)}.")
    with opened(path) as file:
        found: Iterable[Record]
        if not file.peek(1):
            found = []
        elif suffix in _BINARY_READERS:
            found = _BINARY_READERS[suffix](file, str(path), options)
        else:
            found = _TEXT_READERS[suffix](
                decode_text(file.read(), path, options), str(path), options
            )
        records = list(flatten(found, options))
    if all(record.fields is BLANK_ROW for record in records):
        raise InputError(
            f"{path} is empty: it has no rows of data. Add some, or name another file."
        )
    return records


def read_table(table: object, name: str, options: ReadOptions) -> list[Record]:
    if not (records := list(flatten(read_rows(table, name, options), options))):
        raise InputError(f"There are no rows in {name}. Pass some.")
    return records
