"""Single jobs on a study's tasks, kept in its folder and shared with the study itself."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.runs import cpu_model
from promptgraft.data.loading import read_task
from promptgraft.data.splits import sample
from promptgraft.prompts.files import read_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import job_files
from promptgraft.studies.inputs import prepare_inputs, read_inputs
from promptgraft.studies.keys import JobKeys
from promptgraft.studies.spec import read_spec
from promptgraft.studies.store import Store
from promptgraft.studies.work import Scoring, Training, Workshop
from promptgraft.tuning.checkpoints import DEFAULT_SECONDS, file_checkpoints
from promptgraft.tuning.prepared import PreparedTask, prepare
from promptgraft.tuning.recipe import override


class StoredJobs:
    def __init__(self, study: Path, folder: Path) -> None:
        self.spec = read_spec(study, settings={}, limit=None, replacements={})
        self._backbone, self._store = cpu_model(self.spec.model), Store(folder)
        self._inputs = prepare_inputs(self.spec, *read_inputs(self.spec), self._backbone)
        self.tasks = self._inputs.tasks

    def with_validation_rows_to_score(self, name: str) -> PreparedTask:
        """As many as it has test rows, and none that its training validates on."""
        prepared, spec = self.tasks[name], self.spec
        splits, entry = prepared.task.splits, spec.tasks[name]
        every, used = read_task(entry.data, entry, spec.data_seed, name), set(splits["valid"])
        spare = [row for row in every.splits["valid"] if row not in used]
        scored = sample(spare, len(splits["test"]), spec.data_seed)
        task = replace(prepared.task, splits={**splits, "test": scored})
        return prepare(task, self._backbone.tokenizer, prepared.recipe)

    def trained(self, name: str, seed: int, source: Prompt | None, weight: float | None) -> Prompt:
        recipe = override(self.tasks[name].recipe, {"known_weight": weight})
        task = replace(self.tasks[name], recipe=recipe)
        job = JobKeys(self._backbone, {name: task}).training(name, seed, source)
        work = Training(job, name, seed, source, self.spec.recipe, self._inputs.warnings[name])
        return read_prompt(self._done(work, task) / job_files.PROMPT)

    def hits(self, task: PreparedTask, prompt: Prompt) -> np.ndarray:
        name = task.task.name
        job = JobKeys(self._backbone, {name: task}).scoring(name, prompt.tensor)
        folder = self._done(Scoring(job, name, prompt.tensor), task)
        return np.array([prediction.em for prediction in job_files.read_predictions(folder)])

    def _done(self, work: Training | Scoring, task: PreparedTask) -> Path:
        key = work.job.key
        if not self._store.has(key):
            with self._store.open():
                checkpoints = file_checkpoints(self._store.checkpoint(key), DEFAULT_SECONDS)
                output = work.perform(Workshop(self._backbone, lambda _: task), checkpoints)
                self._store.add(key, {"inputs": work.job.inputs, **output.record}, output.files)
        return self._store.job_folder(key)
