"""Lists and objects that JSON, Python or NumPy printed into a cell, read back."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from promptgraft.data.records import MAX_FIELD_CHARACTERS, Unreadable, is_blank

JSON_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)  # 1.50 stays 1.50.

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_OPENING = re.compile(rf"\s*(?:[\[{{]|array\(\[|\(\s*{_QUOTED}\s*,)")
_SURE_OPENING = re.compile(
    rf"""[\[\s]*(?:\{{\s*{_QUOTED}\s*:|\[\s*{_QUOTED}[\s,]+['"]|\[\w+\(\w+=)"""
)
# Commas count as spaces: NumPy prints ['a' 'b'], which Python would join into 'ab'.
_TOKEN = re.compile(
    rf"""[\s,]*+(?:dtype=(?:\w+|{_QUOTED}))?(?:u?({_QUOTED})|([\w.]*\(|\w+=|<NA>|[\w.+-]+|\S))""",
    re.S,
)
_NUMBER = re.compile(r"-?\d+\.?\d*(e[+-]?\d+)?")
_WORDS = {"True": True, "False": False, **dict.fromkeys(("None", "nan", "NaT", "<NA>"))}
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_COLON = object()


def _may_be_printed(cell: object) -> bool:
    return isinstance(cell, str) and _OPENING.match(cell) is not None


def _is_surely_printed(cell: str) -> bool:
    """Whether it begins and ends as no sentence does, even if its middle cannot be read."""
    return _SURE_OPENING.match(cell) is not None and cell.rstrip().endswith(("]", "}"))


def parse_printed(cell: Any) -> Any:
    """The list or object that a cell spells, or else the cell itself. Numbers stay text."""
    if not _may_be_printed(cell) or len(cell) > MAX_FIELD_CHARACTERS:
        return cell
    try:
        return JSON_DECODER.decode(cell)
    except (ValueError, RecursionError):
        pass
    try:
        (value,) = _values(_TOKEN.finditer(cell.strip()), closer=None)
    except (SyntaxError, TypeError, ValueError, RecursionError):
        return cell
    return value


def read_printed(cells: list[Any], is_quoted: Callable[[int], bool]) -> list[int]:
    """Put lists and objects in place of the cells that spell them. Return the doubtful rows.

    Among plain texts, `[1]` and `['x']` are more likely texts too, and so is a cell that
    `is_quoted` finds elsewhere in its row.
    """
    rows = [row for row, cell in enumerate(cells) if _may_be_printed(cell) and not is_quoted(row)]
    if not rows:
        return []
    parsed = {row: parse_printed(cells[row]) for row in rows}
    structures = sum(not isinstance(value, str) for value in parsed.values())
    mostly = 2 * structures > sum(not is_blank(cell) for cell in cells)
    doubtful = []
    for row, value in parsed.items():
        cell = cells[row].strip()
        if isinstance(value, str):
            if _is_surely_printed(cell) or (mostly and cell.lstrip("[{ ").startswith(("'", '"'))):
                cells[row] = Unreadable(
                    f"{cell[:60]} begins as a list or an object, and is not a whole one. Write it "
                    'as JSON, as in ["one", "two"]'
                )
        elif mostly or _holds_object(value):
            cells[row] = value
        elif "'" in cell or '"' in cell:
            cells[row] = value if _is_surely_printed(cell) or len(value) > 1 else cell
            doubtful.append(row)
    return doubtful


def _holds_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, Mapping) and item for item in items)


def _values(tokens: Iterator[re.Match[str]], closer: str | None) -> list[Any]:
    values: list[Any] = []
    for token in tokens:
        quoted, word = token.groups()
        if quoted:
            values.append(_unquoted(quoted))
        elif word == closer:
            return values
        elif word[-1] in _CLOSERS:
            values.append(_closed(word, _values(tokens, _CLOSERS[word[-1]])))
        elif word == ":" and closer == "}":
            values.append(_COLON)
        elif word[-1] == "=" and closer == ")":  # As in LangChain's Document(page_content='...').
            values += [word[:-1], _COLON]
        elif word in _WORDS or _NUMBER.fullmatch(word):
            values.append(_WORDS.get(word, word))
        else:
            raise ValueError(word)
    if closer:
        raise ValueError(closer)
    return values


def _closed(opener: str, values: list[Any]) -> Any:
    if _COLON in values:
        if any(mark is not _COLON for mark in values[1::3]):
            raise ValueError(opener)
        return dict(zip(values[::3], values[2::3], strict=True))
    if opener == "{" and any(_NUMBER.fullmatch(value) for value in values):
        raise ValueError(opener)  # {1, 2} is how people write a set in mathematics, too.
    # As in array([...]), np.str_('a') and UUID('...').
    return values[0] if len(opener) > 1 and len(values) == 1 else values


def _unquoted(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    with warnings.catch_warnings(action="ignore"):
        text: str = ast.literal_eval(literal.replace("\\/", "/"))
    # JSON escapes an emoji as two halves, which Python leaves apart.
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
