"""A row as a reader found it, and the one place where its values become text."""

import datetime
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any, NamedTuple

from promptgraft.errors import InputError

# Bounds far above real data. Past them a file is broken, and reading on would only be slow.
MAX_FIELD_CHARACTERS = 2_000_000
MAX_NESTING = 32  # Of the lists and objects inside a field.
MAX_CHOICES = 1_000

_SURROGATE = re.compile("[\ud800-\udfff]")
_PLAIN_TYPES = {str, int, bool, list, dict, type(None)}

BLANK_ROW: Mapping[str, Any] = {}  # The fields of a sheet's empty row, known by identity.


class Record(NamedTuple):
    where: str  # The file and the line, for messages.
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class Unreadable:
    """A cell with no sure reading. It is an error only if its column is used."""

    reason: str


class ColumnsNotFoundError(InputError):
    """The file may be sound, and readable by other columns."""


class ColumnError(ColumnsNotFoundError):
    """A role cannot be read from the columns it has. Other columns or paths may do."""

    def __init__(self, where: str, role: str, cause: str, fix: str) -> None:
        super().__init__(f"{where}: {cause}. {fix}")
        self.where, self.role, self.cause, self.fix = where, role, cause, fix

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def column_flag(role: str, *names: str) -> str:
    """Quoted, so that it can be pasted into a shell."""
    return f"--column {shlex.quote(role + '=' + ','.join(names))}"


def as_record(where: str, row: Any, no_header: bool = False) -> Record:
    if type(row) is not dict:
        if hasattr(row, "_asdict"):  # A named tuple
            row = row._asdict()
        elif hasattr(row, "to_dict"):  # A pandas row
            row = row.to_dict()
        elif getattr(getattr(row, "dtype", None), "names", None):  # A NumPy record
            row = dict(zip(row.dtype.names, row, strict=True))
    if no_header:
        if isinstance(row, Mapping) and all(isinstance(name, int) for name in row):
            row = list(row.values())  # pandas numbers nameless columns from 0.
        if isinstance(cells := plain(row), list):
            row = dict(enumerate(cells, start=1))
    if not isinstance(row, Mapping):
        is_list = isinstance(plain(row), list)
        by_number = " To name its cells by number, pass --no-header." if is_list else ""
        raise InputError(
            f"{where}: a row must have named fields, "
            'as in {"question": "...", "answer": "..."}, '
            f"and this is {str(row)[:60]!r}.{by_number}"
        )
    return Record(where, {str(name): value for name, value in row.items()})


def plain(value: Any) -> Any:
    """A value of NumPy, pandas or Arrow as Python's, a tuple as a list, any missing one as None."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        kind = getattr(getattr(value, "dtype", None), "kind", None)
        if kind in ("f", "M") and value.ndim:
            return list(value)
        if kind == "f":
            value = float(str(value))  # Widened as it is, a float32's 2.3 is 2.299999952316284.
        else:  # A date in nanoseconds would become a number.
            value = (value.astype("datetime64[us]") if kind == "M" else value).tolist()
    elif hasattr(value, "as_py"):
        value = value.as_py()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return None if isinstance(value, float) and value != value else value


def is_blank(value: object) -> bool:
    value = plain(value)
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, list | dict) and not value)


def as_text(value: object, where: str, role: str) -> str:
    if type(value) is not str:
        value = _scalar_text(plain(value), where, role)
    if len(value) > MAX_FIELD_CHARACTERS and not value.isspace():
        raise too_long(where, f"the {role}")
    text = value.strip().replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError(
            f"{where}: the {role} holds half of a Unicode pair. Delete that character."
        )
    return text


def too_long(where: str, what: str) -> InputError:
    return InputError(
        f"{where}: {what} is over {MAX_FIELD_CHARACTERS:,} characters long. Shorten it, or look "
        "for a quote that was never closed."
    )


def _scalar_text(value: object, where: str, role: str) -> str:
    if is_blank(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # A data frame turns whole numbers to floats if one is missing.
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, Unreadable):
        raise InputError(f"{where}: {value.reason}.")
    if isinstance(value, Iterable) or is_dataclass(value):
        raise ColumnError(
            where,
            role,
            f"the {role} is {str(value)[:60]}, not text",
            f"Write it as text, or name another column or a path with --column {role}=NAME.",
        )
    if isinstance(value, datetime.datetime):  # A data frame keeps a date as its midnight.
        return str(value).removesuffix(" 00:00:00")
    return str(value)
