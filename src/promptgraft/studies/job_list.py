"""Turn a study's needs into jobs, and look them up in its folder. This only reads."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.files import read_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import jobs
from promptgraft.studies.inputs import StudyInputs
from promptgraft.studies.job_files import PROMPT
from promptgraft.studies.jobs import Job, SpecFor
from promptgraft.studies.keys import CORRECTIONS, JobKeys, key_of
from promptgraft.studies.manifest import Cell
from promptgraft.studies.needs import Need, prompts_used, study_needs
from promptgraft.studies.store import Store
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.starts import PlainStart, no_prompt, random_baseline


class JobList:
    def __init__(self, inputs: StudyInputs, backbone: Backbone, store: Store) -> None:
        self.inputs, self.backbone, self.store = inputs, backbone, store
        self.needs = study_needs(inputs.study)
        self.done: dict[Need, str] = {}  # The stored job that meets each.
        self._keys = JobKeys(backbone)
        self._read_prompt = lru_cache(maxsize=32)(read_prompt)
        # Format version 1 had micro_batch_size in its keys. Its jobs keep their folders' names.
        self._earlier_names = {
            key_of(name.partition("-")[0], own).name: name
            for name, own in store.job_inputs()
            if own.get("settings", {}).pop("micro_batch_size", 0) != 0
        }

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
        return self._reread_tasks() + [
            _redo_notice([need for need in outdated if outdated[need] == cause], cause)
            for cause in dict.fromkeys(outdated.values())
        ]

    def _reread_tasks(self) -> list[str]:
        """Later readers mend some files that the first release misread."""
        earlier, notices = self.store.find_manifest(), []
        for name, then in earlier.tasks.items() if earlier and earlier.format_version == 1 else ():
            if (
                name in self.inputs.tasks
                and self.inputs.summary(name).test_digest != then.test_digest
            ):
                left = [
                    n
                    for n in self.needs
                    if n not in self.done and name in (n.cell.source, n.cell.target)
                ]
                notices.append(
                    f"{name} has other rows than in the last run, so {len(left):,} job(s) will be "
                    "redone. Its data or limits changed, or this release reads its file better."
                )
        return notices

    def stored(self, key: str) -> str | None:
        return next(filter(self.store.has, [key, self._earlier_names.get(key, key)]), None)

    def job(self, need: Need) -> Job:
        (verb, cell), study, keys = need, self.inputs.study, self._keys
        used = prompts_used(study, need)
        prompts = [self._prompt(one) for one in used]
        if verb == "signature":
            return Job(*keys.signature(prompts[0]), partial(jobs.signature, prompts[0]))
        name, data = cell.target, self.inputs.tasks[cell.target]
        recipe, warnings = self.inputs.recipes[name], self.inputs.warnings[name]
        if verb == "train":
            spec = self._spec(cell, *prompts)
            work = partial(jobs.train, name, recipe, spec, warnings)
            return Job(*keys.training(spec(data)), work)
        if verb == "race":
            field = [replace(p, name=one.target) for p, one in zip(prompts, used, strict=True)]
            specs = [self._spec(cell, source) for source in (None, *field)]
            key = keys.race([spec(data) for spec in specs], study.race_budget)
            return Job(*key, partial(jobs.race, name, recipe, specs, study.race_budget))
        tensor = prompts[0].tensor if prompts else no_prompt(self.backbone)
        if cell.kind == "random":
            tensor = random_baseline(self.backbone, recipe.training, cell.seed)
        key = keys.scoring(data, recipe.decoding, tensor)
        return Job(*key, partial(jobs.score, name, recipe, tensor))

    def _spec(self, cell: Cell, source: Prompt | None = None) -> SpecFor:
        """The one place where a cell's coordinates become a run."""
        own, start = self.inputs.recipes[cell.target], PlainStart(source)
        return partial(RunSpec, start, training=own.training, decoding=own.decoding, seed=cell.seed)

    def _prompt(self, cell: Cell) -> Prompt:
        given = self.inputs.prompts.get(cell.target)
        return given or self._read_prompt(
            self.store.job_folder(self.done[Need("train", cell)]) / PROMPT
        )


def _redo_notice(needs: list[Need], correction: str) -> str:
    counts = Counter(need.verb for need in needs)
    names = {"train": "training(s)", "score": "scoring(s)", "race": "race(s)"}
    return (
        f"{len(needs):,} job(s) of an earlier release will be redone "
        f"({', '.join(f'{count:,} {names[verb]}' for verb, count in counts.items())}), because "
        f"{CORRECTIONS[correction]}. The others are reused, and no stored job is deleted."
    )
