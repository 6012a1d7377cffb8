"""Where an answer stands in its context."""

import re
from collections.abc import Sequence

from promptgraft.data.words import UNSPACED

Span = tuple[int, int]

_WORD = re.compile(r"\w+")
_NO_WORD_BEFORE = rf"(?:(?<!\w)(?<!\d[.,](?=\d))|(?<={UNSPACED.pattern}))"
_NO_WORD_AFTER = rf"(?:(?!\w)(?!(?<=\d)[.,]\d)|(?={UNSPACED.pattern}))"


def find_span(answer: str, context: str, start: int, stop: int) -> Span | None:
    """Its first whole-word match in the part that the model read. A tokenizer changes spacing, and
    a model may change case, so those count only when there is a choice."""
    if not (letters := "".join(answer.split())):
        return None
    loose = r"\s*".join(map(re.escape, letters))
    before, after = (
        edge if letter.isalnum() and not UNSPACED.match(letter) else ""
        for letter, edge in ((letters[0], _NO_WORD_BEFORE), (letters[-1], _NO_WORD_AFTER))
    )
    for text, flags in ((re.escape(answer), 0), (loose, 0), (loose, re.IGNORECASE)):
        if found := re.compile(before + text + after, flags).search(context, start, stop):
            return found.span()
    return None


def holds_answer(context: str, answers: Sequence[str]) -> bool:
    """Whether an answer stands in the context as whole words."""

    def words(text: str) -> str:
        return f" {' '.join(_WORD.findall(text.casefold()))} "

    whole = words(context)
    # Chinese and Japanese have no spaces to find words by.
    return bool(context) and any(
        words(answer) in whole
        or (not answer.isascii() and answer in context)
        or (not context.isascii() and bool(find_span(answer, context, 0, len(context))))
        for answer in answers
    )
