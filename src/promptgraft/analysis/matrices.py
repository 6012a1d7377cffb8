"""Scores averaged over seeds, each with the reasons not to take it at face value."""

from dataclasses import dataclass
from statistics import stdev

import numpy as np

from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.metrics import METRICS, ROUNDING, bootstrap_interval
from promptgraft.studies.table import Place, Results

RANDOM_PROMPT = "random prompt"

_NEARLY_SOLVED = 75  # Without its context, a reading task should fall well short of this.


@dataclass(frozen=True)
class Entry:
    score: float  # By the chosen metric.
    scores: dict[str, float]  # By both, where both are known.
    interval: tuple[float, float] | None  # It covers the choice of test rows.
    seeds: int
    spread: float | None  # The standard deviation of the seeds' scores.
    marks: tuple[str, ...]


def baselines(results: Results, target: str) -> dict[str, float]:
    """Those that the results hold: the bare model, an untrained prompt, the best trivial rule."""
    found = {
        NO_PROMPT: results.score("no_prompt", None, target),
        RANDOM_PROMPT: results.score("random", None, target),
    }
    if trivial := results.facts(target).trivial.get(results.metric):
        found[trivial[0]] = trivial[1]
    return {name: score for name, score in found.items() if score is not None}


def best_baseline(results: Results, target: str) -> tuple[str, float] | None:
    return max(baselines(results, target).items(), key=lambda item: item[1], default=None)


def shortcut(results: Results, target: str) -> list[str]:
    """A sentence, where a task is nearly solved without its contexts."""
    whole = target.removesuffix("-noctx")
    seeing, blind = (results.score("vanilla", None, name) for name in (whole, f"{whole}-noctx"))
    if not (seeing and blind and blind >= max(_NEARLY_SOLVED, seeing - 1)):
        return []
    return [
        f"The task scores {seeing:.1f} with its contexts and {blind:.1f} without, so check its "
        "labels for a shortcut."
    ]


def entries(results: Results) -> dict[Place, Entry]:
    return {place: _entry(results, *place) for place in results.runs}


def _entry(results: Results, kind: str, source: str | None, target: str) -> Entry:
    runs = results.at(kind, source, target)
    scores: dict[str, float] = {
        metric: float(np.mean([run.scores[metric] for run in runs.values()]))
        for metric in METRICS
        if all(metric in run.scores for run in runs.values())
    }
    score = scores[results.metric]
    marks = [warning for run in runs.values() for warning in run.warnings][:1]
    best = None if kind in ("no_prompt", "random") else best_baseline(results, target)
    if best and score <= best[1] + ROUNDING:
        marks.append(f"Does not beat the baseline '{best[0]}' ({best[1]:.2f}).")
    # Seeds share their test rows. Pooling them as more rows would shrink the interval.
    rows = results.row_scores(runs)
    groups = results.facts(target).groups
    interval = bootstrap_interval(rows[0].mean(0).tolist(), groups) if rows else None
    spread = stdev(run.scores[results.metric] for run in runs.values()) if len(runs) > 1 else None
    return Entry(score, scores, interval, len(runs), spread, tuple(marks))
