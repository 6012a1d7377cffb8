"""Turn a study's needs into jobs, and look them up in its folder. This only reads."""

from collections import Counter
from dataclasses import fields
from functools import lru_cache, partial

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.files import read_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import jobs
from promptgraft.studies.cell_data import Part
from promptgraft.studies.inputs import StudyInputs
from promptgraft.studies.job_files import PROMPT
from promptgraft.studies.jobs import Job, Scored
from promptgraft.studies.manifest import FORMAT_VERSION, Cell
from promptgraft.studies.migration import earlier_names
from promptgraft.studies.needs import Need, source_cells, study_needs
from promptgraft.studies.store import Store
from promptgraft.text.task_data import TaskData
from promptgraft.training.adapters import no_prompt, random_baseline
from promptgraft.training.keys import CORRECTIONS, JobKeys, key_of
from promptgraft.training.starts import Wish


class JobList:
    def __init__(self, inputs: StudyInputs, backbone: Backbone, store: Store) -> None:
        self.inputs, self.backbone, self.store = inputs, backbone, store
        self.needs = study_needs(inputs.study)
        self.done: dict[Need, str] = {}  # The stored job that meets each.
        self._keys = JobKeys(backbone)
        self._read_prompt = lru_cache(maxsize=32)(read_prompt)
        self._earlier_names = earlier_names(store)

    def look_up(self) -> list[str]:
        """Fill `done`, and return what to say of stored jobs that a correction has outdated.

        A job's key takes in its source's content, so it is known only once that is done."""
        outdated: dict[Need, str] = {}
        for need, waits_for in self.needs.items():
            if all(map(self.done.get, waits_for)):
                job = self.job(need)
                earlier = {key: value for key, value in job.inputs.items() if key != "correction"}
                if name := self.stored(job.key):
                    self.done[need] = name
                elif self.stored(key_of(need.verb, earlier).name):
                    outdated[need] = job.inputs["correction"]
            elif cause := next(filter(None, map(outdated.get, waits_for)), None):
                outdated[need] = cause
        return self._changed_since_release(len(outdated)) + [
            _redo_notice([need for need in outdated if outdated[need] == cause], CORRECTIONS[cause])
            for cause in dict.fromkeys(outdated.values())
        ]

    def _changed_since_release(self, explained: int) -> list[str]:
        """`explained` jobs have a notice of their own."""
        earlier = self.store.find_manifest()
        if not earlier or earlier.format_version == FORMAT_VERSION:
            return []
        finished = {_coordinates(cell) for cell in earlier.cells if cell.scoring}
        left = [need for need in self.needs if need not in self.done]
        redone = [need for need in left if _coordinates(need.cell) in finished]
        if len(redone) <= explained:
            return []
        return [_redo_notice(redone, "their inputs or this release would give other results")]

    def stored(self, key: str) -> str | None:
        return next(filter(self.store.has, [key, self._earlier_names.get(key, key)]), None)

    def job(self, need: Need) -> Job:
        (verb, cell), study, keys = need, self.inputs.study, self._keys
        if verb == "signature":
            prompt = self._prompt(cell)
            return Job(*keys.signature(prompt), partial(jobs.signature, prompt))
        part, data_of = self.inputs.part(cell), self.inputs.tasks.__getitem__
        if verb == "train":
            wish, warnings = (
                self._wish(cell.source, cell),
                self.inputs.warnings.get(cell.target, []),
            )
            key = keys.training(part.spec(wish, data_of))
            return Job(*key, partial(jobs.train, part, wish, warnings))
        if verb == "race":
            wishes = [self._wish(name, cell) for name in (None, *study.sources_for(cell.target))]
            key = keys.race([part.spec(wish, data_of) for wish in wishes], study.race_budget)
            return Job(*key, partial(jobs.race, part, wishes, study.race_budget))
        data, recipe = part.data(data_of), part.recipe
        if cell.kind == "in_context":
            key = keys.in_context(data, recipe.decoding, recipe.training.folds)
            return Job(*key, partial(jobs.in_context, part))
        if cell.kind == "lora":
            return Job(*keys.lora(part.spec(Wish(), data_of)), partial(jobs.lora, part))
        scored = self._scored(cell, part, data)
        key = keys.scoring(data, recipe.decoding, scored.tensor, scored.threshold)
        return Job(*key, partial(jobs.score, part, scored))

    def _scored(self, cell: Cell, part: Part, data: TaskData) -> Scored:
        if cell.kind == "no_prompt":
            return Scored(no_prompt(self.backbone))
        if cell.kind == "random":
            return Scored(random_baseline(self.backbone, part.recipe.training, cell.seed))
        if cell.kind == "zero_shot":
            spec = self._wish(cell.source, cell).spec(data, recipe=part.recipe, seed=cell.seed)
            written = spec.start.writing.examples if spec.start.writing else ()
            return Scored(spec.first_prompt(self.backbone), written=written)
        record = (prompt := self._prompt(cell)).provenance
        return Scored(prompt.tensor, record.abstain_below if record and record.folds else None)

    def _wish(self, source: str | None, cell: Cell) -> Wish:
        """The one place where a source's name becomes a start."""
        if source is None:
            return Wish()
        study = self.inputs.study
        prompts = tuple(map(self._prompt, source_cells(study, source, cell.seed)))
        own = study.starts.get(source)
        return Wish(prompts, own.text, own.examples, source) if own else Wish(prompts, label=source)

    def _prompt(self, cell: Cell) -> Prompt:
        given = self.inputs.prompts.get(cell.target)
        return given or self._read_prompt(
            self.store.job_folder(self.done[Need("train", cell)]) / PROMPT
        )


def _coordinates(cell: Cell) -> tuple[object, ...]:
    return tuple(getattr(cell, axis.name) for axis in fields(Cell))


def _redo_notice(needs: list[Need], reason: str) -> str:
    counts = Counter(need.verb for need in needs)
    names = {
        "train": "training(s)",
        "score": "scoring(s)",
        "race": "race(s)",
        "signature": "signature(s)",
    }
    return (
        f"{len(needs):,} job(s) of an earlier release will be redone "
        f"({', '.join(f'{count:,} {names[verb]}' for verb, count in counts.items())}), because "
        f"{reason}. The others are reused, and no stored job is deleted."
    )
