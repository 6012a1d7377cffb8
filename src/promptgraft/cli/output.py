"""What every command prints with. Users' text is never read as markup or as terminal codes."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from promptgraft.data.audit import ALARM
from promptgraft.evaluation.display import score_rows
from promptgraft.progress import stderr
from promptgraft.prompts.provenance import Score

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def text(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda code: repr(code[0])[1:-1], str(value)), style=style)


def say(value: object, style: str = "") -> None:
    Console().print(text(value, style), soft_wrap=True)


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(text(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    say(f"\n{title}", "bold")
    Console().print(table)


def print_tables(tables: Mapping[str, Sequence[Sequence[str]]]) -> None:
    for title, (header, *rows) in tables.items():
        print_table(title, header, rows)


def print_scores(
    title: str, scores: Iterable[tuple[str, Score]], baselines: Mapping[str, Score]
) -> None:
    header, *rows = score_rows(scores, baselines)
    print_table(title, header, rows)


def print_in_context(examples: int | None) -> None:
    if examples:
        say(f"in_context is the bare model with {examples} training row(s) before each question.")


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value, indent=2, default=_as_json, allow_nan=False) + "\n")


def _as_json(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Path):
        return str(value)
    if is_dataclass(value):
        # Fields too long for a repr, such as predictions, have their own files.
        return {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    raise TypeError(f"{type(value).__name__} has no JSON form")


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        if warning.startswith(ALARM):
            stderr.print(
                Panel(text(warning, "bold red"), box=box.DOUBLE, border_style="red", padding=1)
            )
        else:
            stderr.print(text("Warning: ", "yellow") + text(warning), soft_wrap=True)


def print_error(error: Exception) -> None:
    plain = isinstance(error, OSError) and error.strerror and not error.filename
    message = getattr(error, "strerror", "") if plain else error  # Without "[Errno 28]".
    stderr.print(text("Error: ", "bold red") + text(message), soft_wrap=True)


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print_warnings([record.getMessage()])
        else:
            stderr.print(text(record.getMessage(), "dim"), soft_wrap=True)


def print_advice(advice: Sequence[Mapping[str, Any]], notes: Sequence[str]) -> None:
    say("\nWhat to do", "bold")
    for one in advice:
        size = f" with {one['train_rows']:,} rows" if one["train_rows"] else ""
        say(f"{one['target']}{size}: {one['action']}", "bold")
        for sentence in one["reasons"]:
            say(f"  {sentence}")
        for sentence in one["cautions"]:
            say(f"  {sentence}", "yellow")
    say(" ".join(notes))
