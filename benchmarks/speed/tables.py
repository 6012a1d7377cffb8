"""Print the speed tables, with every contender, from saved results.

A cell has the median and the range of the rounds' speed-ups over the library as it comes. The bold
one is over the rival with the same kernels, and a count is of the answers that are the same.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.tables import Row, markdown

_TASKS = {"squad": "SQuAD", "wq": "WebQuestions"}
_MEMORY = "Peak memory, SQuAD"
# Each table, and the benchmarks that fill its columns.
_TABLES = [
    ["step", "memory"],
    ["scoring"],
    ["decoder-step", "decoder-memory"],
    ["decoder-step-20"],
    ["decoder-scoring"],
    ["decoder-scoring-20"],
]


def by_contender(title: str, rows: Sequence[Row]) -> str:
    """A line for each contender, and a column for each task."""
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        column = _TASKS[row["task"]] if "task" in row else _MEMORY
        cells.setdefault(row["contender"], {})[column] = _cell(row)
    columns = list(dict.fromkeys(column for by_column in cells.values() for column in by_column))
    lines = [
        [name, *(by_column.get(column, "") for column in columns)]
        for name, by_column in cells.items()
    ]
    return markdown([title, *columns], lines)


def _cell(row: Row) -> str:
    if "peak_gb" in row:
        return f"{row['peak_gb']:.1f} GB, {row['share_of_peft']:.2f}x"
    if row["lowest"] == row["highest"] == 1:  # The one that the others are compared with.
        return f"{row['seconds']:.3g} s"
    text = f"{row['speed_up']:.1f}x ({row['lowest']:.1f} to {row['highest']:.1f})"
    if "over_same_kernels" in row and row["contender"].startswith("promptgraft"):
        # It is against the faster rival, since the engine's kernels may not help on every CPU.
        text += f", **{min(row['speed_up'], row['over_same_kernels']):.1f}x**"
    return text + (f", {row['same_answers']}/{row['of']}" if "of" in row else "")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.tables", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args()
    for names in _TABLES:
        title = f"`--only {' '.join(names)}`"
        files = {name: f for name in names if (f := options.folder / f"{name}.json").exists()}
        rows = [row for name, file in files.items() for row in json.loads(file.read_text())[name]]
        if rows:
            print(by_contender(title, rows), end="\n\n")


if __name__ == "__main__":
    main()
