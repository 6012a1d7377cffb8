"""Quizzes that were saved as HTML, to the text that their users saw."""

import html
import re
from collections.abc import Callable, Sequence

from promptgraft.data.fields.raw_rows import RawRow

ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z\d]{1,30});")

# Only tags that carry no meaning. Without its tags, 10<sup>2</sup> would be 102.
_BREAKS = re.compile(r"(?i)(?:</?(?:p|div|br)(?:\s[^<>]*)?/?>\s*)+")
_STYLES = re.compile(r"(?i)</?(?:b|i|u|em|strong|span|font)(?:\s[^<>]*)?>")
_PARAGRAPH = re.compile(r"(?is)<(p|div)[\s>].*</(p|div)>")


def without_html(text: str) -> str:
    shown = _unescaped(_BREAKS.sub(" ", _STYLES.sub("", text)))
    return shown or text  # A tag alone is the answer to a question about tags.


def _unescaped(text: str) -> str:
    """`html.unescape` alone would also take the `&copy` of an address, with no semicolon."""
    text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()


def decode_html(rows: Sequence[RawRow]) -> list[str]:
    """Rewrite the rows in place if the whole file is HTML, and say so.

    A file with contexts stays as it is: answers and their spans must match those as written.
    """
    if not rows or any(row.context for row in rows):
        return []
    texts = [text for row in rows for text in _texts(row) if "&" in text or "<" in text]
    decode: Callable[[str], str]
    if all(_PARAGRAPH.fullmatch(row.question) for row in rows):
        decode = without_html
    elif _are_escaped(texts):
        decode = _unescaped
    else:
        return []
    if (sample := next((text for text in texts if decode(text) != text), None)) is None:
        return []
    for row in rows:
        row.question, row.candidate = decode(row.question), decode(row.candidate)
        row.answers = tuple(map(decode, row.answers))
        row.choices = tuple(map(decode, row.choices))
    return [f"its text is HTML, so {sample[:60]!r} was read as {decode(sample)[:60]!r}."]


def _texts(row: RawRow) -> tuple[str, ...]:
    return row.question, row.candidate, *row.answers, *row.choices


def _are_escaped(texts: Sequence[str]) -> bool:
    """Escaping leaves no bare & or <. An entity alone may answer a question about entities."""
    rests = [ENTITY.sub("", text) for text in texts]
    return any(rests) and not any("&" in rest or "<" in rest for rest in rests)
