"""Print the tables of docs/results.md from the cells that `one_command` has saved."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from benchmarks.quality.one_command import (
    BARE,
    DRAWS,
    FOLDER,
    HURRIED,
    IN_BF16,
    LORA,
    NEAREST_MEAN,
    NO_BUILT_IN,
    SELECT,
    Cell,
    read_cells,
)
from benchmarks.quality.tasks import JOBS, OLDER_TASKS, TITLES
from benchmarks.runs import Result
from benchmarks.tables import markdown
from promptgraft.evaluation.intervals import over_targets

Cells = Mapping[Cell, Result]

Line = tuple[str, int]  # A method, and its rows.

_TITLES = {BARE: "The bare model", SELECT: "`select`", LORA: "LoRA"}
_TITLES[NO_BUILT_IN] = "`select --no-built-in`"
_TITLES[HURRIED] = "The source, with a third of the steps"


def _draws(cells: Cells, task: str, method: str, rows: int = 32) -> list[Result]:
    def of(method: str) -> list[Result]:
        wanted = (task, method, rows)
        return [one for c, one in sorted(cells.items()) if (c.task, c.method, c.rows) == wanted]

    if method == NO_BUILT_IN and not of(method):  # Where `select` took no source, they are one.
        return [one for one in of(SELECT) if one["kept"][1] is None]
    return of(method)


def _percent(draws: Sequence[Result], metric: str = "em") -> str:
    return f"{100 * np.mean([fmean(one[metric]) for one in draws]):.1f}" if draws else ""


def _scores(cells: Cells, line: Line) -> list[str]:
    by_job = [_draws(cells, job, *line) for job in JOBS]
    every = [one for draws in by_job for one in draws] if all(by_job) else []
    rows = "" if line[0] == BARE else str(line[1])
    return [_TITLES[line[0]], rows, *map(_percent, by_job), _percent(every)]


def _minutes(cells: Cells, line: Line) -> str:
    last = [one for job in JOBS for one in _draws(cells, job, *line) if one["draw"] == DRAWS - 1]
    seconds = [one["seconds"] for one in last if "seconds" in one]
    return f"{fmean(seconds) / 60:.1f}" if seconds else ""


def jobs_table(cells: Cells) -> str:
    lines = [(BARE, 32), (SELECT, 8), (LORA, 8), (SELECT, 32), (LORA, 32)]
    header = ["", "Rows", *(TITLES[job] for job in JOBS), "Mean", "Minutes"]
    return markdown(header, [[*_scores(cells, line), _minutes(cells, line)] for line in lines])


def sources_table(cells: Cells) -> str:
    lines = [(SELECT, 8), (NO_BUILT_IN, 8), (SELECT, 32), (NO_BUILT_IN, 32), (HURRIED, 32)]
    header = ["", "Rows", *(TITLES[job] for job in JOBS), "Mean"]
    return markdown(header, [_scores(cells, line) for line in lines])


def lead(cells: Cells, ours: Line, theirs: Line) -> str:
    """Over the draws that both have."""
    gaps = []
    for job in JOBS:
        others = {one["draw"]: one["em"] for one in _draws(cells, job, *theirs)}
        paired = [one for one in _draws(cells, job, *ours) if one["draw"] in others]
        gaps.append(np.array([np.subtract(one["em"], others[one["draw"]]) for one in paired]))
    found = over_targets(gaps)
    assert found
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(found.mean, *found.interval())


def findings(cells: Cells) -> dict[str, str]:
    runs = [
        (one["printed"][one["kept"][0]], 100 * fmean(one["em"]))
        for job in JOBS
        for one in _draws(cells, job, SELECT)
    ]
    errors = [printed["em"] - test for printed, test in runs]
    inside = sum(p["em_interval"][0] <= test <= p["em_interval"][1] for p, test in runs)
    return {
        **{
            f"select over {rival}, {rows} rows": lead(cells, (SELECT, rows), (rival, rows))
            for rival in (LORA, NO_BUILT_IN)
            for rows in (8, 32)
        },
        "bf16 over fp32": lead(cells, (IN_BF16, 8), (SELECT, 8)),
        "the classifier on banking": _percent(_draws(cells, "banking", NEAREST_MEAN)),
        "printed less test": f"from {min(errors):+.1f} to {max(errors):+.1f}",
        "inside the printed interval": f"in {inside} of the {len(runs)} runs",
    }


def older_table(cells: Cells) -> str:
    scores = [_percent(_draws(cells, task, SELECT), "f1") or "unmeasured" for task in OLDER_TASKS]
    return markdown([TITLES[task] for task in OLDER_TASKS], [scores])


def trials_table(cells: Cells) -> str:
    lines = [
        [
            *(cell.task, cell.model, f"{cell.rows:,}"),
            *(f"{one['printed'][name]['em']:.1f}" for name in ("bare model", one["kept"][0])),
            *(_percent([one]), f"{one['cpu_seconds'] / 60:.1f}"),
        ]
        for cell, one in sorted(cells.items(), key=lambda pair: (pair[0].task, pair[0]))
        if cell.task not in (*JOBS, *OLDER_TASKS)
    ]
    header = ["Task", "Model", "Rows", "Printed, bare", "Printed, saved", "Test", "CPU minutes"]
    return markdown(header, lines)


def main() -> None:
    cells = read_cells(FOLDER)
    found = (f"{name}: {text}" for name, text in findings(cells).items())
    tables = (table(cells) for table in (jobs_table, sources_table, older_table, trials_table))
    print(*tables, *found, sep="\n\n")


if __name__ == "__main__":
    main()
