"""Print a report's advice, as `study` and `report` both do."""

from collections.abc import Mapping, Sequence
from typing import Any

from promptgraft.cli.output import say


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
