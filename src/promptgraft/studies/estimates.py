"""How long a study's jobs would take, from a short timing of each task and prompt length."""

import math
from collections.abc import Mapping
from functools import cache
from statistics import fmean
from typing import NamedTuple

from promptgraft.data.splits import VALID_FROM
from promptgraft.evaluation.in_context import COUNTS, JUDGED_ROWS
from promptgraft.settings import TrainSettings
from promptgraft.studies.job_list import JobList
from promptgraft.studies.manifest import Cell
from promptgraft.studies.timing import Pace, time_task
from promptgraft.training.folds import point_steps
from promptgraft.training.lora import Lora
from promptgraft.training.race import plan_rounds, race_steps
from promptgraft.training.run import validation_steps

Seconds = tuple[float, float]  # If every run stops as early as it can, and if none stops early.

_USUAL_EXAMPLES = 4  # What in_context is timed with. Its own number is not known yet.


class _Shape(NamedTuple):
    training: TrainSettings
    train: int
    valid: int  # 0 where the training rows are cross-validated.


class Estimates:
    def __init__(self, jobs: JobList, stand_in_rows: Mapping[str, Mapping[str, int]]) -> None:
        self._jobs, self._inputs = jobs, jobs.inputs
        self._rows = {
            name: stand_in_rows.get(name) or {split: len(own) for split, own in data.rows.items()}
            for name, data in jobs.inputs.tasks.items()
        }
        self._timed, self._is_warm = cache(self._time), False

    def run(self, cell: Cell) -> tuple[tuple[int, int], Seconds]:
        """The fewest and the most steps, and their seconds."""
        (own, train, valid), pace = self._shape(cell), self._pace(cell)
        stops = validation_steps(own, train) if valid else point_steps(own, train)[1:]
        earliest = next(
            (
                number
                for number, step in enumerate(stops, start=1)
                if own.patience and number > own.patience and step >= own.min_steps
            ),
            len(stops),
        )
        a_step = train / own.steps_per_epoch(train) if valid else min(own.batch_size, train)

        def seconds(steps: int, validations: int) -> float:
            validated = (validations + 1) * (valid or train)  # The start is validated too.
            return steps * a_step * pace.training + validated * (pace.loss + pace.answering)

        fewest, most = stops[earliest - 1], stops[-1]
        if not valid:  # At the least, the start is kept and there is no final run.
            fewest, most = own.folds * fewest, (own.folds + 1) * most
        return (fewest, most), (seconds(fewest, earliest), seconds(most, len(stops)))

    def scoring(self, cell: Cell) -> float:
        pace = self._pace(cell)
        choosing = len(COUNTS) * JUDGED_ROWS * pace.loss if cell.kind == "in_context" else 0.0
        return self._rows[cell.target]["test"] * pace.answering + choosing

    def race(self, cell: Cell) -> float:
        study, (own, train, valid), pace = self._inputs.study, self._shape(cell), self._pace(cell)
        sources = len(study.sources_for(cell.target))
        if valid:
            rounds = plan_rounds(sources, own.total_steps(train), study.race_budget)
            steps, judged = race_steps(rounds), sum(round_.entrants for round_ in rounds) * valid
        else:
            points = point_steps(own, train)
            entrants = [math.ceil((sources + 1) / 2**n) for n in range(len(points) - 1)]
            spans = zip(entrants, points, points[1:], strict=False)
            steps = own.folds * sum(count * (last - first) for count, first, last in spans)
            judged = (sources + 1 + sum(entrants)) * train
        return steps * own.batch_size * pace.training + judged * pace.loss

    def _shape(self, cell: Cell) -> _Shape:
        part = self._inputs.part(cell)
        own, rows = part.recipe.training, [self._rows[name] for name in part.tasks]
        train, valid = rows[0]["train"], rows[0]["valid"]
        if len(rows) > 1:
            train = sum(min(one["train"], own.max_task_rows) for one in rows)
            valid = sum(one["valid"] or math.ceil(one["train"] * (1 - VALID_FROM)) for one in rows)
        elif size := cell.train_rows:
            train = size if part.recipe.cross_validates(size) else int(VALID_FROM * size)
            valid = size - train
        return _Shape(own if valid else part.recipe.for_few_rows(train), train, valid)

    def _pace(self, cell: Cell) -> Pace:
        """The bare model is timed as a fresh prompt is."""
        tasks, length = self._inputs.part(cell).tasks, self._prompt_length(cell)
        paces = [self._timed(name, length, cell.kind == "lora") for name in tasks]
        return Pace(*map(fmean, zip(*paces, strict=True)))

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

    def _time(self, task: str, length: int, lora: bool) -> Pace:
        backbone, data, recipe = (
            self._jobs.backbone,
            self._inputs.tasks[task],
            self._inputs.recipes[task],
        )
        adapter = Lora(backbone, recipe.training.lora_rank) if lora else None
        if lora or not self._is_warm:  # The first timing only warms up.
            time_task(backbone, data, recipe, length, adapter)
            self._is_warm = True
        return time_task(backbone, data, recipe, length, adapter)
