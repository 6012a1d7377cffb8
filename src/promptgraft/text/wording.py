"""A row's input text, in one layout and for one tokenizer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from promptgraft.data.example import Asked, Question
from promptgraft.data.words import readable_labels
from promptgraft.errors import InputError
from promptgraft.text.layouts import Form, Layout, layout_of
from promptgraft.text.spelling import MOST_UNSPELLABLE, Spelling
from promptgraft.text.template import fill_template, judges_options, shows_field, split_verdicts
from promptgraft.text.tokens import ChatFrame, Tokenizer, Tokens

_SHORT_LIST = 26


class AlikeOptionsError(InputError):
    """Another model may tell them apart."""


@dataclass(frozen=True)
class Wording:
    tokenizer: Tokenizer
    template: str  # A layout's name, or a custom text.
    labels: tuple[str, ...]  # The options of a row that has none of its own.
    ranks: bool
    readable_labels: bool
    max_listed_labels: int

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.template)

    @cached_property
    def chat(self) -> ChatFrame | None:
        if self.layout.cue is None:
            return None
        if isinstance(frame := self.tokenizer.chat, str):
            raise InputError(f"This model cannot take the chat layout: {frame}. Name another.")
        return frame

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.tokenizer)

    def answer_text(self, tokens: Tokens, row: Asked, *, tidy: bool, copies: bool) -> str:
        """`copies` takes the characters that the model cannot spell from the row."""
        text = self.tokenizer.decode(tokens, tidy=tidy, unknown=copies)
        parts = (row.context, row.question, row.candidate, *self.options(row))
        return self.spelling.restore(text, " ".join(parts)) if copies else text

    def require_distinct_options(self, rows: Sequence[Asked]) -> None:
        """A stray row gets only a warning."""
        pairs = self.alike_options(rows)
        if len(pairs) > MOST_UNSPELLABLE * len(rows):
            one, other = pairs[0]
            raise AlikeOptionsError(
                f"The model's vocabulary cannot tell {one[:60]!r} from {other[:60]!r}. "
                "Write such options in plain letters, or use a model that spells any text, such as "
                "HuggingFaceTB/SmolLM2-135M-Instruct."
            )

    def warnings(self, rows: Sequence[Asked]) -> list[str]:
        """Of what the model cannot see in them."""
        hidden = [
            f"The template has no {{{field}}}, so the model never sees that part of the data."
            for field in ("context", "choices", "candidate")
            if not shows_field(self.template, field) and any(getattr(row, field) for row in rows)
        ]
        pairs = self.alike_options(rows)
        return hidden + [
            f"In {len(pairs):,} row(s) the model's vocabulary cannot tell two options apart, "
            f"such as {one[:60]!r} and {other[:60]!r}."
            for one, other in pairs[:1]
        ]

    def alike_options(self, rows: Sequence[Asked]) -> list[tuple[str, str]]:
        """A pair for each row that has one."""
        alike = cache(self.spelling.alike)
        return [pair for row in rows if (pair := alike(self.shown_options(row)))]

    def options(self, row: Asked) -> tuple[str, ...]:
        return row.choices or self.labels

    def shown_options(self, row: Asked) -> tuple[str, ...]:
        return row.choices or self._shown_labels

    def words(self, row: Asked) -> tuple[str, ...]:
        """The target for each option."""
        return self.form(row).words(self.shown_options(row))

    def option_in(self, written: str, row: Asked) -> str:
        """The option that a generated answer stands for, or else that answer itself."""
        shown = self.shown_options(row)
        found = self.form(row).option_in(written, shown)
        return self.options(row)[shown.index(found)] if found in shown else found

    @cached_property
    def _shown_labels(self) -> tuple[str, ...]:
        return readable_labels(self.labels) if self.readable_labels else self.labels

    def form(self, row: Asked) -> Form:
        return self.layout.form(row, self.labels, self.ranks, self.max_listed_labels)

    @property
    def long_list_tokens(self) -> int:
        """Of a list of so many labels that it would leave a context no room."""
        form = self.form(Question("", ""))
        if form is not self.layout.labelled or len(self.labels) <= _SHORT_LIST:
            return 0
        return len(self.tokenizer.tokenize([self._list(form, self._shown_labels)])[0].ids)

    def needs_ranking(self, row: Asked) -> bool:
        """Whether the input leaves the model no way to write its choice out."""
        form = self.form(row)
        return judges_options(form.template) or form in (
            self.layout.ranked,
            self.layout.ranked_alone,
        )

    def texts(self, row: Asked) -> list[tuple[str, range]]:
        """Each input, with the characters in it that are the context."""
        form = self.form(row)
        template, judged = split_verdicts(form.template)
        if judged and not row.choices:
            raise InputError(
                f"{row_name(row)} has no choices, which a template with {{option}} needs. "
                "Give it some, or answer it apart from the rows that have them."
            )
        listed = self.shown_options(row) if form is self.layout.labelled else row.choices
        values = {
            "question": self.as_text(row.question),
            "context": self.as_text(row.context),
            "candidate": self.as_text(row.candidate),
            "choices": self._list(form, listed),
        }
        return [
            self._framed(*fill_template(template, {**values, "option": self.as_text(option)}))
            for option in (row.choices if judged else [""])
        ]

    def as_text(self, text: str) -> str:
        """Break up a `</s>` in users' text, which would otherwise become the real end token."""
        return self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def _list(self, form: Form, options: Sequence[str]) -> str:
        texts = [self.as_text(option) for option in options]
        if form.letters:
            return "".join(f"\n{a} {b}" for a, b in zip(form.words(options), texts, strict=True))
        marker = form.marker or self.tokenizer.choice_marker
        return " ".join(f"{marker} {text}" for text in texts)

    def _framed(self, text: str, context: range) -> tuple[str, range]:
        if self.chat is None:
            return text, context
        head, closing = self.chat.opening + self.chat.before, self.chat.closing
        gap = " " * closing.endswith(":")  # A template of plain words, such as "assistant:".
        return (
            f"{head}{text}{closing}{gap}{self.layout.cue}",
            range(len(head) + context.start, len(head) + context.stop),
        )

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.tokenizer.special_tokens)))


def row_name(row: Asked) -> str:
    return f"Row {row.id}" if row.id else "The question"
