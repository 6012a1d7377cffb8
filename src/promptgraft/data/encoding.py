"""Examples to token ids. Only the context is ever cut from an input."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from promptgraft.data.example import Example
from promptgraft.data.template import fill_template, split_verdicts
from promptgraft.errors import InputError

ANSWER_TOKEN_CAP = 256  # Where answers are cut when their length is left to the data.
_CHUNK = 512  # Rows tokenized at once: their offsets take far more memory than their ids.

Tokens = tuple[int, ...]


class Tokenized(NamedTuple):
    ids: list[int]
    spans: list[tuple[int, int]]  # Each token's characters.


class Tokenizer(Protocol):
    """What a backbone hands to this layer."""

    template: str
    choice_marker: str
    special_tokens: Sequence[str]
    end_token: int  # Ends an answer.
    input_start: Tokens  # The special tokens before an input, and those after it.
    input_end: Tokens
    answer_lead: str  # The text between the input and the answer.
    longest_input: int  # In tokens. Past it, attention takes gigabytes.

    def tokenize(self, texts: Sequence[str]) -> list[Tokenized]:
        """Without special tokens."""

    def decode(self, tokens: Sequence[int], *, special: bool = False, tidy: bool = False) -> str:
        """`special` keeps special tokens. `tidy` removes spaces before punctuation."""


class Pair(NamedTuple):
    input: Tokens
    target: Tokens


@dataclass(frozen=True, slots=True)
class Encoded:
    example: Example
    pairs: tuple[Pair, ...]  # One, or under a template with {option}, one for each choice.
    context_shown: int  # Characters of the context that survive every cut.
    target_cut: bool

    @property
    def input(self) -> Tokens:
        """Of a row with one pair."""
        return self._only.input

    @property
    def target(self) -> Tokens:
        return self._only.target

    @property
    def target_tokens(self) -> int:
        return sum(len(pair.target) for pair in self.pairs)

    def input_tokens(self, prompt_length: int) -> int:
        return sum(prompt_length + len(pair.input) for pair in self.pairs)

    @property
    def _only(self) -> Pair:
        (pair,) = self.pairs
        return pair


@dataclass(frozen=True)
class Encoder:
    tokenizer: Tokenizer
    template: str
    max_input_tokens: int
    max_answer_tokens: int | None

    @cached_property
    def verdicts(self) -> tuple[Tokens, ...]:
        """The targets for a right and for a wrong option. Empty unless options are judged."""
        words = split_verdicts(self.template)[1]
        tokens = tuple(self.answer_tokens(words)) if words else ()
        for word, own in zip(words, tokens, strict=True):
            if self.tokenizer.decode(own).split() != word.split():
                raise InputError(f"The model cannot spell the verdict {word!r}. Give another.")
        return tokens

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        encoded = []
        for start in range(0, len(examples), _CHUNK):
            chunk = examples[start : start + _CHUNK]
            filled = [self.input_texts(example) for example in chunk]
            inputs = iter(self.tokenizer.tokenize([text for own in filled for text, _ in own]))
            answers = self.answer_tokens([e.answers[0] if e.answers else "" for e in chunk])
            for example, own, answer in zip(chunk, filled, answers, strict=True):
                cuts = [self._cut_context(next(inputs), context) for _, context in own]
                encoded.append(self._row(example, cuts, answer))
        return encoded

    def input_texts(self, example: Example) -> list[tuple[str, range]]:
        """Each input, with the characters in it that are the context."""
        layout, judged = split_verdicts(self.template)
        if judged and not example.choices:
            raise InputError(
                f"{_name(example)} has no choices, which a template with {{option}} needs. "
                "Give it some, or answer it apart from the rows that have them."
            )
        marker = self.tokenizer.choice_marker
        values = {
            "question": self._as_text(example.question),
            "context": self._as_text(example.context),
            "candidate": self._as_text(example.candidate),
            "choices": " ".join(f"{marker} {self._as_text(choice)}" for choice in example.choices),
        }
        return [
            fill_template(layout, {**values, "option": self._as_text(option)})
            for option in (example.choices if judged else [""])
        ]

    def answer_tokens(self, answers: Sequence[str]) -> list[Tokens]:
        """Whole answers, each on one line and with its end token."""
        lines = [" ".join(self._as_text(answer).split()) for answer in answers]
        tokenized = self.tokenizer.tokenize([self.tokenizer.answer_lead + line for line in lines])
        return [(*answer.ids, self.tokenizer.end_token) for answer in tokenized]

    def cut_answer(self, tokens: Tokens) -> Tokens:
        limit = self.max_answer_tokens or ANSWER_TOKEN_CAP
        return tokens if len(tokens) <= limit else (*tokens[: limit - 1], tokens[-1])

    def answer_length(self, rows: Sequence[Encoded]) -> int:
        """Tokens to allow a generated answer, its end token included.

        A fitted length is rounded far up, so that it tells the model nothing about an answer.
        """
        if self.max_answer_tokens is not None:
            return self.max_answer_tokens
        longest = max(len(pair.target) for row in rows for pair in row.pairs)
        return max(32, 1 << (longest - 1).bit_length())

    def _row(self, example: Example, cuts: list[tuple[Tokens, int]], answer: Tokens) -> Encoded:
        inputs, shown = zip(*cuts, strict=True)
        if (longest := max(map(len, inputs))) > (limit := self.tokenizer.longest_input):
            fix = "Lower max_input_tokens" if max(shown) else "Shorten its question or its choices"
            raise InputError(
                f"{_name(example)} has {longest:,} tokens, and the limit for this kind of model "
                f"is {limit:,}. {fix}."
            )
        if self.verdicts:
            right, wrong = self.verdicts
            targets = [right if choice in example.answers else wrong for choice in example.choices]
        else:
            targets = [self.cut_answer(answer)]
        target_cut = not self.verdicts and targets != [answer]
        return Encoded(example, tuple(map(Pair, inputs, targets)), min(shown), target_cut)

    def _cut_context(self, tokens: Tokenized, context: range) -> tuple[Tokens, int]:
        start, end = self.tokenizer.input_start, self.tokenizer.input_end
        excess = len(start) + len(tokens.ids) + len(end) - self.max_input_tokens
        inside = (
            [i for i, (_, stop) in enumerate(tokens.spans) if stop - 1 in context]
            if excess > 0
            else []
        )
        if not inside:
            return (*start, *tokens.ids, *end), len(context)
        first_dropped = inside[max(0, len(inside) - excess)]
        shown = max(0, tokens.spans[first_dropped][0] - context.start)
        return (*start, *tokens.ids[:first_dropped], *tokens.ids[inside[-1] + 1 :], *end), shown

    def _as_text(self, text: str) -> str:
        """Break up a `</s>` in users' text, which would otherwise become the real end token."""
        return self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.tokenizer.special_tokens)))


def _name(example: Example) -> str:
    return f"Row {example.id}" if example.id else "The question"
