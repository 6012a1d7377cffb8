"""Put two sets of results under one scoring rule, from their stored predictions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from promptgraft.evaluation.metrics import METRICS
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.scoring import Scorer
from promptgraft.studies.table import Results, SeedResult


def under_one_rule(first: Results, second: Results) -> tuple[Results, Results]:
    """The first's rule, unless only the first has predictions. Nothing stored is changed."""
    shared = [name for name in first.targets if name in second.targets]
    differing = [name for name in shared if first.facts(name).scoring != second.facts(name).scoring]
    if not differing or not (first.has_rows or second.has_rows):
        return first, second
    moved, fixed = (second, first) if second.has_rows else (first, second)
    scorers = {n: Scorer(fixed.facts(n).scoring, moved.facts(n).mode == "rank") for n in differing}
    notice = (
        f"{moved.name} was scored under another rule than {fixed.name} on {', '.join(differing)}. "
        f"Its stored predictions are scored again here, under the rule of {fixed.name}."
    )
    moved = _under(moved, scorers)
    first, second = (first, moved) if second.has_rows else (moved, second)
    return replace(first, warnings=[*first.warnings, notice]), second


def _under(results: Results, scorers: Mapping[str, Scorer]) -> Results:
    runs = {
        place: {seed: _rescored(run, scorers[place[2]]) for seed, run in cell.items()}
        for place, cell in results.runs.items()
        if place[2] in scorers
    }
    # The baselines that need no model were scored on rows that the folder does not hold.
    tasks = {n: replace(results.facts(n), scoring=s.rule, trivial={}) for n, s in scorers.items()}
    sizes = {size: _under(at_size, scorers) for size, at_size in results.sizes.items()}
    return replace(
        results, runs={**results.runs, **runs}, tasks={**results.tasks, **tasks}, sizes=sizes
    )


def _rescored(run: SeedResult, scorer: Scorer) -> SeedResult:
    found = _predictions(run, scorer)
    rows: dict[str, np.ndarray] = {m: np.array([getattr(one, m) for one in found]) for m in METRICS}
    scores = {metric: 100 * float(values.mean()) for metric, values in rows.items()}
    return replace(run, scores=scores, rows=rows, predictions=partial(_predictions, run, scorer))


def _predictions(run: SeedResult, scorer: Scorer) -> list[ScoredAnswer]:
    assert run.predictions is not None
    scored = ((one, *scorer(one.prediction, one.answers)) for one in run.predictions())
    return [replace(one, em=em, f1=f1) for one, em, f1 in scored]
