"""A question as a caller gives it, and not as a row of a file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from promptgraft.data.example import Question
from promptgraft.data.records import ColumnError, as_text
from promptgraft.errors import InputError
from promptgraft.prompts.prompt import Prompt


def given_question(
    prompt: Prompt | None, question: object, context: object, choices: object, candidate: object
) -> Question:
    if not isinstance(choices, Iterable) or isinstance(choices, Mapping):
        raise InputError("Give the choices as a list of texts.")
    asked = Question(
        id="",
        question=_text(question, "question"),
        context=_text(context, "context"),
        choices=tuple(_text(choice, "choices") for choice in choices),
        candidate=_text(candidate, "candidate"),
        written_context=context if isinstance(context, str) else "",
    )
    if not (asked.question or (asked.context and sheet_question(prompt))):
        raise InputError("The question is blank. Give one.")
    if isinstance(choices, str) or len(asked.choices) == 1 or not all(asked.choices):
        raise InputError("Give two choices or more, each with some text, or give none.")
    if isinstance(question, str) and sheet_question(prompt) and not asked.context:
        asked = replace(asked, written_context=question)
    return as_on_sheet(asked, prompt)


def sheet_question(prompt: Prompt | None) -> str | None:
    return prompt.provenance.task.question if prompt and prompt.provenance else None


def as_on_sheet(asked: Question, prompt: Prompt | None) -> Question:
    """A prompt that was trained on texts alone takes a lone question for such a text."""
    if not (question := sheet_question(prompt)):
        return asked
    if asked.context:
        return replace(asked, question=asked.question or question)
    return replace(asked, question=question, context=asked.question)


def _text(value: object, role: str) -> str:
    try:
        return as_text(value, "ask", role)
    except ColumnError as error:  # Its advice is about files.
        raise InputError(f"Write {role} as text: {error.cause}.") from None
