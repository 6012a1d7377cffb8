"""A layout as plain format strings, for a client that has none of this code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from string import ascii_uppercase
from typing import Any, NamedTuple

from promptgraft.data.example import Example
from promptgraft.text.encoding import ANSWER_TOKEN_CAP, Encoded, Encoder
from promptgraft.text.layouts import TRUTH
from promptgraft.text.template import judges_options, split_verdicts
from promptgraft.text.tokens import Tokens

# Words that no template holds, and that every tokenizer can spell.
_WORDS = {name: f"Zq{name}qz" for name in ("question", "context", "candidate", "option")}
STAND_INS: dict[str, Any] = {**_WORDS, "choices": (_WORDS["option"], "Zqotherqz")}


@dataclass(frozen=True)
class RowKind:
    """The rows of one task that have the same fields."""

    task: str | None
    encoder: Encoder
    fields: tuple[str, ...]  # Beside the question.
    question: str | None = None  # A sheet's, which is then part of the template.

    @property
    def sample(self) -> Example:
        values: dict[str, Any] = STAND_INS | {"question": self.question or STAND_INS["question"]}
        return Example(id="", answers=(), **{f: values[f] for f in ("question", *self.fields)})

    @property
    def head(self) -> str:
        chat = self.encoder.wording.chat
        return chat.opening + chat.before if chat else ""

    @property
    def body(self) -> str:
        return self.body_without()

    def body_without(self, *fields: str) -> str:
        emptied: dict[str, Any] = dict.fromkeys(fields, "")
        text, _ = self.encoder.wording.texts(replace(self.sample, **emptied))[0]
        return text.removeprefix(self.head)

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


def described(kind: RowKind, ending: str, abstains: bool) -> dict[str, Any]:
    """One of the `inputs` of prompts.json."""
    wording, sample = kind.encoder.wording, kind.sample
    form, options = wording.form(sample), wording.options(sample)
    verified = abstains and wording.layout.verifies and bool(sample.context) and not options
    labels = () if sample.choices else options
    return {
        "task": kind.task,
        "fields": [*["question"] * (not kind.question), *kind.fields],
        "template": _format_string(kind, kind.body + ending),
        "choices": _listing(kind),
        "labels": dict(zip(wording.words(sample), labels, strict=False)),
        "yes_or_no": bool(form.truth),
        "ranking": _ranking(kind, ending),
        "verifier": _verifier(kind) if verified else None,
    }


def _listing(kind: RowKind) -> dict[str, Any] | None:
    wording = kind.encoder.wording
    if not kind.sample.choices:
        return None
    form = wording.form(kind.sample)
    marker = _literal(form.marker or wording.tokenizer.choice_marker)
    return {
        "each": "\n({letter}) {choice}" if form.letters else marker + " {choice}",
        "between": "" if form.letters else " ",
        "answer": "({letter})" if form.letters else "{choice}",
        "at_most": len(ascii_uppercase) if form is wording.layout.listed else None,
    }


def _ranking(kind: RowKind, ending: str) -> dict[str, Any] | None:
    if (ranking := kind.row.ranking) is None:
        return None
    encoder, wording = kind.encoder, kind.encoder.wording
    form, longest = wording.form(kind.sample), encoder.max_answer_tokens or ANSWER_TOKEN_CAP
    found: dict[str, Any] = {
        "rule": ranking.rule,
        "required": wording.needs_ranking(kind.sample),
        "verdicts": split_verdicts(form.template)[1],
        "answer_lead": wording.tokenizer.answer_lead,
        "end_token": encoder.end_token,
        "max_option_tokens": None if form.has_signs else longest - 1,
    }
    if ranking.rule == "verdicts":
        found["verdict_tokens"] = ranking.answers
    if ranking.rule == "calibrated":
        blank = kind.body_without("question", "context", "candidate")
        found["blank"] = _format_string(kind, blank + ending)
    return found


def _verifier(kind: RowKind) -> dict[str, Any]:
    """The question about an answer that `log_chance_right` puts to the bare model."""
    wording = replace(kind.encoder.wording, labels=TRUTH, ranks=True)
    encoder = replace(kind.encoder, wording=wording)
    judge = replace(kind, encoder=encoder, fields=("context", "candidate"))
    return {
        "template": _format_string(judge, judge.body),
        "blank": _format_string(judge, judge.body_without("candidate")),
        "start": encoder.tokenizer.input_start,
        "end": encoder.tokenizer.input_end,
        "verdict_tokens": encoder.answer_tokens(wording.words(judge.sample)),
    }


def _format_string(kind: RowKind, text: str) -> str:
    """Of a text that holds the stand-ins."""
    template = _literal(text)
    if listing := _listing(kind):
        listed = listing["between"].join(
            listing["each"].format(letter=letter, choice=choice)
            for letter, choice in zip(ascii_uppercase, kind.sample.choices, strict=False)
        )
        template = template.replace(_literal(listed), "{choices}")
    for name, word in _WORDS.items():
        template = template.replace(word, f"{{{name}}}")
    return template


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
