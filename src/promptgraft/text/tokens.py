"""What a backbone's tokenizer offers to this layer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

Tokens = tuple[int, ...]
LOST = "\N{REPLACEMENT CHARACTER}"  # Stands for characters that the vocabulary lacks.


class Tokenized(NamedTuple):
    ids: list[int]
    spans: list[tuple[int, int]]  # Each token's characters.


class ChatFrame(NamedTuple):
    """A chat is `opening`, the prompt, `before`, the user's words, `closing`, and the answer."""

    opening: str
    before: str
    closing: str
    end_token: int | None  # Of the model's turn, if one token marks that.
    between: str  # From the end of an answer to the user's next words.


class Likely(NamedTuple):
    """The layouts that facts about a model leave open, the likeliest first."""

    layouts: tuple[str, ...]
    for_choices: tuple[str, ...]  # Further ones, for a multi-choice task.


class Tokenizer(Protocol):
    fixed_layout: str  # Of the paper's recipe, and of any prompt that records none.
    likely: Likely
    chat: ChatFrame | str  # Or why the model has none.
    choice_marker: str
    special_tokens: Sequence[str]
    end_token: int  # Ends an answer.
    other_ends: Tokens  # The model's own files end one at these too.
    input_start: Tokens  # The special tokens before an input, and those after it.
    input_end: Tokens
    answer_lead: str  # The text between the input and the answer.
    longest_input: int  # In tokens. Past it, attention takes gigabytes.
    positions: int  # For the prompt, the input and the answer together.

    def tokenize(self, texts: Sequence[str]) -> list[Tokenized]:
        """Without special tokens."""

    def decode(
        self,
        tokens: Sequence[int],
        *,
        special: bool = False,
        tidy: bool = False,
        unknown: bool = False,
    ) -> str:
        """`special` keeps special tokens. `tidy` removes spaces before punctuation. `unknown`
        writes LOST for the unknown token."""


def common_length(one: Tokens, other: Tokens) -> int:
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
