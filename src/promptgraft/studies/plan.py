"""The work that a study has left, and an estimate of its time."""

from collections.abc import Mapping
from dataclasses import dataclass

from promptgraft.progress import progress_bar
from promptgraft.studies.job_list import JobList
from promptgraft.studies.manifest import Cell
from promptgraft.studies.needs import prompts_used
from promptgraft.tuning.race import plan_rounds, race_steps
from promptgraft.tuning.run import validation_steps
from promptgraft.tuning.settings import TrainSettings
from promptgraft.tuning.timing import Pace, time_task

Seconds = tuple[float, float]  # If every run stops as early as it can, and if none stops early.


@dataclass(frozen=True)
class PlannedRun:
    kind: str
    source: str | None
    target: str
    seed: int
    steps: tuple[int, int]
    seconds: Seconds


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
        [need for need in jobs.needs if need.verb == verb and need not in jobs.done]
        for verb in ("train", "score", "race")
    )
    # The bare model's seeds share one job, and so do a given prompt's.
    unseeded = {None, *inputs.prompts}
    scorings = [
        need
        for need in scorings
        if need.cell.seed == study.seeds[0]
        or not (need.cell.kind in ("no_prompt", "zero_shot") and need.cell.source in unseeded)
    ]
    training = {name: recipe.training for name, recipe in inputs.recipes.items()}
    rows = {
        name: stand_in_rows.get(name) or {split: len(part) for split, part in task.rows.items()}
        for name, task in inputs.tasks.items()
    }

    def shape(cell: Cell) -> tuple[str, int]:
        """A transfer keeps its source's length. The bare model is timed as a fresh prompt is."""
        first = cell.source or cell.target
        given = inputs.prompts.get(first)
        return cell.target, len(given.tensor) if given else training[first].prompt_length

    paces = _time_tasks(jobs, sorted({shape(cell) for _, cell in trainings + scorings + races}))
    runs = [_run(c, training[c.target], rows[c.target], paces[shape(c)]) for _, c in trainings]
    scoring_seconds = dict.fromkeys(study.target_names, 0.0)
    for _, cell in scorings:
        scoring_seconds[cell.target] += rows[cell.target]["test"] * paces[shape(cell)].answering
    racing = 0.0
    for race in races:
        own, sizes = training[race.cell.target], rows[race.cell.target]
        entrants, pace = len(prompts_used(study, race)), paces[shape(race.cell)]
        rounds = plan_rounds(entrants, own.total_steps(sizes["train"]), study.race_budget)
        racing += race_steps(rounds) * own.batch_size * pace.training
        racing += sum(round_.entrants for round_ in rounds) * sizes["valid"] * pace.loss
    fewest, most = (
        sum(run.seconds[end] for run in runs) + sum(scoring_seconds.values()) + racing
        for end in (0, 1)
    )
    return Plan(
        training_runs=len(runs),
        scorings=len(scorings),
        races=len(races),
        finished_training_runs=sum(need.verb == "train" for need in jobs.done),
        seconds=(fewest, most),
        runs=runs,
        scoring_seconds=scoring_seconds,
        not_downloaded=list(stand_in_rows),
        model=jobs.backbone.identity.name,
        device=str(jobs.backbone.device),
        warnings=[*inputs.all_warnings(), *outdated],
    )


def _time_tasks(jobs: JobList, shapes: list[tuple[str, int]]) -> dict[tuple[str, int], Pace]:
    """For each task and prompt length."""
    paces = {}
    with progress_bar("timing", len(shapes) + 1) as advance:
        for name, length in shapes[:1] + shapes:  # The first timing only warms up.
            data, recipe = jobs.inputs.tasks[name], jobs.inputs.recipes[name]
            paces[name, length] = time_task(jobs.backbone, data, recipe, length)
            advance(1)
    return paces


def _run(cell: Cell, own: TrainSettings, rows: Mapping[str, int], pace: Pace) -> PlannedRun:
    stops = validation_steps(own, rows["train"])
    earliest = next(
        (
            number
            for number, step in enumerate(stops, start=1)
            if own.patience and number > own.patience and step >= own.min_steps
        ),
        len(stops),
    )

    def seconds(validations: int) -> float:
        trained = stops[validations - 1] * rows["train"] / own.steps_per_epoch(rows["train"])
        validated = (validations + 1) * rows["valid"]  # The start is validated too.
        return trained * pace.training + validated * (pace.loss + pace.answering)

    return PlannedRun(
        kind=cell.kind,
        source=cell.source,
        target=cell.target,
        seed=cell.seed,
        steps=(stops[earliest - 1], stops[-1]),
        seconds=(seconds(earliest), seconds(len(stops))),
    )
