"""A researcher's own methods and source predictors, added to the results that are reported."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
from pydantic import BaseModel, BeforeValidator, FiniteFloat

from promptgraft.data.answer_format import YES_NO
from promptgraft.errors import InputError, suggest
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.scoring import Scorer
from promptgraft.studies.results import scores_by_row
from promptgraft.studies.score_files import Count, KindName, Name, table_rows
from promptgraft.studies.table import KINDS, Place, Results, SeedResult

# Of a source's prompt and a target's vanilla one, each [length, width]. Higher is better.
PromptMeasure = Callable[[np.ndarray, np.ndarray], float]

_NONE_RIGHT = "None of its answers is right. An option is given by its text, and not its letter."


class _Answer(BaseModel):
    kind: KindName
    target: Name
    id: Name
    prediction: Name | None = None
    seed: int | None = None
    train_rows: Count | None = None


class _Guess(BaseModel):
    predictor: Name
    source: Name
    target: Name
    value: Annotated[FiniteFloat, BeforeValidator(lambda n: n.replace(",", "."))]


def with_answers(results: Results, path: Path) -> Results:
    """They are scored here, on the study's test rows and by its rule, so that nothing but the
    method differs. An answer with no seed or size stands for every one."""
    if not results.has_rows:
        raise InputError(
            f"{results.name} holds no test rows to score {path.name} on. Give a study's folder, or "
            "add your method's scores to that file under a kind of their own."
        )
    answers = [*table_rows(path, _Answer, "kind")]
    if not any(row.prediction for _, row in answers):
        raise InputError(f"{path} has no answers. Put them in a column named prediction.")
    for where, row in answers:
        if row.kind in KINDS:
            raise InputError(f"{where}: {row.kind} is a kind of the study's own. Rename it.")
        _require(where, "target", row.target, results.targets)
        _require(where, "seed", row.seed, [None, *results.seeds])
        _require(where, "train_rows", row.train_rows, [None, *results.sizes])
    sizes = {size: _answered(at_size, answers, path) for size, at_size in results.sizes.items()}
    return replace(_answered(results, answers, path), sizes=sizes)


def with_measures(results: Results, measures: Mapping[str, PromptMeasure]) -> Results:
    """As for our similarities, prompts are compared within a seed, and the seeds are averaged."""
    if not results.signatures:
        raise InputError(f"{results.name} holds no prompts. Give a study's folder, or a table.")
    found: dict[str, dict[tuple[str, str], float]] = {name: {} for name in measures}
    for source, target in results.pairs:
        names = (source, results.vanilla_name(target))
        by_seed = [[results.signatures.get((n, seed)) for n in names] for seed in results.seeds]
        pairs = [(one.prompt, other.prompt) for one, other in by_seed if one and other]
        for name, measure in measures.items() if pairs else ():
            values = [_number(name, measure(one.copy(), other.copy())) for one, other in pairs]
            found[name][source, target] = fmean(values)
    return replace(results, predictors=found)


def with_predictor_table(results: Results, path: Path) -> Results:
    found: dict[str, dict[tuple[str, str], float]] = {}
    for where, row in table_rows(path, _Guess, "predictor"):
        _require(where, "source", row.source, [*results.sources, *results.targets])
        _require(where, "target", row.target, [*results.targets, *results.sources])
        values = found.setdefault(row.predictor, {})
        if values.setdefault((row.source, row.target), row.value) != row.value:
            raise InputError(f"{where}: {row.source} to {row.target} has two values. Keep one.")
    return replace(results, predictors=found)


def _require(where: str, column: str, value: object, known: Sequence[object]) -> None:
    if value not in known:
        names = [str(one) for one in known if one is not None]
        raise InputError(
            f"{where}: the study has no {column} {value!r}. {suggest(str(value), names)}"
        )


def _number(name: str, value: object) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"The predictor {name!r} gave {value!r:.60}. Return one finite number.")
    return float(value)


def _answered(results: Results, answers: list[tuple[str, _Answer]], path: Path) -> Results:
    given: dict[tuple[str, str, int], dict[str, str | None]] = {}
    for where, row in answers:
        seeds = results.seeds if row.seed is None else [row.seed]
        for seed in seeds if row.train_rows in (None, results.train_rows) else ():
            by_id = given.setdefault((row.kind, row.target, seed), {})
            if by_id.setdefault(row.id, row.prediction) != row.prediction:
                raise InputError(
                    f"{where}: row {row.id} of {row.target} has two answers. Keep one, or tell "
                    "them apart by kind, seed or train_rows."
                )
    runs: dict[Place, dict[int, SeedResult]] = {}
    for (kind, target, seed), by_id in given.items():
        scored = _scored(results, target, by_id, f"{path}: {kind}, seed {seed}")
        rows = scores_by_row(scored)
        scores = {metric: 100 * float(values.mean()) for metric, values in rows.items()}
        none_right = [_NONE_RIGHT] * (not scores["em"])
        run = SeedResult(scores, none_right, rows, predictions=partial(list, scored))
        runs.setdefault((kind, None, target), {})[seed] = run
    return replace(results, runs={**results.runs, **runs})


def _scored(
    results: Results, target: str, by_id: Mapping[str, str | None], whose: str
) -> list[ScoredAnswer]:
    cells = (cell for (_, _, name), cell in results.runs.items() if name == target)
    read = next((run.predictions for cell in cells for run in cell.values()), None)
    if read is None:
        raise InputError(f"The study has scored nothing on {target} yet. Run it further.")
    rows, facts = read(), results.facts(target)
    if len({row.id for row in rows}) < len(rows):
        raise InputError(f"Some test rows of {target} share an id. Give each its own.")
    if absent := [row.id for row in rows if row.id not in by_id]:
        raise InputError(
            f"{whose}, has no answer for {len(absent):,} of the {len(rows):,} test rows of "
            f"{target}, such as the id {absent[0]!r}. Answer each, with a blank for no answer."
        )
    scorer, scored = Scorer(facts.scoring, facts.mode == "rank"), []
    for row in rows:
        said = by_id[row.id]
        if said and scorer.by_identity:  # A spreadsheet writes TRUE, and a person yes.
            meant = {said.casefold(), YES_NO.get(said.casefold(), said).casefold()}
            said = next((one for one in row.answers if one.casefold() in meant), said)
        scored.append(
            ScoredAnswer(row.id, row.question, said, row.answers, *scorer(said, row.answers))
        )
    return scored
