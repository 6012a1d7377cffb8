"""What `--help` shows. The reference page is written from the same descriptions."""

from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from promptgraft.cli.flags import COMMON, GROUPS

_NAME_WIDTH = 28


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
