"""Flags in, rich output out. Nothing here imports torch until a command runs."""

import io
import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from promptgraft.cli import (
    ask,
    check,
    convert,
    demo,
    evaluate,
    forgetting,
    report,
    select,
    serve,
    similarity,
    sources,
    study,
    tasks,
    train,
)
from promptgraft.cli.output import MessageHandler, print_error, say
from promptgraft.cli.parsing import Command, Group
from promptgraft.errors import InputError, TrainingError, memory_advice
from promptgraft.inputs import naming_bad_paths
from promptgraft.progress import logger

app = typer.Typer(
    cls=Group,
    help="Train soft prompts for question answering, transfer them, and see whether that helped.\n"
    "For a command's flags, run promptgraft COMMAND --help.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo", cls=Command)(demo.command)
app.command("tasks", cls=Command)(tasks.command)
app.command("sources", cls=Command)(sources.command)
app.command("check", cls=Command)(check.command)
app.command("train", cls=Command)(train.command)
app.command("eval", cls=Command)(evaluate.command)
app.command("ask", cls=Command)(ask.command)
app.command("forgetting", cls=Command)(forgetting.command)
app.command("similarity", cls=Command)(similarity.command)
app.command("study", cls=Command)(study.command)
app.command("report", cls=Command)(report.command)
app.command("select", cls=Command)(select.command)
app.command("serve", cls=Command)(serve.command)
app.command("convert", cls=Command)(convert.command)


def _print_version(asked: bool) -> None:
    if asked:
        say(version("promptgraft"))
        raise typer.Exit


@app.callback()
def _top_level_flags(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A legacy terminal must not crash on an answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = MessageHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # A scheduler's SIGTERM then cleans up as Ctrl-C does.
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with naming_bad_paths():
            app(arguments, prog_name="promptgraft")
    except InputError as error:
        print_error(error)
        sys.exit(2)
    except (TrainingError, OSError, MemoryError, RuntimeError) as error:
        advice = memory_advice(error)
        if not (advice or isinstance(error, TrainingError | OSError)):
            raise
        print_error(TrainingError(advice) if advice else error)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, on_term)
        logger.removeHandler(handler)
