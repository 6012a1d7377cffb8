"""Print the tables of docs/results.md from the cells that `one_command` has saved."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from benchmarks.quality.one_command import (
    BARE,
    DRAWS,
    FOLDER,
    LORA,
    NEAREST_MEAN,
    SELECT,
    Cell,
    read_cells,
)
from benchmarks.quality.tasks import JOBS, OLDER_TASKS, TITLES
from benchmarks.runs import Result
from benchmarks.tables import markdown
from promptgraft.evaluation.intervals import over_targets

Cells = Mapping[Cell, Result]

_METHODS = {BARE: "The bare model", SELECT: "`select`", LORA: "LoRA"}
_METHODS[NEAREST_MEAN] = "The embedding classifier"


def _draws(cells: Cells, task: str, method: str) -> list[Result]:
    return [
        one for cell, one in sorted(cells.items()) if (cell.task, cell.method) == (task, method)
    ]


def _percent(draws: Sequence[Result], metric: str = "em") -> str:
    return f"{100 * np.mean([fmean(one[metric]) for one in draws]):.1f}" if draws else ""


def jobs_table(cells: Cells) -> str:
    lines = []
    for method, title in _METHODS.items():
        by_job = [_draws(cells, job, method) for job in JOBS]
        every = [one for draws in by_job for one in draws] if all(by_job) else []
        seconds = [one["seconds"] for one in every if "seconds" in one and one["draw"] == DRAWS - 1]
        minutes = f"{fmean(seconds) / 60:.1f}" if seconds else ""
        lines.append([title, *map(_percent, by_job), _percent(every), minutes])
    return markdown(["", *(TITLES[job] for job in JOBS), "Mean", "Minutes"], lines)


def jobs_findings(cells: Cells) -> Iterator[str]:
    ours, theirs = ([_draws(cells, job, method) for job in JOBS] for method in (SELECT, LORA))
    gaps = [
        np.array([a["em"] for a in one]) - np.array([b["em"] for b in other])
        for one, other in zip(ours, theirs, strict=True)
    ]
    if lead := over_targets(gaps):
        yield "{:+.1f} ({:+.1f} to {:+.1f})".format(lead.mean, *lead.interval())
    runs = [
        (one["printed"][one["kept"][0]], 100 * fmean(one["em"])) for draws in ours for one in draws
    ]
    errors = [printed["em"] - test for printed, test in runs]
    inside = sum(p["em_interval"][0] <= test <= p["em_interval"][1] for p, test in runs)
    yield f"{fmean(errors):+.1f} on average, from {min(errors):+.1f} to {max(errors):+.1f}"
    yield f"in {inside} of the {len(runs)} runs"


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
    names = ("The lead over LoRA:", "Printed less test score:", "Inside the printed interval:")
    findings = (f"{name} {text}" for name, text in zip(names, jobs_findings(cells), strict=True))
    print(jobs_table(cells), *findings, older_table(cells), trials_table(cells), sep="\n\n")


if __name__ == "__main__":
    main()
