"""Print and save a benchmark's tables."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class Table(NamedTuple):
    name: str
    setup: Row  # What it was measured on.
    rows: list[Row]


def markdown(header: Sequence[object], lines: Sequence[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, lines)])


def add_table_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, help="the tables to make"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--save", type=Path, help="a folder for each table's NAME.json")


def print_tables(tables: Iterable[Table], as_json: bool, folder: Path | None) -> None:
    """Each is printed and saved as it comes, since the next may take hours."""
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    report: Row = {"setup": {}}
    for name, setup, rows in tables:
        report["setup"][name], report[name] = setup, rows
        if folder:
            text = json.dumps({"setup": setup, name: rows}, indent=1)
            (folder / f"{name}.json").write_text(text + "\n")
        header = [key.replace("_", " ") for key in rows[0]]
        table = markdown(header, [list(row.values()) for row in rows])
        where = sys.stderr if as_json else sys.stdout
        print(f"\n## {name}\n\n{setup}\n\n{table}", file=where, flush=True)
    if as_json:
        print(json.dumps(report, indent=1))


def versions() -> Row:
    return {package: version(package) for package in ("torch", "transformers", "peft")}
