"""Single jobs on a study's tasks, kept in its folder and shared with the study itself."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.runs import cpu_model
from promptgraft.data.loading import read_task
from promptgraft.data.splits import sample
from promptgraft.prompts.files import read_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import job_files, jobs
from promptgraft.studies.cell_data import Part
from promptgraft.studies.inputs import prepare_inputs, read_inputs
from promptgraft.studies.jobs import JobContext, Output, Scored
from promptgraft.studies.store import Store
from promptgraft.studies.study_file import read_study_file
from promptgraft.text.task_data import TaskData, encode_task
from promptgraft.training.checkpoints import DEFAULT_SECONDS, file_checkpoints
from promptgraft.training.keys import JobKeys, Key
from promptgraft.training.lora import Lora
from promptgraft.training.starts import Start


class StoredJobs:
    def __init__(self, study: Path, folder: Path) -> None:
        self.spec = read_study_file(study, settings={}, limit=None, replacements={})
        self._backbone, self._store = cpu_model(self.spec.model), Store(folder)
        self._inputs = prepare_inputs(self.spec, *read_inputs(self.spec), self._backbone)
        self.tasks = self._inputs.tasks

    def with_validation_rows_to_score(self, name: str) -> TaskData:
        """At most as many as it has test rows, and none that its training validates on."""
        prepared, spec = self.tasks[name], self.spec
        splits, entry = prepared.task.splits, spec.tasks[name]
        every, used = read_task(entry.data, entry, spec.data_seed, name), set(splits["valid"])
        spare = [row for row in every.splits["valid"] if row not in used]
        scored = sample(spare, len(splits["test"]), spec.data_seed)
        task = replace(prepared.task, splits={**splits, "test": scored})
        return encode_task(task, self._backbone.tokenizer, self._inputs.recipes[name])

    def source(self, name: str, seed: int) -> Prompt:
        return self._inputs.prompts.get(name) or self.trained(name, seed, None, None)

    def trained(self, name: str, seed: int, source: Prompt | None, weight: float | None) -> Prompt:
        recipe, task = (
            self._inputs.recipes[name].override({"known_weight": weight}),
            self.tasks[name],
        )
        part, start = Part((name,), recipe, seed), Start((source,) if source else ())
        work = partial(jobs.train, part, start, self._inputs.warnings[name])
        key = JobKeys(self._backbone).training(part.spec(start, lambda _: task))
        folder = self._done(key, work, task)
        return read_prompt(folder / job_files.PROMPT)

    def hits(self, task: TaskData, prompt: Prompt) -> np.ndarray:
        recipe = self._inputs.recipes[name := task.task.name]
        key = JobKeys(self._backbone).scoring(task, recipe.decoding, prompt.tensor)
        work = partial(jobs.score, Part((name,), recipe, 0), Scored(prompt.tensor))
        folder = self._done(key, work, task)
        return np.array([prediction.em for prediction in job_files.read_predictions(folder)])

    def _done(self, key: Key, work: Callable[[JobContext], Output], task: TaskData) -> Path:
        if not self._store.has(key.name):
            with self._store.open():
                checkpoints = file_checkpoints(self._store.checkpoint(key.name), DEFAULT_SECONDS)
                lora = partial(Lora, self._backbone)
                output = work(JobContext(self._backbone, lambda _: task, checkpoints, lora))
                self._store.add(key.name, {"inputs": key.inputs, **output.record}, output.files)
        return self._store.job_folder(key.name)
