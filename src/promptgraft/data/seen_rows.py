"""Recognise the rows that a prompt was trained on. Prompt files store these 64-bit marks, so
their definitions are part of the file format."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from promptgraft.data.example import Example
from promptgraft.data.words import plain_form

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def input_fingerprint(example: Example) -> int:
    """Of what an example asks, blind to case, spacing and the order of its choices. Jobs' keys
    hold it, and so do the prompts of format versions 1 and 2."""
    return _digest(example.question, example.context, example, _folded)


def row_mark(example: Example) -> int:
    """Like the fingerprint, and also blind to punctuation and to Unicode's several forms."""
    return example.mark_with_context or _digest(
        example.question, example.context, example, plain_form
    )


def text_mark(text: str) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(plain_form(text)).encode()).digest()[:8])


def row_marks(examples: Iterable[Example]) -> frozenset[int]:
    """Each row's mark and, with its bits inverted, that of the row without its context."""
    return frozenset(mark for example in examples for mark in _marks_of(example))


def was_seen(example: Example, marks: frozenset[int]) -> bool:
    """A question with another context is another row. With no context on one side it is the
    same row, saved or read without that column."""
    return bool(marks) and any(
        whole in marks or (~bare if whole == bare else bare) in marks
        for whole, bare in _possible_marks(example)
    )


def _marks_of(example: Example) -> tuple[int, int]:
    return row_mark(example), ~_digest(example.question, "", example, plain_form)


def _possible_marks(example: Example) -> Iterator[tuple[int, int]]:
    """With its context and without. Earlier prompts hold fingerprints, which cannot be made blind
    afterwards, so the row is also tried as it would stand in a clean file."""
    whole, inverted = _marks_of(example)
    yield whole, ~inverted
    question = example.question
    yield example.fingerprint, _digest(question, "", example, _folded)
    if not example.mark_with_context:
        for asked in (question, question[:-1] if question.endswith("?") else f"{question}?"):
            yield (
                _digest(asked, example.context, example, _clean),
                _digest(asked, "", example, _clean),
            )


def _digest(question: str, context: str, example: Example, form: Callable[[str], str]) -> int:
    texts = [*map(form, (question, context, example.candidate)), sorted(map(form, example.choices))]
    digest = hashlib.sha256(json.dumps(texts).encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _clean(text: str) -> str:
    return _folded(unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES))
