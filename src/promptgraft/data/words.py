"""What a text says, whichever way it was typed: its letters, numbers and symbols.

Stored scores and the marks in prompt files rest on this, so another rule needs another name.
"""

import re
import unicodedata
from functools import lru_cache

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts with no spaces between words.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\U00020000-\U000323af]"
)

_MINUS = "\N{MINUS SIGN}"
_EDGE = "\0"  # Between the parts of one word, as in 5|mg.
_PLAIN = str.maketrans("\u2010\u2011\u2012\u2013\N{FRACTION SLASH}", "----/")
# NFKC alone would make 11/2 of one and a half, and 102 of ten squared.
_BEFORE_FRACTION = re.compile(r"(?<=\d)(?=[\xbc-\xbe\u2150-\u215e])")
_BEFORE_POWER = re.compile(r"(?<=\d)(?=[\xb2\xb3\xb9\u2070\u2074-\u207b])")
# Before a number or after a word, as in -7, -$7 and O-. Any other hyphen joins or is a dash.
_SIGN = re.compile(r"-(?:(?<![\w)-]-)(?=[$\xa2-\xa5\u20a0-\u20c0]?\.?\d)|(?<=\w-)(?![\w-]))")
_TAG_OR_PLUS = re.compile(r"[#@](?<!\w.)(?=\w)|^\+(?=\.?\d)")
_DIGITS = r"(?:\d+|\.(?<![\w.]\.)\d+)(?:[.,]\d+)*(?:e[-+]?\d+)?"
_SEPARATOR = re.compile(rf" ?((?<!\de)[-{_MINUS}/:]) ?")
_NUMBER = re.compile(rf"(?=[\d.])({_DIGITS}(?: ?[-{_MINUS}/:] ?{_DIGITS})*)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL = re.compile(r"(\d*)\.(\d+)")
_SYMBOLS = "#%&*@\\{}\N{PER MILLE SIGN}\N{PRIME}"  # Unicode files these under punctuation.
_QUOTES = "`\N{MODIFIER LETTER APOSTROPHE}"  # And these elsewhere.

Word = tuple[str, ...]  # Its runs of letters, its numbers and its symbols.


class _Characters(dict[int, str]):
    """For `str.translate`: it drops what punctuates prose, and sets each symbol apart."""

    def __missing__(self, code: int) -> str:
        own, kind = chr(code), unicodedata.category(chr(code))
        if own in _SYMBOLS or (kind[0] == "S" and own not in _QUOTES):
            own = f"{_EDGE}{own}{_EDGE}"
        elif kind[0] == "P" or kind == "Cf" or own in _QUOTES:
            own = ""
        return self.setdefault(code, own)


_CHARACTERS = _Characters()


def words(text: str) -> list[Word]:
    return [tuple(filter(None, word.split(_EDGE))) for word in _parted(text).split()]


@lru_cache(maxsize=4096)  # Many questions share a context.
def plain_form(text: str) -> str:
    """The same for texts that differ only in case, spacing, punctuation or how a number is
    written."""
    return " ".join(_parted(text).replace(_EDGE, " ").split()) or text.strip()


def _parted(text: str) -> str:
    if not text.isascii():
        text = _BEFORE_POWER.sub("^", _BEFORE_FRACTION.sub(" ", text))
        text = unicodedata.normalize("NFKC", text.replace("\N{ACUTE ACCENT}", "'"))
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(_PLAIN))
        text = UNSPACED.sub(r" \g<0> ", text)
    text = " ".join(text.casefold().replace(_EDGE, " ").split())
    parts = _NUMBER.split(_SIGN.sub(_MINUS, _TAG_OR_PLUS.sub("", text)))
    parts[::2] = [between.translate(_CHARACTERS) for between in parts[::2]]
    parts[1::2] = ["".join(map(_value, _SEPARATOR.split(number))) for number in parts[1::2]]
    return _EDGE.join(parts)


def _value(number: str) -> str:
    """Leading zeros stay, since 007 is a code. So does a comma that may be a decimal one."""
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    if decimal := _DECIMAL.fullmatch(number):
        return f"{decimal[1] or 0}.{decimal[2]}".rstrip("0").removesuffix(".")
    return number.replace(_MINUS, "-")
