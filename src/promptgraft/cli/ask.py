import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, say
from promptgraft.data.loading import read_document
from promptgraft.errors import InputError
from promptgraft.evaluation.scored_answers import NO_ANSWER

_READING = (flags.COLUMN, flags.NO_HEADER, flags.NO_CONTEXT, flags.ENCODING, flags.SHEET)


@flags.shared(
    reading=_READING, options=[flags.TEMPLATE, *flags.ANSWERING], writing=[flags.OVERWRITE]
)
def command(
    *,
    question: Annotated[
        str | None,
        Argument(metavar="QUESTION", help="The question, or for a sheet's prompt the text."),
    ] = None,
    prompt: Annotated[
        str | None,
        Option("--prompt", metavar="PROMPT", help="A trained prompt's file or adapter."),
    ] = None,
    context: Annotated[str | None, Option(metavar="TEXT", help="The evidence.")] = None,
    context_file: Annotated[
        Path | None, Option(metavar="FILE", help="The evidence, of any length.")
    ] = None,
    choices: Annotated[
        list[str] | None, Option("--choice", metavar="TEXT", help="An option.")
    ] = None,
    candidate: Annotated[
        str | None, Option(metavar="TEXT", help="An answer to judge true or false.")
    ] = None,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="Answer every question in this file.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write those answers as .csv or .jsonl.")
    ] = None,
    reading: flags.Options,
    options: flags.Options,
    writing: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Answer one question, or a file of them."""
    if (question is not None or context or context_file) and not (file or out):
        question = question or ""
        if os.path.isfile(question):  # Unlike Path.is_file, it takes a long question calmly.
            raise InputError(
                f"{question} is a file. To answer its questions, put --file before it."
            )
        from promptgraft.api.asking import ask_one  # Here, so that `--help` does not load torch.

        if context_file:
            if context is not None:
                raise InputError("Give --context or --context-file, and not both.")
            context = read_document(context_file.expanduser(), reading["encoding"])
        shown = None if reading["no_context"] else context
        found = ask_one(question, prompt, shown, choices or (), candidate, **options)
        if as_json:
            details = {"answer": found.answer, "confidence": found.confidence, "span": found.span}
            print_json({"question": found.question, "prompt": prompt, **details})
        else:
            say("There is no answer." if found.answer is None else found.answer)
        return
    if file is None or question or context or context_file or choices or candidate:
        raise InputError(
            "Give one QUESTION with its --context and --choice, or a --file of questions with "
            "its --out."
        )
    answers = promptgraft.ask_all(file, prompt, out, **reading, **options, **writing)
    if as_json:
        print_json({"prompt": prompt, "answers": answers})
    else:
        say(
            f"Wrote {len(answers):,} answers to {out}."
            if out
            else "\n".join(NO_ANSWER if a.answer is None else a.answer for a in answers)
        )
