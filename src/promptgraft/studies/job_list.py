"""Turn a study's needs into jobs, and look them up in its folder. This only reads."""

from functools import lru_cache, partial

from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.predictor import bare
from promptgraft.prompts.files import read_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import jobs
from promptgraft.studies.cell_data import Part
from promptgraft.studies.inputs import StudyInputs
from promptgraft.studies.job_files import PROMPT
from promptgraft.studies.jobs import Job, Scored
from promptgraft.studies.manifest import Cell
from promptgraft.studies.migration import earlier_names, redo_notices
from promptgraft.studies.needs import Need, source_cells, study_needs
from promptgraft.studies.store import Store
from promptgraft.text.task_data import TaskData
from promptgraft.training.adapters import random_baseline
from promptgraft.training.keys import JobKeys
from promptgraft.training.starts import Start


class JobList:
    def __init__(self, inputs: StudyInputs, backbone: Backbone, store: Store) -> None:
        self.inputs, self.backbone, self.store = inputs, backbone, store
        self.needs = study_needs(inputs.study)
        self.done: dict[Need, str] = {}  # The stored job that meets each.
        self._keys = JobKeys(backbone)
        self._read_prompt = lru_cache(maxsize=32)(read_prompt)
        self._earlier_names = earlier_names(store)

    def look_up(self) -> list[str]:
        """Fill `done`, and return what to say of finished jobs that must be redone. A job's key
        takes in its source's content, so it is known only once that is done."""
        for need, waits_for in self.needs.items():
            if all(map(self.done.get, waits_for)) and (name := self.stored(self.job(need).key)):
                self.done[need] = name
        return redo_notices(self.store, [need for need in self.needs if need not in self.done])

    def group_size(self, device_type: str) -> int:
        return min(one.execution.runs_at_once(device_type) for one in self.inputs.recipes.values())

    def stored(self, key: str) -> str | None:
        return next(filter(self.store.has, [key, self._earlier_names.get(key, key)]), None)

    def job(self, need: Need) -> Job:
        (verb, cell), study, keys = need, self.inputs.study, self._keys
        if verb == "signature":
            prompt = self._prompt(cell)
            return Job(*keys.signature(prompt), partial(jobs.signature, prompt))
        part, data_of = self.inputs.part(cell), self.inputs.tasks.__getitem__
        if verb == "train":
            start, warnings = (
                self._start(cell.source, cell),
                self.inputs.warnings.get(cell.target, []),
            )
            key = keys.training(part.spec(start, data_of))
            return Job(*key, partial(jobs.train, part, start, warnings))
        if verb == "race":
            starts = [self._start(name, cell) for name in (None, *study.sources_for(cell.target))]
            key = keys.race([part.spec(start, data_of) for start in starts], study.race_budget)
            return Job(*key, partial(jobs.race, part, starts, study.race_budget))
        data, recipe = part.data(data_of), part.recipe
        if cell.kind == "in_context":
            key = keys.in_context(data, recipe.decoding, recipe.training.folds)
            return Job(*key, partial(jobs.in_context, part))
        if cell.kind == "lora":
            return Job(
                *keys.lora(part.spec(Start(), data_of)), partial(jobs.lora, part), alone=True
            )
        scored = self._scored(cell, part, data)
        key = keys.scoring(data, recipe.decoding, scored.tensor, scored.threshold)
        return Job(*key, partial(jobs.score, part, scored))

    def _scored(self, cell: Cell, part: Part, data: TaskData) -> Scored:
        if cell.kind == "no_prompt":
            return Scored(bare(self.backbone).prompt)
        if cell.kind == "random":
            return Scored(random_baseline(self.backbone, part.recipe.training, cell.seed))
        if cell.kind == "zero_shot":
            spec = self._start(cell.source, cell).spec(data, recipe=part.recipe, seed=cell.seed)
            written = spec.adapter.writing.examples if spec.adapter.writing else ()
            return Scored(spec.untrained(self.backbone).prompt, written=written)
        record = (prompt := self._prompt(cell)).provenance
        return Scored(prompt.tensor, record.abstain_below if record and record.folds else None)

    def _start(self, source: str | None, cell: Cell) -> Start:
        """The one place where a source's name becomes a start."""
        if source is None:
            return Start()
        study = self.inputs.study
        prompts = tuple(map(self._prompt, source_cells(study, source, cell.seed)))
        entry = study.starts.get(source)
        return (
            Start(prompts, entry.text, entry.examples, source)
            if entry
            else Start(prompts, label=source)
        )

    def _prompt(self, cell: Cell) -> Prompt:
        given = self.inputs.prompts.get(cell.target)
        return given or self._read_prompt(
            self.store.job_folder(self.done[Need("train", cell)]) / PROMPT
        )
