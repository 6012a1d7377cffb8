"""Typer's commands, with our own help, and a warning for each unused flag.

The reference page is written from the same descriptions as `--help`. Of unused flags, only what
the command line alone shows is judged here. The API judges the rest.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer.core import TyperCommand, TyperGroup

from promptgraft.cli.flags import COMMON, GROUPS, columns_from, settings_from
from promptgraft.progress import UnusedRule, announce, announce_unused

_TABLE = ("--column", "--no-header", "--sheet")
_TASK = (*_TABLE, "--encoding", "--format", "--labels", "--no-context", "--data-seed", "--limit")
_MODEL = ("--model", "--device", "--precision", "--engine")
_WORKERS = ("--ray", "--workers", "--threads", "--checkpoint-seconds")

_NAME_WIDTH = 28


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*usage_of(self), "[FLAGS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Only the parser can tell a typed flag from its default, and sees one that is repeated.
        values, _, order = self.make_parser(ctx).parse_args(args=[*args])
        left = super().parse_args(ctx, args)
        typed: Counter[Any] = Counter(p for p in order if p.param_type_name == "option")
        repeated = [
            flag.opts[0]
            for flag, times in typed.items()
            if times > 1 and not (flag.multiple or flag.is_flag)
        ]
        given = {flag.opts[0]: values[flag.name] for flag in typed}
        _warn_of_unused_flags(str(self.name), given, repeated)
        return left


class Group(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "[FLAGS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)


def _warn_of_unused_flags(command: str, typed: Mapping[str, Any], repeated: Iterable[str]) -> None:
    """`typed` has the value of each flag on the command line, by the flag's first name."""
    announce(f"{flag} takes one value, so only the last has an effect." for flag in repeated)
    announce_unused(typed, _rules(command, typed))
    for setting in settings_from(typed.get("--set")):
        flag = f"--{setting.replace('_', '-')}"
        if flag in ("--steps", "--prompt-length") and flag in typed:
            announce([f"--set {setting} has no effect: {flag} replaces it."])
    if command == "ask" and "--file" in typed and "answer" in columns_from(typed.get("--column")):
        announce(["--column answer has no effect: ask reads no answers. To score, use eval."])


def _rules(command: str, typed: Mapping[str, Any]) -> list[UnusedRule]:
    one_question = command == "ask" and "--file" not in typed
    return [
        (command in ("eval", "forgetting"), ["--evidence"], f"{command} does not record it"),
        (one_question, [*_TABLE, "--overwrite"], "there is no --file of questions"),
        (one_question and "--context-file" not in typed, ["--encoding"], "no file is read"),
        (
            one_question and "--no-context" in typed,
            ["--context", "--context-file"],
            "--no-context hides the context",
        ),
        (typed.get("--neurons") is False, _MODEL, "--no-neurons loads no model"),
        ("--plan" in typed, _WORKERS, "--plan runs no job, and estimates for this process alone"),
        (command == "convert" and "--task" not in typed, _TASK, "there is no --task to score"),
        (
            command == "convert"
            and typed.get("--to", "promptgraft") == "promptgraft"
            and "--model" not in typed,
            ["--device"],
            "no model is loaded",
        ),
    ]


@dataclass(frozen=True)
class Flag:
    """Or an argument, which has no `name`."""

    name: str
    value: str  # What stands for the value. A switch has none.
    meaning: str
    group: str
    required: bool
    default: str | None

    @property
    def usage(self) -> str:
        return f"{self.name} {self.value}".strip()


def flags_of(command: Any) -> list[Flag]:
    """The arguments, and then group by group. In each, required flags lead and shared ones end."""
    shown = sorted(command.params, key=lambda p: (not p.required, p.rich_help_panel is not None))
    return sorted(map(_described, shown), key=lambda f: (bool(f.name), GROUPS.index(f.group)))


def usage_of(command: Any) -> list[str]:
    """The arguments and the required flags."""
    pieces: dict[str, str] = {}
    for flag in flags_of(command):
        if flag.required or not flag.name:
            piece = flag.usage if flag.required else f"[{flag.usage}]"
            word = flag.usage.removesuffix("...")
            pieces[word] = flag.usage if word in pieces else piece  # TASK [TASK...] is TASK...
    return [*pieces.values()]


def _described(parameter: Any) -> Flag:
    if parameter.param_type_name == "argument":
        value = parameter.metavar.removesuffix("...") + "..." * (parameter.nargs != 1)
        return Flag("", value, parameter.help, COMMON, parameter.required, None)
    # A switch that is on by default is known by the name that turns it off.
    name = (parameter.secondary_opts if parameter.default is True else parameter.opts)[0]
    kind = getattr(parameter, "type", None) or parameter.type_descriptor  # By the version of Typer.
    choices, meaning = getattr(kind, "choices", None), parameter.help
    if choices:
        meaning = f"{meaning.removesuffix('.')}: {', '.join(choices[:-1])} or {choices[-1]}."
    value = parameter.metavar or ("NAME" if choices else name.removeprefix("--").upper())
    return Flag(
        name,
        "" if parameter.is_flag else value,
        meaning + " Repeatable." * parameter.multiple,
        parameter.rich_help_panel or COMMON,
        parameter.required,
        None if parameter.is_flag or parameter.default is None else str(parameter.default),
    )


def print_help(command: Any, context: Any) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for name, verb in getattr(command, "commands", {}).items():
        sections.setdefault("Commands", []).append((name, verb.help))
    for flag in flags_of(command):
        note = "" if flag.default is None else f" Default: {flag.default}."
        title = f"{flag.group} flags" if flag.name else "Arguments"
        sections.setdefault(title, []).append((flag.usage, flag.meaning + note))

    console = Console(markup=False, emoji=False, highlight=False)
    console.print(command.get_usage(context), style="bold")
    console.print(f"\n{command.help}")
    for title, rows in sections.items():
        table = Table.grid(padding=(0, 2, 0, 0))
        table.add_column(style="cyan", min_width=0 if title == "Commands" else _NAME_WIDTH)
        table.add_column(overflow="fold")
        for name, meaning in rows:
            table.add_row(Text(f"  {name}"), Text(meaning.replace("`", "")))
        console.print(f"\n{title}", style="bold")
        console.print(table)
