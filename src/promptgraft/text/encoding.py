"""Examples to token ids. Only the context is ever cut from an input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, NamedTuple

from promptgraft.data.example import Example
from promptgraft.data.spans import holds_answer
from promptgraft.errors import InputError
from promptgraft.settings import RankRule
from promptgraft.text.template import shows_field, split_verdicts
from promptgraft.text.tokens import Tokenized, Tokenizer, Tokens
from promptgraft.text.windows import Document, Window
from promptgraft.text.wording import Wording, row_name

ANSWER_TOKEN_CAP = 256  # Where answers are cut when their length is left to the data.
_CHUNK = 512  # Rows tokenized at once: their offsets take far more memory than their ids.
_LONGEST_TOKEN = 12  # In characters, as a mean over a whole input.
_WINDOW_STEP = 16


class Pair(NamedTuple):
    input: Tokens
    target: Tokens


class Contest(NamedTuple):
    """How a row's options are ranked: every one of `answers` is scored after every input."""

    options: tuple[str, ...]
    # Under "verdicts", one for each option. Under "calibrated", the row's and then a blank one.
    inputs: tuple[Tokens, ...]
    answers: tuple[Tokens, ...]  # One for each option, or the verdicts "right" and "wrong".
    rule: RankRule | Literal["verdicts"]


