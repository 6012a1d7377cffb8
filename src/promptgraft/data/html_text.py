"""Quizzes that were saved as HTML, to the text that their users saw."""

import html
import re
from collections.abc import Callable, Sequence

from promptgraft.data.drafts import Draft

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


def decode_html(drafts: Sequence[Draft]) -> list[str]:
    """Rewrite the drafts in place if the whole file is HTML, and say so.

    A file with contexts stays as it is: answers and their spans must match those as written.
    """
    if not drafts or any(draft.context for draft in drafts):
        return []
    texts = [text for draft in drafts for text in _texts(draft) if "&" in text or "<" in text]
    decode: Callable[[str], str]
    if all(_PARAGRAPH.fullmatch(draft.question) for draft in drafts):
        decode = without_html
    elif _are_escaped(texts):
        decode = _unescaped
    else:
        return []
    if (sample := next((text for text in texts if decode(text) != text), None)) is None:
        return []
    for draft in drafts:
        draft.question, draft.candidate = decode(draft.question), decode(draft.candidate)
        draft.answers = tuple(map(decode, draft.answers))
        draft.choices = tuple(map(decode, draft.choices))
    return [f"its text is HTML, so {sample[:60]!r} was read as {decode(sample)[:60]!r}."]


def _texts(draft: Draft) -> tuple[str, ...]:
    return draft.question, draft.candidate, *draft.answers, *draft.choices


def _are_escaped(texts: Sequence[str]) -> bool:
    """Escaping leaves no bare & or <. An entity alone may answer a question about entities."""
    rests = [ENTITY.sub("", text) for text in texts]
    return any(rests) and not any("&" in rest or "<" in rest for rest in rests)
