"""Typed tables: Parquet files, data frames and other rows already in memory."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from promptgraft.data.fields.columns import match_columns
from promptgraft.data.options import ReadOptions
from promptgraft.data.readers.nesting import TRIVIA_COLUMNS
from promptgraft.data.records import Record, Unreadable, as_record, plain
from promptgraft.errors import InputError

Repairs = dict[str, Callable[[Any], Any]]  # For the columns whose type says more than their values.

_FLOAT32 = ("float", "float32", "float[pyarrow]")


def read_parquet(file: BinaryIO, name: str, options: ReadOptions) -> Iterator[Record]:
    """A few rows at a time, so that flattening can drop what it does not need as they come."""
    import pyarrow.parquet

    try:
        # Without a buffer size it would read each row group's columns whole.
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        if set(parquet.schema_arrow.names) >= TRIVIA_COLUMNS:
            columns = ["question", "question_id", "answer", "search_results.search_context"]
            batches = parquet.iter_batches(16, columns=columns)
        else:
            batches = parquet.iter_batches(1024)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from _records(rows, _arrow_repairs(parquet.schema_arrow, options), name, options)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not readable Parquet ({error}). Write it again.") from None


def read_rows(table: Any, name: str, options: ReadOptions) -> Iterator[Record]:
    repairs: Repairs = {}
    if hasattr(table, "to_pylist") and hasattr(table, "schema"):  # pyarrow
        rows, repairs = table.to_pylist(), _arrow_repairs(table.schema, options)
    elif hasattr(table, "to_dicts"):  # polars
        rows, repairs = table.to_dicts(), _float_repairs(table.schema.items())
    elif hasattr(table, "notna") and hasattr(table, "columns"):  # pandas
        rows, repairs = table.to_dict("records"), _float_repairs(table.dtypes.items())
    elif isinstance(table, Iterable):
        rows, features = table, getattr(table, "features", None)
        if (schema := getattr(features, "arrow_schema", None)) is not None:  # datasets
            repairs = _arrow_repairs(schema, options)
    else:
        raise InputError(f"{name}: cannot read a {type(table).__name__}. Pass a path or rows.")
    return _records(rows, repairs, name, options)


def _records(
    rows: Iterable[Any], repairs: Repairs, name: str, options: ReadOptions
) -> Iterator[Record]:
    for number, row in enumerate(rows, start=1):
        if repairs:
            row = {**row, **{key: fix(row[key]) for key, fix in repairs.items() if key in row}}
        yield as_record(f"{name}, row {number}", row, options.no_header)


def _float_repairs(types: Iterable[tuple[str, object]]) -> Repairs:
    def narrowed(value: Any) -> Any:
        return np.float32(value) if isinstance(value, float) else value

    return {name: narrowed for name, kind in types if str(kind).lower() in _FLOAT32}


def _arrow_repairs(schema: Any, options: ReadOptions) -> Repairs:
    """`datasets` stores a ClassLabel as a number, and its names in the schema's metadata."""
    repairs = _float_repairs((field.name, field.type) for field in schema)
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
    except (AttributeError, KeyError, TypeError, ValueError):
        return repairs
    has_choices = "choices" in match_columns(schema.names, options)
    for column, feature in features:
        inner = feature.get("feature", feature) if isinstance(feature, Mapping) else None
        if not isinstance(inner, Mapping) or inner.get("_type") != "ClassLabel":
            continue
        names = inner.get("names") or ()
        if names and not (has_choices and _only_count(names, options)):
            repairs[column] = partial(_class_name, names)
    return repairs


def _only_count(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether names such as choice1 and choice2 say no more than their own numbers do."""
    digits = [re.sub(r"^\D*", "", name) for name in names]
    counts = ([str(first + place) for place in range(len(names))] for first in (0, 1))
    return options.labels == "from-0" or digits in counts


def _class_name(names: Sequence[str], number: Any) -> Any:
    number = plain(number)
    if isinstance(number, list):
        return [_class_name(names, each) for each in number]
    if not isinstance(number, int):
        return number
    if number >= len(names):
        return Unreadable(f"the class {number} is not among the {len(names)} named. Correct it")
    return names[number] if number >= 0 else None  # -1 is unlabelled.
