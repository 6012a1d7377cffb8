"""One answer's exact match and F1, under SQuAD's rule or one that suits any script."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

ScoringRule = Literal["unicode", "squad"]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts with no spaces between words.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\U00020000-\U000323af]"
)


class Scorer(NamedTuple):
    rule: ScoringRule = "squad"
    ranked: bool = False  # The prediction is one of the row's options.

    @property
    def by_identity(self) -> bool:
        return self.ranked and self.rule != "squad"

    def __call__(self, prediction: str | None, answers: Sequence[str]) -> tuple[float, float]:
        """EM and F1, each against its best answer. None and no answers mean there is none."""
        if prediction is None or not answers:
            return (float(prediction is None and not answers),) * 2
        if self.by_identity:
            return (float(prediction in answers),) * 2
        pairs = [self.words(prediction, answer) for answer in answers]
        return float(any(a == b for a, b in pairs)), max(_overlap(*pair) for pair in pairs)

    def words(self, prediction: str, answer: str) -> tuple[list[str], list[str]]:
        if self.rule == "squad":
            return normalize(prediction).split(), normalize(answer).split()
        # The most that can be dropped from both while the right answer keeps a word.
        levels = list(zip(_ever_more_kept(prediction), _ever_more_kept(answer), strict=True))
        return next((pair for pair in levels if pair[1]), levels[-1])


def normalize(text: str) -> str:
    """SQuAD's."""
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def _ever_more_kept(text: str) -> list[list[str]]:
    """Its words without articles and punctuation, with the articles, and with both."""
    whole = unicodedata.normalize("NFKC", text).casefold()
    bare = whole.translate(_NO_PUNCTUATION)
    if not bare.isascii():
        bare = "".join(c for c in bare if not unicodedata.category(c).startswith("P"))
    bare, whole = (UNSPACED.sub(r" \g<0> ", own) for own in (bare, whole))
    return [_ARTICLE.sub(" ", bare).split(), bare.split(), whole.split()]


def _overlap(predicted: list[str], expected: list[str]) -> float:
    words = len(predicted) + len(expected)
    return 2 * (Counter(predicted) & Counter(expected)).total() / words if words else 1.0
