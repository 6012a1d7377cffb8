"""The work that a study has left, and its time from a short timing of each task and length."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from promptgraft.data.catalog import catalog_task, download_bytes
from promptgraft.data.splits import VALID_FROM
from promptgraft.evaluation.in_context import COUNTS, JUDGED_ROWS
from promptgraft.progress import progress_bar
from promptgraft.settings import TrainSettings
from promptgraft.studies.job_list import JobList
from promptgraft.studies.manifest import Cell
from promptgraft.studies.needs import is_one_prompt
from promptgraft.studies.study_file import StudyFile
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.choosing import halving_steps, plan_rounds, race_steps
from promptgraft.training.folds import fold_steps, validation_steps
from promptgraft.training.lora import Lora
from promptgraft.training.spec import RunSpec
from promptgraft.training.timing import RowSeconds, time_rows

Seconds = tuple[float, float]  # If every run stops as early as it can, and if none stops early.

_USUAL_EXAMPLES = 4  # What in_context is timed with. Its number is not known yet.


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
    download_bytes: int  # Roughly what their files hold, unpacked.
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
        download_bytes=download_bytes(
            catalog_task(study.tasks[name].data, study.tasks[name].no_context)
            for name in stand_in_rows
        ),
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


class _RunSize(NamedTuple):
    training: TrainSettings
    train: int
    valid: int  # 0 where the training rows are cross-validated.


class Estimates:
    def __init__(self, jobs: JobList, stand_in_rows: Mapping[str, Mapping[str, int]]) -> None:
        self._jobs, self._inputs = jobs, jobs.inputs
        self._rows = {
            name: stand_in_rows.get(name) or {split: len(rows) for split, rows in data.rows.items()}
            for name, data in jobs.inputs.tasks.items()
        }
        self._timed, self._is_warm = cache(self._time), False
        self._stand_in_tokens = {
            name: jobs.inputs.tasks[name].rows["train"][0].input_tokens(0) for name in stand_in_rows
        }

    def run(self, cell: Cell) -> tuple[tuple[int, int], Seconds]:
        """The fewest and the most steps, and their seconds."""
        (training, train, valid), timing = self._shape(cell), self._timing(cell)
        stops = (validation_steps if valid else fold_steps)(training, train)[1:]
        earliest = next(
            (
                number
                for number, step in enumerate(stops, start=1)
                if training.patience and number > training.patience and step >= training.min_steps
            ),
            len(stops),
        )
        a_step = (
            train / training.steps_per_epoch(train) if valid else min(training.batch_size, train)
        )

        def seconds(steps: int, validations: int) -> float:
            validated = (validations + 1) * (valid or train)  # The start is validated too.
            return steps * a_step * timing.training + validated * (timing.loss + timing.answering)

        fewest, most = stops[earliest - 1], stops[-1]
        if not valid:  # At the least, the start is kept and there is no final run.
            final = training.total_steps(train) - most
            fewest, most = training.folds * fewest, training.folds * most + final
        return (fewest, most), (seconds(fewest, earliest), seconds(most, len(stops)))

    def scoring(self, cell: Cell) -> float:
        timing = self._timing(cell)
        choosing = len(COUNTS) * JUDGED_ROWS * timing.loss if cell.kind == "in_context" else 0.0
        return self._rows[cell.target]["test"] * timing.answering + choosing

    def race(self, cell: Cell) -> float:
        study, (training, train, valid), timing = (
            self._inputs.study,
            self._shape(cell),
            self._timing(cell),
        )
        sources = len(study.sources_for(cell.target))
        if valid:
            rounds = plan_rounds(sources, training.total_steps(train), study.race_budget)
            steps, judged = race_steps(rounds), sum(round_.candidates for round_ in rounds) * valid
        else:
            points = fold_steps(training, train)
            candidates = [math.ceil((sources + 1) / 2**n) for n in range(len(points) - 1)]
            steps = training.folds * halving_steps(sources + 1, points)
            judged = (sources + 1 + sum(candidates)) * train
        return steps * training.batch_size * timing.training + judged * timing.loss

    def _shape(self, cell: Cell) -> _RunSize:
        part = self._inputs.part(cell)
        training, rows = part.recipe.training, [self._rows[name] for name in part.tasks]
        train, valid = rows[0]["train"], rows[0]["valid"]
        if len(rows) > 1:
            train = sum(min(one["train"], training.max_task_rows) for one in rows)
            valid = sum(one["valid"] or math.ceil(one["train"] * (1 - VALID_FROM)) for one in rows)
        elif size := cell.train_rows:
            train = size if part.recipe.cross_validates(size) else int(VALID_FROM * size)
            valid = size - train
        few = part.recipe.for_few_rows(train, self._inputs.tasks[part.tasks[0]].task.asks_anew)
        return _RunSize(training if valid else few, train, valid)

    def _timing(self, cell: Cell) -> RowSeconds:
        """The bare model is timed as a fresh prompt is."""
        tasks, length = self._inputs.part(cell).tasks, self._prompt_length(cell)
        timings = [self._of_task(name, length, cell.kind == "lora") for name in tasks]
        return RowSeconds(*map(fmean, zip(*timings, strict=True)))

    def _of_task(self, task: str, length: int, lora: bool) -> RowSeconds:
        """Made-up rows differ in little but their length, so only the extremes are timed."""
        tokens = self._stand_in_tokens
        if task not in tokens:
            return self._timed(task, length, lora)
        ends = [pick(tokens, key=tokens.__getitem__) for pick in (min, max)]
        by_kind = zip(*(self._timed(name, length, lora) for name in ends), strict=True)
        known = [tokens[name] for name in ends]
        return RowSeconds(*(float(np.interp(tokens[task], known, pair)) for pair in by_kind))

    def _prompt_length(self, cell: Cell) -> int:
        """A transfer keeps its source's length."""
        inputs, name = self._inputs, cell.source or cell.target
        start = inputs.study.starts.get(name)
        examples = _USUAL_EXAMPLES if cell.kind == "in_context" else start and start.examples
        if not (examples or (start and start.text)):
            return inputs.source_length(name)
        data = inputs.tasks[cell.target]
        row = fmean(row.input_tokens(0) + row.target_tokens for row in data.rows["train"])
        (text,) = data.encoder.tokenizer.tokenize([(start and start.text) or ""])
        return min(
            inputs.source_length(name) + len(text.ids) + round((examples or 0) * row), data.room
        )

    def _time(self, task: str, length: int, lora: bool) -> RowSeconds:
        backbone, data, recipe = (
            self._jobs.backbone,
            self._inputs.tasks[task],
            self._inputs.recipes[task],
        )
        adapter = Lora(backbone, recipe.training.lora_rank) if lora else PlainPrompt()
        training = recipe.training.model_copy(update={"prompt_length": length})
        spec = RunSpec(adapter, data, training, recipe.decoding, 0)
        if lora or not self._is_warm:  # The first timing only warms up.
            time_rows(spec, backbone, recipe.execution)
            self._is_warm = True
        return time_rows(spec, backbone, recipe.execution)
