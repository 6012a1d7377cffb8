"""What a tokenizer makes of characters that it lacks, and how an answer gets them back.

T5 reads `<5 mg` as `?5 mg`, with its one unknown token, and writes that token when it copies.
"""

import re
import unicodedata
from collections.abc import Sequence

from promptgraft.text.tokens import LOST, Tokenizer

MOST_UNSPELLABLE = 0.1  # The share of a task's rows past which a model does not suit it.
_CHARACTER = re.compile(r"\s+|.[\u0300-\u036f]*")  # With its accents, which may be joined to it.
_LOST_RUN = re.compile(f"{LOST}+")
_MOST_REMEMBERED = 4096


class Spelling:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._read: dict[str, str] = {}

    def as_read(self, text: str) -> str:
        """The text as the model gets it, with one LOST for each run of unknown characters."""
        return _LOST_RUN.sub(LOST, "".join(self._pieces(_CHARACTER.findall(text))))

    def alike(self, options: Sequence[str]) -> tuple[str, str] | None:
        """Two options that differ only in characters that the model lacks."""
        firsts: dict[str, str] = {}
        for option in options:
            if LOST in (read := self.as_read(option)) and firsts.setdefault(read, option) != option:
                return firsts[read], option
        return None

    def restore(self, written: str, source: str) -> str:
        """Give a copy of `source`, or each word that was copied from it, its own characters. LOST
        stays where the source does not settle them."""
        if not written or self._needs_nothing(written, source):
            return written
        characters = _CHARACTER.findall(source)
        original = _Original(characters, self._pieces(characters))
        return original.of(written) or " ".join(
            original.of(word) or word if LOST in word else word for word in written.split()
        )

    def _needs_nothing(self, written: str, source: str) -> bool:
        """Most sources have no changed character, and most copies stand clear of any."""
        distinct = [*set(source)]
        pairs = zip(distinct, self._pieces(distinct), strict=True)
        changed = {one for one, read in pairs if one != read and not one.isspace()}
        if not changed or (place := source.find(written)) < 0:
            return not changed
        return changed.isdisjoint(source[max(0, place - 1) : place + len(written) + 1])

    def _pieces(self, characters: Sequence[str]) -> list[str]:
        if len(known := self._read) > _MOST_REMEMBERED:  # A server meets ever new ones.
            known = self._read = {}
        new = [*set(characters).difference(known)]
        # Between letters, or a tokenizer would add or strip a space.
        for one, tokens in zip(new, self._tokenizer.tokenize([f"a{c}a" for c in new]), strict=True):
            read = self._tokenizer.decode(tokens.ids, unknown=True)[1:-1]
            known[one] = " " if one.isspace() else read
        return [known[one] for one in characters]


class _Original:
    """A text beside what the model read of each of its characters."""

    def __init__(self, characters: list[str], pieces: list[str]) -> None:
        self._characters, self._pieces, self._read = characters, pieces, "".join(pieces)
        self._owners = [number for number, piece in enumerate(pieces) for _ in piece]

    def of(self, written: str) -> str | None:
        """The characters that were read as `written`, if all such places agree."""
        parts = [
            f"{LOST}++" if one == LOST else re.escape(one) for one in _LOST_RUN.sub(LOST, written)
        ]
        start, end = (rf"(?<![\w{LOST}])", r"(?!\w)")
        # An unknown sign may touch a word, and a model may skip an unknown letter.
        loose_start = f"(?<!{LOST})" if written.startswith(LOST) else r"(?<!\w)"
        loose_end = "" if written.endswith(LOST) else end
        for pattern in (
            start + "".join(parts) + end,
            loose_start + f"(?:{LOST}+(?!{LOST}))??".join(parts) + loose_end,
        ):
            if found := {self._at(*one.span()) for one in re.finditer(pattern, self._read)}:
                return written if written in found else found.pop() if len(found) == 1 else None
        return None

    def _at(self, start: int, stop: int) -> str:
        first, last = self._owners[start], self._owners[stop - 1]
        while self._is_lost_letter(first - 1, first):
            first -= 1
        while self._is_lost_letter(last + 1, last):
            last += 1
        if first and self._characters[first].isdigit() and LOST in self._pieces[first - 1]:
            first -= unicodedata.category(self._characters[first - 1][0]) == "Sm"  # As in <5.
        return " ".join("".join(self._characters[first : last + 1]).split())

    def _is_lost_letter(self, place: int, beside: int) -> bool:
        """Of the same word. Only scripts with capitals are sure to put spaces between words."""
        return (
            0 <= place < len(self._pieces)
            and LOST in self._pieces[place]
            and all((one := self._characters[n]).lower() != one.upper() for n in (place, beside))
        )
