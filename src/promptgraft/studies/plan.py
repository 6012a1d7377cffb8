"""The work that a study has left, and an estimate of its time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from promptgraft.progress import progress_bar
from promptgraft.studies.estimates import Estimates, Seconds
from promptgraft.studies.job_list import JobList
from promptgraft.studies.manifest import Cell
from promptgraft.studies.needs import is_one_prompt
from promptgraft.studies.study_file import StudyFile


@dataclass(frozen=True)
class PlannedRun:
    kind: str
    source: str | None
    target: str
    seed: int
    steps: tuple[int, int]  # With those of its folds.
    seconds: Seconds
    train_rows: int | None


@dataclass(frozen=True)
class Plan:
    training_runs: int  # Still to do.
    scorings: int
    races: int
    finished_training_runs: int
    seconds: Seconds
    runs: list[PlannedRun]
    scoring_seconds: dict[str, float]  # For each target.
    not_downloaded: list[str]  # Catalog tasks that were timed on made-up rows of their shape.
    model: str
    device: str
    warnings: list[str]


def make_plan(jobs: JobList, stand_in_rows: Mapping[str, Mapping[str, int]]) -> Plan:
    """`stand_in_rows` gives the true sizes of the tasks whose rows are stand-ins."""
    outdated = jobs.look_up()
    inputs, study = jobs.inputs, jobs.inputs.study
    trainings, scorings, races = (
        [need.cell for need in jobs.needs if need.verb == verb and need not in jobs.done]
        for verb in ("train", "score", "race")
    )
    trainings += [cell for cell in scorings if cell.kind == "lora"]
    scorings = [*{_same_job(study, cell): cell for cell in scorings}.values()]
    estimates = Estimates(jobs, stand_in_rows)
    runs, scoring_seconds, racing = [], dict.fromkeys(study.target_names, 0.0), 0.0
    with progress_bar("timing", len(trainings) + len(scorings) + len(races)) as advance:
        for cell in trainings:
            steps, seconds = estimates.run(cell)
            runs.append(PlannedRun(**vars(cell), steps=steps, seconds=seconds))
            advance(1)
        for cell in scorings:
            scoring_seconds[cell.target] += estimates.scoring(cell)
            advance(1)
        for cell in races:
            racing += estimates.race(cell)
            advance(1)
    fewest, most = (
        sum(run.seconds[end] for run in runs) + sum(scoring_seconds.values()) + racing
        for end in (0, 1)
    )
    return Plan(
        training_runs=len(runs),
        scorings=len(scorings),
        races=len(races),
        finished_training_runs=sum(n.verb == "train" or n.cell.kind == "lora" for n in jobs.done),
        seconds=(fewest, most),
        runs=runs,
        scoring_seconds=scoring_seconds,
        not_downloaded=list(stand_in_rows),
        model=jobs.backbone.identity.name,
        device=str(jobs.backbone.device),
        warnings=[*inputs.all_warnings(), *outdated],
    )


def _same_job(study: StudyFile, cell: Cell) -> Cell:
    """Without the coordinates that its score does not depend on."""
    untrained = cell.kind in ("no_prompt", "random") or (
        cell.kind == "zero_shot" and is_one_prompt(study, cell.source or "")
    )
    if untrained and not study.tasks[cell.target].keeps_unanswerable:
        cell = replace(cell, train_rows=None)
    unseeded = cell.kind in ("no_prompt", "zero_shot", "in_context") and not (
        set(study.line_of(cell.source or "")) & set(study.trained_names)
    )
    return replace(cell, seed=0) if unseeded and not cell.train_rows else cell
