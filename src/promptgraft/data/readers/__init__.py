"""Files and in-memory tables to flat records. No reader guesses a value's type."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from promptgraft.data.options import ReadOptions
from promptgraft.data.readers.delimited import read_delimited
from promptgraft.data.readers.frames import read_parquet
from promptgraft.data.readers.json_rows import read_json, read_json_lines
from promptgraft.data.readers.nesting import attach_label_file, flatten
from promptgraft.data.readers.opening import decode_text, opened
from promptgraft.data.readers.workbook import read_workbook
from promptgraft.data.records import BLANK_ROW, Record
from promptgraft.errors import InputError
from promptgraft.progress import announce_unused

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
    given = []
    if options.sheet is not None:
        given.append("--sheet")
    if options.encoding != ReadOptions().encoding:
        given.append("--encoding")
    suffixes = {data_suffix(file) for file in files}
    text = suffixes & _TEXT_READERS.keys() or any(_label_file(file).is_file() for file in files)
    rules = [
        (".xlsx" not in suffixes, ["--sheet"], f"no workbook is read for {name}"),
        (not text, ["--encoding"], f"no text file is read for {name}"),
    ]
    announce_unused(given, rules)


def _label_file(path: Path) -> Path:
    return path.with_name(f"{Path(path.name.removesuffix('.gz')).stem}-labels.lst")


def read_records(path: Path, options: ReadOptions) -> list[Record]:
    records = [row for row in read_in_place(path, options) if row.fields is not BLANK_ROW]
    if (label_file := _label_file(path)).is_file():
        with opened(label_file) as file:
            labels = decode_text(file.read(), label_file, options)
        return attach_label_file(records, labels, str(label_file))
    return records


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
