"""A row as a reader found it, and the one place where its values become text."""

import ast
import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from promptgraft.data.limits import MAX_FIELD_CHARACTERS
from promptgraft.errors import InputError

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_LIST = rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]"
# A list as JSON, Python or NumPy prints it into a cell, bare or as SQuAD's {"text": [...], ...}.
_LIST_CELL = re.compile(rf"""({_LIST})|\{{.*?['"]text['"]:\s*(?:array\()?({_LIST}).*\}}""", re.S)
_SURROGATE = re.compile("[\ud800-\udfff]")

BLANK_ROW: Mapping[str, Any] = {}  # The fields of a sheet's empty row, known by identity.


class Record(NamedTuple):
    where: str  # The file and the line, for messages.
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class Unreadable:
    """A cell with no sure reading. It is an error only if its column is used."""

    reason: str


def as_record(where: str, row: object) -> Record:
    if not isinstance(row, Mapping):
        raise InputError(
            f"{where}: a row must have named fields, "
            'as in {"question": "...", "answer": "..."}, '
            f"and this is {str(row)[:60]!r}."
        )
    return Record(where, {str(name): value for name, value in row.items()})


def plain(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def is_blank(value: object) -> bool:
    value = plain(value)
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | tuple):
        return not value
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: object, where: str, role: str) -> str:
    value = plain(value)
    if is_blank(value):
        return ""
    if isinstance(value, Unreadable):
        raise InputError(f"{where}: {value.reason}.")
    if isinstance(value, Mapping | list | tuple | bytes):
        raise InputError(
            f"{where}: the {role} is {str(value)[:60]}, not text. "
            f"Write it as text, or name another column with --column {role}=NAME."
        )
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # A data frame turns whole numbers to floats if one is missing.
    if isinstance(value, str) and len(value) > MAX_FIELD_CHARACTERS:
        raise InputError(
            f"{where}: the {role} is over {MAX_FIELD_CHARACTERS:,} characters long. Shorten it, or "
            "look for a quote that was never closed."
        )
    text = str(value).strip().replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError(
            f"{where}: the {role} holds half of a Unicode pair. Delete that character."
        )
    return text


def parse_list_cell(cell: object) -> list[str] | None:
    """The strings of a list that was printed into one cell, or None if it is no such list."""
    match = _LIST_CELL.fullmatch(cell.strip()) if isinstance(cell, str) else None
    if match is None:
        return None
    # One at a time: Python would join NumPy's ['a' 'b'], which has no commas, into 'ab'.
    literals = re.findall(_QUOTED, match[1] or match[2])
    try:
        with warnings.catch_warnings(action="ignore"):
            texts = [ast.literal_eval(literal.replace("\\/", "/")) for literal in literals]
        # JSON escapes an emoji as two halves, which Python leaves apart.
        return [text.encode("utf-16", "surrogatepass").decode("utf-16") for text in texts]
    except (SyntaxError, ValueError):
        return None
