"""Examples to token ids. Only the context is ever cut from an input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, NamedTuple, TypeVar

from promptgraft.data.example import Asked, Example, Question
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

_Row = TypeVar("_Row", bound=Asked)


class Pair(NamedTuple):
    input: Tokens
    target: Tokens


class Ranking(NamedTuple):
    """How a row's options are ranked: every one of `answers` is scored after every input."""

    options: tuple[str, ...]
    # Under "verdicts", one for each option. Under "calibrated", the row's and then a blank one.
    inputs: tuple[Tokens, ...]
    answers: tuple[Tokens, ...]  # One for each option, or the verdicts "right" and "wrong".
    rule: RankRule | Literal["verdicts"]


class ModelInput(NamedTuple):
    """A question as the model reads it."""

    asked: Asked  # With the part of its context that was offered.
    inputs: tuple[Tokens, ...]  # One, or one for each option that gets a verdict.
    context_shown: int  # Characters of that context that survive every cut.
    ranking: Ranking | None  # None where the answer is generated.


@dataclass(frozen=True, slots=True)
class Encoded:
    """An example as it is taught."""

    example: Example
    pairs: tuple[Pair, ...]  # What training teaches: one, or a verdict for each option.
    context_shown: int  # Characters of the context that survive every cut.
    target_cut: bool
    place: int  # The prompt stands before this token of an input.
    ranking: Ranking | None  # None where the answer is generated.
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
        answers, rows = self.answer_tokens([*map(self.target, examples)]), []
        for example, answer, (read, windows) in zip(
            examples, answers, self._fitted(examples), strict=True
        ):
            if windows:
                (read,) = self._read([_part(example, _taught_window(example, read, windows))])
            targets, target_cut = self._targets(example, read.ranking, answer)
            pairs = tuple(map(Pair, read.inputs, targets))
            shown = len(example.context) if windows else read.context_shown
            rows.append(
                Encoded(example, pairs, shown, target_cut, self.place, read.ranking, bool(windows))
            )
        return rows

    def as_taught(self, example: Example) -> Example:
        """With the part of its context that training shows."""
        ((read, windows),) = self._fitted([example])
        whole = Window(0, read.context_shown, 1.0)
        return _part(example, _taught_window(example, read, windows) if windows else whole)

    def readings(self, questions: Sequence[Question]) -> list[list[tuple[ModelInput, Window]]]:
        """For answering: each question's one input, or its likeliest windows."""
        found = []
        for question, (read, windows) in zip(questions, self._fitted(questions), strict=True):
            if windows := windows[: self.max_windows]:
                parts = self._read([_part(question, window) for window in windows])
                found.append([*zip(parts, windows, strict=True)])
            else:
                found.append([(read, Window(0, read.context_shown, 1.0))])
        return found

    def cut_contexts(self, questions: Sequence[Question]) -> list[int]:
        """The characters that are read of each context that loses its end."""
        if not shows_field(self.template, "context"):
            return []
        return [
            read.context_shown
            for question, (read, windows) in zip(questions, self._fitted(questions), strict=True)
            if not windows and read.context_shown < len(question.context)
        ]

    def _fitted(self, rows: Sequence[Asked]) -> Iterator[tuple[ModelInput, list[Window]]]:
        """Each row cut to fit and, if that lost some context and need not, all of its windows."""
        if not self.max_windows or not shows_field(self.template, "context"):
            yield from ((read, []) for read in self._read(rows))
            return
        # No more than surely overflows, or each question would pay for its whole document.
        head = Window(0, _LONGEST_TOKEN * self.max_input_tokens, 1.0)
        heads = [_part(row, head) if len(row.context) > head.stop else row for row in rows]
        document = lru_cache(maxsize=64)(partial(Document, self.tokenizer))
        for row, read in zip(rows, self._read(heads), strict=True):
            size = self._window_tokens(row) if read.context_shown < len(row.context) else 0
            if size < _WINDOW_STEP:
                yield read, []
            else:
                query = " ".join([row.question, row.candidate, *row.choices])
                yield read, document(row.context, size).windows(query)

    def _window_tokens(self, row: Asked) -> int:
        """Rounded down, so that a document's questions share their windows."""
        (bare,) = self._read([replace(row, context=".")])
        room = self.max_input_tokens - max(map(len, bare.inputs))
        return room // _WINDOW_STEP * _WINDOW_STEP

    def _read(self, rows: Sequence[Asked]) -> list[ModelInput]:
        found = []
        spell = lru_cache(maxsize=8)(self._spell)  # Rows with the same options share their tokens.
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            filled = [self.wording.texts(row) for row in chunk]
            tokens = iter(self.tokenizer.tokenize([text for texts in filled for text, _ in texts]))
            for row, texts in zip(chunk, filled, strict=True):
                cuts = [self._cut_context(next(tokens), context) for _, context in texts]
                inputs, shown = zip(*cuts, strict=True)
                self._check_length(row, inputs, has_context=max(shown) > 0)
                found.append(ModelInput(row, inputs, min(shown), self._ranking(row, inputs, spell)))
        return found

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
        return self.wording.words(example)[options.index(answer)]

    def _targets(
        self, example: Example, ranking: Ranking | None, answer: Tokens
    ) -> tuple[list[Tokens], bool]:
        """What each of its inputs is taught, and whether that is a cut answer."""
        if ranking and ranking.rule == "verdicts":
            right, wrong = ranking.answers
            return [right if one in example.answers else wrong for one in ranking.options], False
        target = answer if self.wording.form(example).has_signs else self.cut_answer(answer)
        return [target], target != answer

    def _ranking(
        self,
        row: Asked,
        inputs: tuple[Tokens, ...],
        spell: Callable[[tuple[str, ...], bool], tuple[Tokens, ...]],
    ) -> Ranking | None:
        form, options = self.wording.form(row), self.wording.options(row)
        if verdicts := split_verdicts(form.template)[1]:
            answers = spell(verdicts, True)
            for word, tokens in zip(verdicts, answers, strict=True):
                if self.tokenizer.decode(tokens).split() != word.split():
                    raise InputError(f"The model cannot spell the verdict {word!r}. Give another.")
            return Ranking(options, inputs, answers, "verdicts")
        if not (options and self.wording.ranks):
            return None
        rule = "total" if form.has_signs else self.rank_by  # Signs are all of one length.
        blank = [self._blank_input(row)] if rule == "calibrated" else []
        answers = spell(self.wording.words(row), form.has_signs)
        return Ranking(options, (*inputs, *blank), answers, rule)

    def _spell(self, words: tuple[str, ...], whole: bool) -> tuple[Tokens, ...]:
        return tuple(one if whole else self.cut_answer(one) for one in self.answer_tokens(words))

    def _check_length(self, row: Asked, inputs: Sequence[Tokens], has_context: bool) -> None:
        if (longest := max(map(len, inputs))) > (limit := self.tokenizer.longest_input):
            fix = "Lower max_input_tokens" if has_context else "Shorten its question or its choices"
            raise InputError(
                f"{row_name(row)} has {longest:,} tokens, and the limit for this kind of model "
                f"is {limit:,}. {fix}."
            )

    def _blank_input(self, row: Asked) -> Tokens:
        ((text, _),) = self.wording.texts(replace(row, question="", context="", candidate=""))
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


def _taught_window(example: Example, read: ModelInput, windows: Sequence[Window]) -> Window:
    holding = (w for w in windows if holds_answer(_part(example, w).context, example.answers[:1]))
    return windows[0] if read.ranking else next(holding, windows[0])


def _part(row: _Row, window: Window) -> _Row:
    return replace(row, context=row.context[window.start : window.stop])
