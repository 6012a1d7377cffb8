"""Cut a long context into overlapping windows, and find those that are worth reading."""

import logging
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from promptgraft.data.words import UNSPACED
from promptgraft.text.tokens import Tokenizer

_OVERLAP = 0.25  # Of a window. An answer that is shorter stands whole in one of them.
_STEM = 5  # Letters of a word that count. A crude stemmer, but one for any language.
_WORD = re.compile(r"\w+")


class Window(NamedTuple):
    start: int  # In the context's characters.
    stop: int
    relevance: float  # Its BM25 score over the best window's.


class Document:
    def __init__(self, tokenizer: Tokenizer, text: str, window_tokens: int) -> None:
        import bm25s  # Here, because most tasks have no long context.

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets itself to DEBUG.
        self._spans = [Window(a, b, 0) for a, b in _window_spans(text, tokenizer, window_tokens)]
        self._index = bm25s.BM25()
        terms = [_terms(text[start:stop]) or ["_"] for start, stop, _ in self._spans]
        self._index.index(terms, show_progress=False)

    def windows(self, query: str) -> list[Window]:
        """All of them, the most relevant first. A tie goes to the earlier one."""
        terms = [*dict.fromkeys(_terms(query))]
        scores = self._index.get_scores(terms) if terms else np.zeros(len(self._spans))
        shares = scores / (scores.max() or 1)
        order = np.argsort(-scores, kind="stable")
        return [self._spans[index]._replace(relevance=float(shares[index])) for index in order]


def _window_spans(text: str, tokenizer: Tokenizer, size: int) -> list[tuple[int, int]]:
    """Evenly spaced, so that the last is as full as the others."""
    starts = [start for start, _ in tokenizer.tokenize([text])[0].spans] + [len(text)]
    tokens = len(starts) - 1
    count = 1 + int(np.ceil(max(0, tokens - size) / (size * (1 - _OVERLAP))))
    firsts = np.linspace(0, max(0, tokens - size), count).round().astype(int)
    return [
        _at_words(text, starts[first] if first else 0, starts[min(first + size, tokens)])
        for first in firsts
    ]


def _at_words(text: str, start: int, stop: int) -> tuple[int, int]:
    """Without a part of a word at either end, where spaces are near enough to tell."""
    reach = min(30, (stop - start) // 8)
    if start and (gap := re.search(r"\s+", text[start - 1 : start + reach])):
        start += gap.end() - 1
    if stop < len(text) and (gap := re.search(r"\s\S*$", text[stop - reach : stop + 1])):
        stop += gap.start() - reach
    return start, stop


def _terms(text: str) -> list[str]:
    spaced = UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text).casefold())
    return [word[:_STEM] for word in _WORD.findall(spaced)]
