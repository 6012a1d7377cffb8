"""Lay an example out as the model's input text.

A template holds `{question}`, `{context}`, `{choices}` and `{candidate}`. A part in square
brackets around a field is dropped when the example lacks that field.

One with `{option}` is filled once for each of an example's choices. It ends with the model's
two verdicts, as in `-> right/wrong`, and those are no part of the input.
"""

import re
from collections.abc import Mapping

from pydantic import field_validator

from promptgraft.data.options import ReadOptions
from promptgraft.errors import InputError, suggest
from promptgraft.text.layouts import LAYOUTS

FIELDS = ("question", "context", "choices", "candidate", "option")

_FIELD = re.compile(r"\{(\w+)\}")
_OPTIONAL_PART = re.compile(r"\[([^\[\]]*\{\w+\}[^\[\]]*)\]")
_VERDICTS = re.compile(r"(.*?) ?->([^/{}\[\]>]+)/([^/{}\[\]>]+)", re.DOTALL)


def template_fields(template: str) -> list[str]:
    return _FIELD.findall(template)


def judges_options(template: str | None) -> bool:
    return "option" in template_fields(template or "")


def shows_field(template: str, field: str) -> bool:
    if template in LAYOUTS or (field == "choices" and judges_options(template)):
        return True
    return field in template_fields(template)


def split_verdicts(template: str) -> tuple[str, tuple[str, ...]]:
    """The input's layout, and the words for a right and a wrong option, if it has `{option}`."""
    if not judges_options(template):
        return template, ()
    found = _VERDICTS.fullmatch(template)
    verdicts = tuple(" ".join(word.split()) for word in found.groups()[1:]) if found else ()
    if not found or len(set(verdicts) - {""}) < 2:
        raise InputError(
            "a template with {option} must end with the model's two words for a right and a "
            "wrong option, as in '-> True/False'. To show all the options at once, use {choices}."
        )
    return found[1], verdicts


def check_template(template: str) -> None:
    if template in LAYOUTS:
        return
    if not (used := template_fields(template)):
        raise InputError(
            f"{template[:60]!r} is no layout's name, and has no {{question}} as a custom text "
            f"must. {suggest(template, LAYOUTS)}"
        )
    for name in used:
        if name not in FIELDS:
            raise InputError(f"unknown field {{{name}}}. {suggest(name, FIELDS)}")
    if "question" not in used:
        raise InputError("the template has no {question}. Add it.")
    if used.count("context") > 1:
        raise InputError("the template has {context} twice. Keep one.")
    split_verdicts(template)


def fill_template(template: str, values: Mapping[str, str]) -> tuple[str, range]:
    """Return the text, and the characters in it that are the context."""
    kept = _OPTIONAL_PART.sub(
        lambda part: part[1] if all(values[name] for name in template_fields(part[1])) else "",
        template,
    )
    # Values are appended and never searched, so braces and brackets in them stay text.
    text, context_span = "", range(0)
    for position, piece in enumerate(_FIELD.split(kept)):
        is_field = position % 2 == 1
        if is_field and piece == "context":
            context_span = range(len(text), len(text) + len(values[piece]))
        text += values[piece] if is_field else piece
    return text, context_span


class TaskOptions(ReadOptions):
    """With a template that can be used."""

    @field_validator("template")
    @classmethod
    def _usable_template(cls, template: str | None) -> str | None:
        if template is not None:
            check_template(template)
        return template
