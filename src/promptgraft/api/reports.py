"""Report on a study's folder or a table of scores. This needs neither the model nor torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from promptgraft.analysis.comparison import under_one_rule
from promptgraft.api.boundary import public
from promptgraft.api.tasks import PathLike
from promptgraft.errors import InputError
from promptgraft.evaluation.metrics import Metric, check_metric
from promptgraft.reporting.files import write_report
from promptgraft.studies.additions import (
    PromptMeasure,
    with_answers,
    with_measures,
    with_predictor_table,
)
from promptgraft.studies.results import read_study
from promptgraft.studies.score_files import read_scores, with_task_facts
from promptgraft.studies.store import REPORT
from promptgraft.studies.table import Results, study_results


@dataclass(frozen=True)
class Report:
    page: Path
    summary: dict[str, Any]  # As in summary.json.


@public(folder="out")
def report(
    results: PathLike,
    out: PathLike,
    *,
    tasks: PathLike | None = None,
    metric: Metric = "em",
    compare: PathLike | None = None,
    train_rows: int | None = None,
    answers: PathLike | None = None,
    predictors: Mapping[str, PromptMeasure] | PathLike | None = None,
    overwrite: bool = False,
) -> Report:
    """Write `report.html`, `summary.json`, and each figure and table as files, into `out`.

    `results` and `compare` are each a study's folder or a file of scores. `tasks` is a table of
    each task's answer format, evidence and sizes, which a file of scores lacks. In a study of
    sizes, `train_rows` is the one to analyse: by default the smallest.

    `answers` is a table of your own methods' answers to a study's test rows. `predictors` are your
    own ways to rank the sources: a table of numbers, or named functions of two prompts' arrays.
    """
    check_metric(metric)
    first = _read(results, tasks, metric, train_rows)
    if answers is not None:
        first = with_answers(first, Path(answers).expanduser())
    if predictors is not None:
        first = _with_predictors(first, predictors)
    second = None if compare is None else _read(compare, tasks, metric, first.train_rows)
    if second and second.train_rows != first.train_rows:
        raise InputError(
            f"{second.name} sets train_rows and {first.name} does not, so their targets "
            "differ in size. Compare studies of one size."
        )
    if second and first.name == second.name:
        first, second = replace(first, name=str(results)), replace(second, name=str(compare))
    if second:
        first, second = under_one_rule(first, second)
    folder = Path(out).expanduser()
    summary = write_report(first, second, folder, separate_files=True, overwrite=overwrite)
    return Report(folder / REPORT, summary)


def _with_predictors(results: Results, given: Mapping[str, PromptMeasure] | PathLike) -> Results:
    if isinstance(given, Mapping):
        if not all(isinstance(name, str) and callable(one) for name, one in given.items()):
            raise InputError("predictors maps names to functions. Give numbers in a file.")
        return with_measures(results, given)
    return with_predictor_table(results, Path(given).expanduser())


def _read(place: PathLike, tasks: PathLike | None, metric: Metric, size: int | None) -> Results:
    path = Path(place).expanduser()
    results = (
        study_results(read_study(path), metric) if path.is_dir() else read_scores(path, metric)
    )
    results = results if size is None else results.at_size(size)
    return results if tasks is None else with_task_facts(results, Path(tasks).expanduser())
