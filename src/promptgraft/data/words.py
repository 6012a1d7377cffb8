"""What a text says, whichever way it was typed: its letters, numbers and symbols.

Stored scores and prompt files rest on this, so another rule needs another name.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts with no spaces between words.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\U00020000-\U000323af]"
)

_INNER_CAPITAL = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]|I[Dd]$)")
_MINUS = "\N{MINUS SIGN}"
_EDGE = "\0"  # Between the parts of one word, as in 5|mg.
_PLAIN = str.maketrans("\u2010\u2011\u2012\u2013\N{FRACTION SLASH}", "----/") | str.maketrans(
    "\u2018\u2019\u201c\u201d", "''\"\""
)
# NFKC alone would make 11/2 of one and a half, and 102 of ten squared.
_BEFORE_FRACTION = re.compile(r"(?<=\d)(?=[\xbc-\xbe\u2150-\u215e])")
_BEFORE_POWER = re.compile(r"(?<=\d)(?=[\xb2\xb3\xb9\u2070\u2074-\u207b])")
# Before a number or a word, or after a word, as in -7, -x, O- and O(-). Any other hyphen joins
# two words or is a dash.
_SIGN = re.compile(r"-(?:(?<![\w)-]-)(?=[$\xa2-\xa5\u20a0-\u20c0]?\.?\w|\))|(?<=\w-)(?![\w-]))")
_TAG_OR_PLUS = re.compile(r"[#@](?<!\w.)(?=\w)|^\+(?=\.?\d)")
_MARKUP = re.compile(r"(?<![\w*$])(\*+|\$)(?=\S)([^*$]+)(?<=\S)\1(?![\w*$])")  # **bold**, $maths$
_OPENING_QUOTE = re.compile(r"""(?<!\S)['"]""")
_DIGITS = r"(?:\d+|\.(?<![\w.]\.)\d+)(?:[.,]\d+)*(?:e[-+]?\d+)?"
_SEPARATOR = re.compile(rf" ?((?<!\de)[-{_MINUS}/:]) ?")
_NUMBER = re.compile(rf"(?=[\d.])({_DIGITS}(?: ?[-{_MINUS}/:] ?{_DIGITS})*)")
_SPACE_BESIDE_WORD = re.compile(r" (?:(?!\d)|(?<!\d ))")
_THOUSANDS = re.compile(r"[1-9](\d{0,2}(,\d{3})*|\d?(,\d\d)+),\d{3}(\.\d+)?")
_DECIMAL = re.compile(r"(\d*)(\.\d+|,\d\d?)")
_SYMBOLS = "#%&*/@\\{}\N{PER MILLE SIGN}\N{PRIME}"  # Unicode files these under punctuation.
_QUOTES = "`\N{MODIFIER LETTER APOSTROPHE}"  # And these elsewhere.

Word = tuple[str, ...]  # Its runs of letters, its numbers and its symbols.


class _Characters(dict[int, str]):
    """For `str.translate`: it drops what punctuates prose, and sets each symbol apart."""

    def __missing__(self, code: int) -> str:
        letter, kind = chr(code), unicodedata.category(chr(code))
        if letter in _SYMBOLS or (kind[0] == "S" and letter not in _QUOTES):
            letter = f"{_EDGE}{letter}{_EDGE}"
        elif kind[0] == "P" or kind == "Cf" or letter in _QUOTES:
            letter = ""
        return self.setdefault(code, letter)


_CHARACTERS = _Characters()


def words(text: str) -> list[Word]:
    return [tuple(filter(None, word.split(_EDGE))) for word in _parted(text).split()]


@lru_cache(maxsize=4096)  # Many questions share a context.
def plain_form(text: str) -> str:
    """The same for texts that differ only in case, spacing, punctuation or how a number is
    written."""
    parts = " ".join(_parted(text).replace(_EDGE, " ").split())
    return _SPACE_BESIDE_WORD.sub("", parts) or text.strip()


def _parted(text: str) -> str:
    if not text.isascii():
        text = _BEFORE_POWER.sub("^", _BEFORE_FRACTION.sub(" ", text))
        text = unicodedata.normalize("NFKC", text.replace("\N{ACUTE ACCENT}", "'"))
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(_PLAIN))
        text = UNSPACED.sub(r" \g<0> ", re.sub(r"(?<=\d)\N{EM DASH}(?=\d)", "-", text))
    text = " ".join(text.casefold().replace(_EDGE, " ").split())
    text = _MARKUP.sub(r"\2", text).replace("!=", "\N{NOT EQUAL TO}")
    if not _OPENING_QUOTE.search(text):  # Then they are feet and inches.
        text = re.sub(
            r"(?<=\d)'(?![^\W\d])", "\N{PRIME}", re.sub(r'(?<=\d)"', "\N{PRIME}" * 2, text)
        )
    parts = _NUMBER.split(_SIGN.sub(_MINUS, _TAG_OR_PLUS.sub("", text)))
    parts[::2] = [between.translate(_CHARACTERS) for between in parts[::2]]
    parts[1::2] = ["".join(map(_value, _SEPARATOR.split(number))) for number in parts[1::2]]
    return _EDGE.join(parts)


def _value(number: str) -> str:
    """Leading zeros stay, since 007 is a code. So does a comma that may be a decimal one."""
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    if decimal := _DECIMAL.fullmatch(number):
        return f"{decimal[1] or 0}{decimal[2]}".rstrip("0").rstrip(".,")
    return number.replace(_MINUS, "-").replace(",", " ")  # Any other comma parts a list.


def readable(name: str) -> str:
    """`card_is_late`, `CardIsLate` and `CARD_IS_LATE` as `card is late`. Whatever has a space in
    it is words already."""
    words = _INNER_CAPITAL.sub(" ", name).replace("_", " ").split()
    return " ".join(words).lower() if len(words) > 1 and " " not in name else name


def readable_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """All in one style, or a model favours the odd one out. Labels stay apart."""
    words = tuple(map(readable, labels))
    # Short capitals alone, such as HR and IT, are read best as they are.
    if words != tuple(labels) or any(label.isupper() and len(label) > 4 for label in labels):
        words = tuple(word.lower() for word in words)
    return words if len({word.casefold() for word in words}) == len(words) else tuple(labels)
