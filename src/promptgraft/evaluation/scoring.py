"""One answer's exact match and F1, under each of the rules that docs/answers.md describes."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import NamedTuple

from promptgraft.data.words import UNSPACED, Word, words
from promptgraft.settings import DecodeSettings, ScoringRule

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_ARTICLES = {("a",), ("an",), ("the",)}


class Scorer(NamedTuple):
    rule: ScoringRule = "squad"
    ranked: bool = False  # The prediction is one of the row's options.

    @classmethod
    def of(cls, decoding: DecodeSettings, closed: bool) -> "Scorer":
        return cls(decoding.scoring, decoding.mode(closed) == "rank")

    @property
    def by_identity(self) -> bool:
        return self.ranked and self.rule != "squad"

    def __call__(self, prediction: str | None, answers: Sequence[str]) -> tuple[float, float]:
        """EM and F1, each against its best answer. None and no answers mean there is none."""
        if prediction is None or not answers:
            return (float(prediction is None and not answers),) * 2
        if self.by_identity:
            return (float(prediction in answers),) * 2
        ems, f1s = zip(*(_RULES[self.rule](prediction, answer) for answer in answers), strict=True)
        return max(ems), max(f1s)


def normalize(text: str) -> str:
    """SQuAD's."""
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def _by_squad(prediction: str, answer: str) -> tuple[float, float]:
    return _compared(normalize(prediction).split(), normalize(answer).split())


def _by_values(prediction: str, answer: str) -> tuple[float, float]:
    predicted, expected = words(prediction), words(answer)
    if not expected:  # The answer is punctuation.
        return _compared(prediction.split(), answer.split())
    if not _ARTICLES.issuperset(expected):
        predicted, expected = _without_articles(predicted), _without_articles(expected)
    same = [*chain(*predicted)] == [*chain(*expected)]  # However it is spaced: 5mg is 5 mg.
    return (1.0, 1.0) if same else _compared(predicted, expected)


def _without_articles(every: list[Word]) -> list[Word]:
    """An article stands before another word. The A of "vitamin A" is none."""
    return [word for word in every[:-1] if word not in _ARTICLES] + every[-1:]


def _by_unicode(prediction: str, answer: str) -> tuple[float, float]:
    """It drops the most that can be dropped from both while the right answer keeps a word."""
    levels = list(zip(_ever_more_kept(prediction), _ever_more_kept(answer), strict=True))
    return _compared(*next((pair for pair in levels if pair[1]), levels[-1]))


def _ever_more_kept(text: str) -> list[list[str]]:
    """Its words without articles and punctuation, with the articles, and with both."""
    whole = unicodedata.normalize("NFKC", text).casefold()
    bare = whole.translate(_NO_PUNCTUATION)
    if not bare.isascii():
        bare = "".join(c for c in bare if not unicodedata.category(c).startswith("P"))
    bare, whole = (UNSPACED.sub(r" \g<0> ", form) for form in (bare, whole))
    return [_ARTICLE.sub(" ", bare).split(), bare.split(), whole.split()]


def _compared(predicted: Sequence[Hashable], expected: Sequence[Hashable]) -> tuple[float, float]:
    count, shared = len(predicted) + len(expected), Counter(predicted) & Counter(expected)
    return float(predicted == expected), 2 * shared.total() / count if count else 1.0


_RULES = {"values": _by_values, "unicode": _by_unicode, "squad": _by_squad}
