import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, say
from promptgraft.errors import InputError


def command(
    question: Annotated[
        str | None, Argument(metavar="QUESTION", help="The question to answer.")
    ] = None,
    prompt: Annotated[
        str | None,
        Option("--prompt", metavar="PROMPT", help="A trained prompt's file or adapter, not text."),
    ] = None,
    context: Annotated[str | None, Option(help="The text that holds the evidence.")] = None,
    choices: Annotated[list[str] | None, Option("--choice", help="An option. Repeatable.")] = None,
    candidate: Annotated[
        str | None, Option(help="A proposed answer to judge true or false.")
    ] = None,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="Answer every question in this file.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write those answers as .csv or .jsonl.")
    ] = None,
    column: flags.Column = None,
    no_header: flags.NoHeader = False,
    template: flags.Template = None,
    no_context: flags.NoContext = False,
    encoding: flags.Encoding = "utf-8",
    sheet: flags.Sheet = None,
    model: flags.Model = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    engine: flags.Engine = "auto",
    recipe: flags.InheritedRecipe = None,
    assignments: flags.Set = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Answer one question, or with --file every question in a file, in order."""
    options: dict[str, Any] = {
        "template": template,
        "model": model,
        "recipe": recipe,
        "settings": flags.settings_from(assignments),
        "device": device,
        "precision": precision,
        "engine": engine,
    }
    if question is not None and not (file or out):
        if os.path.isfile(question):  # Unlike Path.is_file, it takes a long question calmly.
            raise InputError(
                f"{question} is a file. To answer its questions, put --file before it."
            )
        shown = None if no_context else context
        answer = promptgraft.ask(
            question, prompt, context=shown, choices=choices or (), candidate=candidate, **options
        )
        if as_json:
            print_json({"question": question, "prompt": prompt, "answer": answer})
        else:
            say(answer)
        return
    if file is None or question or context or choices or candidate:
        raise InputError(
            "Give one QUESTION with its --context and --choice, or a --file of questions with "
            "its --out."
        )
    options |= {"columns": flags.columns_from(column), "encoding": encoding, "sheet": sheet}
    answers = promptgraft.ask_all(
        file,
        prompt,
        out,
        no_context=no_context,
        no_header=no_header,
        overwrite=overwrite,
        **options,
    )
    if as_json:
        print_json({"prompt": prompt, "answers": answers})
    else:
        say(
            f"Wrote {len(answers):,} answers to {out}."
            if out
            else "\n".join(a.answer for a in answers)
        )
