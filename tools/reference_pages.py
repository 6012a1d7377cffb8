"""Write docs/commands.md and docs/settings.md from the code. `make docs` runs this."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from typer.main import get_command

from promptgraft import settings
from promptgraft.cli import app
from promptgraft.cli.flags import GROUPS
from promptgraft.cli.parsing import Flag, flags_of, usage_of

DOCS = Path(__file__).parents[1] / "docs"

_NOTICE = "<!-- Written by `make docs`. -->"
_KINDS = {
    "Training": settings.TrainSettings.model_fields | settings.Execution.model_fields,
    "Input": settings.InputSettings.model_fields,
    "Answers": settings.DecodeSettings.model_fields,
}


def pages() -> dict[Path, str]:
    parts = {"commands.md": _commands_page(), "settings.md": _settings_page()}
    return {DOCS / name: "\n\n".join([_NOTICE, *blocks]) + "\n" for name, blocks in parts.items()}


def _commands_page() -> list[str]:
    commands = get_command(app).commands
    flags = {name: flags_of(command) for name, command in commands.items()}
    # Each command writes something else to its --out.
    uses = Counter(
        _identity(flag) for listed in flags.values() for flag in listed if flag.name != "--out"
    )
    shared: dict[Flag, Flag] = {}
    for flag in (flag for listed in flags.values() for flag in listed if uses[_identity(flag)] > 1):
        if shared.setdefault(_identity(flag), flag).default is None:  # A study's is its file's.
            shared[_identity(flag)] = flag
    ordered = sorted(shared.values(), key=lambda flag: bool(flag.name))
    groups = {g: [flag for flag in ordered if flag.group == g] for g in GROUPS}
    groups = {title: group for title, group in groups.items() if group}

    parts = [
        "# Commands",
        "Each command lists its own flags, then the [shared ones](#shared-flags) that it takes. "
        "A flag with no effect gives a warning. `promptgraft --version` prints the version.",
    ]
    for name, command in commands.items():
        taken = {_identity(flag) for flag in flags[name]}
        names = [piece for item in groups.items() for piece in _taken_from(*item, taken)]
        parts += [
            f"## `{' '.join([name, *usage_of(command)])}`",
            command.help,
            _listed(flag for flag in flags[name] if _identity(flag) not in shared),
            f"Shared: {'; '.join(names)}.",
        ]
    parts.append("## Shared flags")
    for title, group in groups.items():
        parts += [f"### {title}", _listed(group)]
    return [part for part in parts if part]


def _identity(flag: Flag) -> Flag:
    return replace(flag, default=None)


def _taken_from(title: str, group: list[Flag], taken: set[Flag]) -> list[str]:
    """The flags of the group that a command has, or those that it lacks: whichever are fewer."""
    has, lacks = (
        [f"`{flag.name}`" for flag in group if flag.name and (_identity(flag) in taken) == wanted]
        for wanted in (True, False)
    )
    if not lacks:
        return [title]
    if len(has) > len(lacks) + 2:
        return [f"{title} except {', '.join(lacks)}"]
    return [", ".join(has)] if has else []


def _listed(flags: Iterable[Flag]) -> str:
    return "\n".join(
        f"- `{flag.usage}`: {flag.meaning}" + f" Default: `{flag.default}`." * bool(flag.default)
        for flag in flags
    )


def _settings_page() -> list[str]:
    default, paper = (settings.RECIPES[name] for name in ("default", "paper"))
    sizes = range(settings.FEWEST_FOR_FOLDS, (default.training.few_rows or 0) + 1)
    few = {rows: dict(default.for_few_rows(rows)) for rows in sizes}
    parts = [
        "# Settings",
        "Override a recipe's value with `--set KEY=VALUE`, a study's `[settings]` table or "
        f"Python's `settings`. With {sizes[0]} to {sizes[-1]} rows, the few-row values replace "
        "the defaults.",
    ]
    for title, fields in _KINDS.items():
        rows = [["Setting", "Default", "`paper`", "Few rows", "Meaning"], ["---"] * 5]
        for name, field in fields.items():
            usual = default.flat()[name]
            by_rows = {size: recipe.get(name, usual) for size, recipe in few.items()}
            differs = name in settings.FEW_ROWS or set(by_rows.values()) != {usual}
            values = [_value(usual), _value(paper.flat()[name]), _by_rows(by_rows) * differs]
            rows.append([f"`{name}`", *values, " ".join(field.description.split())])
        if not any(row[3] for row in rows[2:]):
            rows = [[*row[:3], row[4]] for row in rows]
        parts += [f"## {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return parts


def _by_rows(values: dict[int, object]) -> str:
    (_, first), *later = [(next(sizes), value) for value, sizes in groupby(values, values.get)]
    if len(later) > 2:
        return f"{_value(min(values.values()))} to {_value(max(values.values()))}"
    return "; ".join([_value(first), *(f"{_value(value)} from {n} rows" for n, value in later)])


def _value(value: object) -> str:
    """As `--set` takes it."""
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
