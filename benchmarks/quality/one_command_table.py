"""Print the tables of docs/results.md from the cells that `one_command` has saved."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.quality.one_command import (
    BARE,
    EXAMPLES,
    FOLDER,
    METHODS,
    MODELS,
    SELECT,
    Cell,
    read_cells,
)
from benchmarks.quality.tasks import TARGETS, TITLES
from promptgraft.evaluation.intervals import over_targets, paired_differences

Scores = Mapping[str, np.ndarray]  # For each task, [draws, rows].
_BETTER = "The better of bare and examples"


def whole_draws(
    cells: Mapping[Cell, list[float]], model: str, method: str, tasks: Sequence[str]
) -> Scores | None:
    """The first draws, as far as every task has them."""
    draws = 0
    while all(Cell(model, task, method, draws) in cells for task in tasks):
        draws += 1
    scores = {t: np.array([cells[model, t, method, draw] for draw in range(draws)]) for t in tasks}
    return scores if draws else None


def gaps(ours: Scores, theirs: Scores) -> dict[str, np.ndarray]:
    """A rival with one draw is set against each of ours. Otherwise draws are paired."""

    def gap(draws: np.ndarray, other: np.ndarray) -> np.ndarray:
        return draws - other if len(other) == 1 else draws[: len(other)] - other[: len(draws)]

    return {task: gap(ours[task], theirs[task]) for task in ours}


def better_of(bare: Scores, examples: Scores) -> Scores:
    """For each task. The test rows themselves choose, which favours this rival."""
    return {
        task: draws if draws.mean() > bare[task].mean() else np.repeat(bare[task], len(draws), 0)
        for task, draws in examples.items()
    }


def lines(cells: Mapping[Cell, list[float]], tasks: Sequence[str]) -> Iterator[str]:
    for model in MODELS:
        found = {m: scores for m in METHODS if (scores := whole_draws(cells, model, m, tasks))}
        if BARE in found and EXAMPLES in found:
            found[_BETTER] = better_of(found[BARE], found[EXAMPLES])
        if not found:
            continue
        titles = " | ".join(TITLES.get(task, task) for task in tasks)
        yield f"\n| {MODELS[model].split('/')[1]} | Draws | {titles} | Mean | Lead of `select` |"
        yield "|---" * (len(tasks) + 4) + "|"
        for method, scores in found.items():
            means, lead = [100 * scores[task].mean() for task in tasks], ""
            if SELECT in found and method != SELECT:
                mean = over_targets([*gaps(found[SELECT], scores).values()])
                lead = "{:+.1f} ({:+.1f} to {:+.1f})".format(mean.mean, *mean.interval())
            figures = " | ".join(f"{one:.1f}" for one in (*means, np.mean(means)))
            draws = len(scores[tasks[0]])
            yield f"| {METHODS.get(method, method)} | {draws} | {figures} | {lead} |"
        if SELECT in found and BARE in found:
            below = [
                task
                for task, gap in gaps(found[SELECT], found[BARE]).items()
                if paired_differences([gap])[0].interval()[1] < 0
            ]
            yield f"\n`select` is clearly below the bare model on: {', '.join(below) or 'no task'}."


def main() -> None:
    print(*lines(read_cells(FOLDER), TARGETS), sep="\n")


if __name__ == "__main__":
    main()
