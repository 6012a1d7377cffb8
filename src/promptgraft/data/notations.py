"""Answer cells that spell several answers, or options and their verdicts, in one text."""

import re
from typing import Any

from promptgraft.data.limits import MAX_FIELD_CHARACTERS
from promptgraft.data.paths import column_key
from promptgraft.data.verdicts import NO_RESPONSE

_VERDICT = re.compile(r"(?i)(?:\A|[,;|\n])[ \t]*(right|correct|wrong|incorrect):")
_CHECK = re.compile(r"([a-z][a-z\d-]*)(?:\([\d.]+\))?:(?!//)\s*(.*)", re.S)
_MATCHING = re.compile("i?(equals|contains)(-any)?")


def tagged_options(cell: Any) -> Any:
    """`Right:a,Wrong:b` as a list of objects with a flag. Any other cell is unchanged."""
    if not _is_text(cell) or not _VERDICT.match(cell):
        return cell
    _, *parts = _VERDICT.split(cell)
    options = [
        {"text": re.sub(r'(?s)\A"(.*)"\Z', r"\1", text.strip()), "correct": verdict}
        for verdict, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    return options if len(options) > 1 else cell


def spelled_answers(cells: list[Any], column: str) -> list[Any]:
    """A column's cells, with what each spells in its place."""
    if column_key(column).startswith("expected"):  # Elsewhere, "contains: nuts" is an answer.
        checks = [_CHECK.fullmatch(cell.strip()) if _is_text(cell) else None for cell in cells]
        if any(check and _MATCHING.fullmatch(check[1]) for check in checks):
            cells = [_checked(c) if c else cell for c, cell in zip(checks, cells, strict=True)]
    return [
        cell.split("<OR>") if _is_text(cell) and "<OR>" in cell else tagged_options(cell)
        for cell in cells
    ]


def _checked(check: re.Match[str]) -> Any:
    """A check such as `not-contains: x` or `regex: x` names no answer."""
    if not (kind := _MATCHING.fullmatch(check[1])):
        return NO_RESPONSE
    return check[2].split(",") if kind[2] else check[2]


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) <= MAX_FIELD_CHARACTERS
