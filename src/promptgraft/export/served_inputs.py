"""A layout as plain format strings, for a client that has none of this code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from string import ascii_uppercase
from typing import Any, NamedTuple

from promptgraft.data.example import Example
from promptgraft.text.encoding import ANSWER_TOKEN_CAP, Encoded, Encoder
from promptgraft.text.template import judges_options, split_verdicts
from promptgraft.text.tokens import Tokens

# Words that no template holds, and that every tokenizer can spell.
_STAND_INS = {name: f"Zq{name}qz" for name in ("question", "context", "candidate", "option")}
_CHOICES = (_STAND_INS["option"], "Zqotherqz")


@dataclass(frozen=True)
class RowKind:
    """The rows of one task that have the same fields."""

    task: str | None
    encoder: Encoder
    fields: tuple[str, ...]  # Beside the question.
    question: str | None = None  # A sheet's, which is then part of the template.

    @property
    def sample(self) -> Example:
        values: dict[str, Any] = {**_STAND_INS, "choices": _CHOICES}
        values["question"] = self.question or values["question"]
        return Example(id="", answers=(), **{f: values[f] for f in ("question", *self.fields)})

    @property
    def head(self) -> str:
        chat = self.encoder.wording.chat
        return chat.opening + chat.before if chat else ""

    @property
    def body(self) -> str:
        return self.encoder.wording.texts(self.sample)[0][0].removeprefix(self.head)

    @property
    def row(self) -> Encoded:
        room = self.encoder.tokenizer.longest_input
        return replace(self.encoder, max_input_tokens=room).encode([self.sample])[0]


class Frame(NamedTuple):
    """The text around every input of one prompt."""

    prefix: str
    ending: str
    add_special_tokens: bool


def row_kinds(
    task: str | None, encoder: Encoder, fields: Sequence[str], question: str | None
) -> list[RowKind]:
    """With all of `fields` first. A row may lack any of them."""
    subsets = (
        tuple(filter(None, subset)) for subset in product(*((field, "") for field in fields))
    )
    needs_choices = judges_options(encoder.template)
    return [
        RowKind(task, encoder, subset, question)
        for subset in subsets
        if ("choices" in subset or not needs_choices) and ("context" in subset or not question)
    ]


def find_frame(
    kinds: Sequence[RowKind], names: str, ids: Tokens, tokenize: Callable[[str, bool], Tokens]
) -> Frame | None:
    """The frame in which a server's tokenizer gives the very tokens that training had, with `ids`
    in the prompt's place. It is found by trial: tokenizers differ in the spaces that they add
    beside a new token, and a token of a chat's text may span the end of its system message."""
    rows = [(kind.body, kind.row.pairs[0].input, kind.encoder.place) for kind in kinds]
    for frame in _frames(kinds[0], names):
        if all(
            tokenize(frame.prefix + body + frame.ending, frame.add_special_tokens)
            == (*tokens[:place], *ids, *tokens[place:])
            for body, tokens, place in rows
        ):
            return frame
    return None


def _frames(kind: RowKind, names: str) -> Iterator[Frame]:
    """Those that let the tokenizer add its special tokens come first, as servers do by default."""
    tokenizer = kind.encoder.tokenizer
    start, end = (
        tokenizer.decode(tokens, special=True)
        for tokens in (tokenizer.input_start, tokenizer.input_end)
    )
    for head, ending, adds in (
        (kind.head.removeprefix(start), "", True),
        (kind.head or start, end, False),
    ):
        for cut in range(len(head) + 1):
            rest = head[cut:]
            for after in dict.fromkeys((rest, f" {rest}", f"{rest} ", rest.removeprefix(" "))):
                yield Frame(head[:cut] + names + after, ending, adds)


def described(kind: RowKind, frame: Frame) -> dict[str, Any]:
    """One of the `inputs` of prompts.json."""
    wording, sample, ranking = kind.encoder.wording, kind.sample, kind.row.ranking
    form, options = wording.form(sample), wording.options(sample)
    template, choices = _literal(kind.body + frame.ending), None
    if sample.choices:
        marker = _literal(form.marker or wording.tokenizer.choice_marker)
        each, between = (
            ("\n({letter}) {choice}", "") if form.letters else (marker + " {choice}", " ")
        )
        listed = between.join(
            each.format(letter=letter, choice=choice)
            for letter, choice in zip(ascii_uppercase, sample.choices, strict=False)
        )
        template = template.replace(_literal(listed), "{choices}")
        choices = {
            "each": each,
            "between": between,
            "answer": "({letter})" if form.letters else "{choice}",
            "at_most": len(ascii_uppercase) if form is wording.layout.listed else None,
        }
    for name, word in _STAND_INS.items():
        template = template.replace(word, f"{{{name}}}")
    labels = () if sample.choices else options
    return {
        "task": kind.task,
        "fields": [*["question"] * (not kind.question), *kind.fields],
        "template": template,
        "choices": choices,
        "labels": dict(zip(wording.words(sample), labels, strict=False)),
        "ranking": ranking
        and {
            "rule": ranking.rule,
            "required": wording.needs_ranking(sample),
            "verdicts": split_verdicts(form.template)[1],
            "answer_lead": wording.tokenizer.answer_lead,
            "end_token": kind.encoder.end_token,
            "max_option_tokens": (kind.encoder.max_answer_tokens or ANSWER_TOKEN_CAP) - 1,
        },
    }


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