@dataclass(frozen=True, slots=True)
class Encoded:
    example: Example
    pairs: tuple[Pair, ...]  # What training teaches: one, or a verdict for each option.
    context_shown: int  # Characters of the context that survive every cut.
    target_cut: bool
    place: int  # The prompt stands before this token of an input.
    contest: Contest | None  # None where the answer is generated.
    # Then its input is the window that holds the right answer: for teaching, never for answering.
    in_windows: bool = False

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
    wording: Wording
    rank_by: RankRule
    max_input_tokens: int
    max_answer_tokens: int | None
    prompt_place: Literal["inside", "first"]
    max_windows: int | None  # None cuts a long context.

    @property
    def tokenizer(self) -> Tokenizer:
        return self.wording.tokenizer

    @property
    def template(self) -> str:
        return self.wording.template

    @cached_property
    def place(self) -> int:
        if self.prompt_place == "first":
            return 0
        if chat := self.wording.chat:  # A last space belongs to the word after it.
            return len(self.tokenizer.tokenize([chat.opening.rstrip(" ")])[0].ids)
        return len(self.tokenizer.input_start)

    @cached_property
    def end_token(self) -> int:
        of_turn = self.wording.chat.end_token if self.wording.chat else None
        return self.tokenizer.end_token if of_turn is None else of_turn

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        """For training, and for the loss of the right answers."""
        rows = []
        for example, (row, windows) in zip(examples, self._fitted(examples), strict=True):
            if windows:
                (row,) = self._encode([_part(example, _taught_window(example, row, windows))])
                row = replace(
                    row, example=example, context_shown=len(example.context), in_windows=True
                )
            rows.append(row)
        return rows

    def as_taught(self, example: Example) -> Example:
        """With the part of its context that training shows."""
        ((row, windows),) = self._fitted([example])
        whole = Window(0, row.context_shown, 1.0)
        return _part(example, _taught_window(example, row, windows) if windows else whole)

    def readings(self, examples: Sequence[Example]) -> list[list[tuple[Encoded, Window]]]:
        """For answering: each example's one input, or its likeliest windows."""
        found = []
        for example, (row, windows) in zip(examples, self._fitted(examples), strict=True):
            read = windows[: self.max_windows]
            rows = self._encode([_part(example, window) for window in read]) if read else [row]
            found.append([*zip(rows, read or [Window(0, row.context_shown, 1.0)], strict=True)])
        return found

    def _fitted(self, examples: Sequence[Example]) -> Iterator[tuple[Encoded, list[Window]]]:
        """Each row cut to fit and, if that lost some context and need not, all of its windows."""
        if not self.max_windows or not shows_field(self.template, "context"):
            yield from ((row, []) for row in self._encode(examples))
            return
        # No more than surely overflows, or each question would pay for its whole document.
        most = _LONGEST_TOKEN * self.max_input_tokens
        heads = [
            replace(e, context=e.context[:most]) if len(e.context) > most else e for e in examples
        ]
        document = lru_cache(maxsize=64)(partial(Document, self.tokenizer))
        for example, row in zip(examples, self._encode(heads), strict=True):
            size = self._window_tokens(example) if row.context_shown < len(example.context) else 0
            if size < _WINDOW_STEP:
                yield row if row.example is example else replace(row, example=example), []
            else:
                query = " ".join([example.question, example.candidate, *example.choices])
                yield row, document(example.context, size).windows(query)

    def _window_tokens(self, example: Example) -> int:
        """Rounded down, so that a document's questions share their windows."""
        (bare,) = self._encode([replace(example, context=".")])
        room = self.max_input_tokens - max(len(pair.input) for pair in bare.pairs)
        return room // _WINDOW_STEP * _WINDOW_STEP

    def _encode(self, examples: Sequence[Example]) -> list[Encoded]:
        encoded = []
        spell = lru_cache(maxsize=8)(self._spell)  # Rows with the same options share their tokens.
        for start in range(0, len(examples), _CHUNK):
            chunk = examples[start : start + _CHUNK]
            filled = [self.wording.texts(example) for example in chunk]
            inputs = iter(self.tokenizer.tokenize([text for own in filled for text, _ in own]))
            answers = self.answer_tokens([self.target(example) for example in chunk])
            for example, own, answer in zip(chunk, filled, answers, strict=True):
                cuts = [self._cut_context(next(inputs), context) for _, context in own]
                encoded.append(self._row(example, cuts, answer, spell))
        return encoded

    def answer_tokens(self, answers: Sequence[str]) -> list[Tokens]:
        """Whole answers, each on one line and with its end token. No answer is that token alone."""
        lines = [" ".join(self.wording.as_text(answer).split()) for answer in answers]
        tokenized = self.tokenizer.tokenize(
            [line and self.tokenizer.answer_lead + line for line in lines]
        )
        return [(*answer.ids, self.end_token) for answer in tokenized]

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

    def target(self, example: Example) -> str:
        answer, options = next(iter(example.answers), ""), self.wording.options(example)
        if not (answer or options):
            return self.wording.form(example).no_answer
        if answer not in options:
            return answer
        return self.wording.form(example).words(options)[options.index(answer)]

    def _spell(self, words: tuple[str, ...], whole: bool) -> tuple[Tokens, ...]:
        return tuple(own if whole else self.cut_answer(own) for own in self.answer_tokens(words))

    def _check_spelling(self, verdicts: Sequence[str], tokens: Sequence[Tokens]) -> None:
        for word, own in zip(verdicts, tokens, strict=True):
            if self.tokenizer.decode(own).split() != word.split():
                raise InputError(f"The model cannot spell the verdict {word!r}. Give another.")

    def _row(
        self,
        example: Example,
        cuts: list[tuple[Tokens, int]],
        answer: Tokens,
        spell: Callable[[tuple[str, ...], bool], tuple[Tokens, ...]],
    ) -> Encoded:
        inputs, shown = zip(*cuts, strict=True)
        if (longest := max(map(len, inputs))) > (limit := self.tokenizer.longest_input):
            fix = "Lower max_input_tokens" if max(shown) else "Shorten its question or its choices"
            raise InputError(
                f"{row_name(example)} has {longest:,} tokens, and the limit for this kind of model "
                f"is {limit:,}. {fix}."
            )
        form, options = self.wording.form(example), self.wording.options(example)
        by_sign = bool(form.letters or form.truth)  # Cut short, two letters would be the same.
        targets, contest = [answer if by_sign else self.cut_answer(answer)], None
        if verdicts := split_verdicts(form.template)[1]:
            contest = Contest(options, inputs, spell(verdicts, True), "verdicts")
            self._check_spelling(verdicts, contest.answers)
            targets = [contest.answers[option not in example.answers] for option in options]
        elif options and self.wording.ranks:
            rule = "total" if by_sign else self.rank_by  # Signs are all of one length.
            blank = [self._blank_input(example)] if rule == "calibrated" else []
            contest = Contest(options, (*inputs, *blank), spell(form.words(options), by_sign), rule)
        target_cut = not verdicts and targets != [answer]
        pairs = tuple(map(Pair, inputs, targets))
        return Encoded(example, pairs, min(shown), target_cut, self.place, contest)

    def _blank_input(self, example: Example) -> Tokens:
        ((text, _),) = self.wording.texts(replace(example, question="", context="", candidate=""))
        return self._cut_context(self.tokenizer.tokenize([text])[0], range(0))[0]

    def _cut_context(self, tokens: Tokenized, context: range) -> tuple[Tokens, int]:
        start = () if self.wording.chat else self.tokenizer.input_start  # A template has its own.
        end = self.tokenizer.input_end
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


def _taught_window(example: Example, row: Encoded, windows: Sequence[Window]) -> Window:
    holding = (w for w in windows if holds_answer(_part(example, w).context, example.answers[:1]))
    return windows[0] if row.contest else next(holding, windows[0])


def _part(example: Example, window: Window) -> Example:
    return replace(example, context=example.context[window.start : window.stop])
