"""Read, check and audit everything that a study needs, before its first job."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.data.catalog import catalog_task
from promptgraft.data.example import Task
from promptgraft.data.loading import in_catalog, read_task
from promptgraft.data.seen_rows import row_marks, was_seen
from promptgraft.data.splits import split_rows
from promptgraft.data.stand_ins import stand_in
from promptgraft.errors import InputError
from promptgraft.prompts.files import find_prompt
from promptgraft.prompts.prompt import Prompt, check_backbone
from promptgraft.studies.spec import StudySpec
from promptgraft.tuning.prepared import PreparedTask, limit_for_training, prepare, training_limits
from promptgraft.tuning.racing import plan_rounds
from promptgraft.tuning.tune import source_warnings

_KEY_FOR_FLAG = {
    "--template": 'template = "..."',
    "--column": 'columns = { ROLE = "NAME" }',
    "--format": 'answer_format = "..."',
    "--labels": 'labels = "..."',
    "--encoding": 'encoding = "..."',
    "--sheet": 'sheet = "..."',
}


@dataclass(frozen=True)
class StudyInputs:
    spec: StudySpec
    tasks: dict[str, PreparedTask]
    prompts: dict[str, Prompt]
    warnings: dict[str, list[str]]  # For each task and prompt.

    def all_warnings(self) -> list[str]:
        return [about(name, text) for name, texts in self.warnings.items() for text in texts]


def read_inputs(
    spec: StudySpec, stand_ins: Collection[str] = ()
) -> tuple[dict[str, Task], dict[str, Prompt]]:
    """The part that needs no model, so that most mistakes show before one is fetched."""
    used = spec.used_names
    tasks = {}
    for name, entry in spec.tasks.items():
        if name in stand_ins:
            tasks[name] = stand_in(name, catalog_task(entry.data, entry.no_context), entry)
        elif name in used:
            with _errors_of(name):
                task = read_task(entry.data, entry, spec.data_seed, name)
            task = replace(task, warnings=tuple(map(_in_study_terms, task.warnings)))
            tasks[name] = limit_for_training(task, spec.limits_for(name), spec.recipe_for(name))
    prompts = {name: find_prompt(file) for name, file in spec.prompts.items() if name in used}
    return tasks, prompts


def catalog_rows(spec: StudySpec) -> dict[str, dict[str, int]]:
    """The rows that each catalog task will have under the study's limits."""
    found = {}
    for name, entry in spec.tasks.items():
        if name in spec.used_names and (listed := in_catalog(entry.data, entry.no_context)):
            limits = training_limits(spec.limits_for(name), spec.recipe_for(name))
            found[name] = {split: min(n, limits[split] or n) for split, n in listed.rows.items()}
    return found


@contextmanager
def _errors_of(task: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"tasks.{task}: {_in_study_terms(str(error))}") from None


def _in_study_terms(message: str) -> str:
    """The readers' fixes name flags, which a study has as keys of the task's table."""
    keys = [key for flag, key in _KEY_FOR_FLAG.items() if flag in message]
    return f"{message} In a study file, give the task {' or '.join(keys)}." if keys else message


def prepare_inputs(
    spec: StudySpec,
    tasks: dict[str, Task],
    prompts: dict[str, Prompt],
    backbone: Backbone,
    stand_ins: Collection[str] = (),
) -> StudyInputs:
    warnings = {}
    inherit = any(spec.recipe_for(name).inherit_optimizer for name in spec.target_names)
    for name, prompt in prompts.items():
        warnings[name] = check_backbone(prompt, backbone.identity) + source_warnings(
            prompt, inherit
        )

    seen = {name: prompt.seen_rows for name, prompt in prompts.items()}
    for name, task in tasks.items():
        seen[name] = row_marks(task.splits["train"] + task.splits["valid"])
    prepared = {}
    for name, task in tasks.items():
        if name in spec.target_names:
            task = _without_seen_test_rows(task, {n: seen[n] for n in (name, *spec.source_names)})
        with _errors_of(name):
            prepared[name] = prepare(task, backbone.tokenizer, spec.recipe_for(name))
        warnings[name] = [] if name in stand_ins else prepared[name].audit().warnings
    for name in spec.target_names if spec.race else ():  # A budget that is too small shows now.
        steps = prepared[name].recipe.total_steps(len(prepared[name].rows["train"]))
        plan_rounds(len(set(spec.source_names) - {name}), steps, spec.race_budget)
    return StudyInputs(spec, prepared, prompts, warnings)


def _without_seen_test_rows(task: Task, seen: dict[str, frozenset[int]]) -> Task:
    """A row that any source saw is dropped for all of them, so a column stays comparable."""
    _, rows = split_rows(task, "test")
    by_anyone = frozenset[int]().union(*seen.values())
    dropped = {row for row in rows if was_seen(row, by_anyone)}
    if not dropped:
        return task
    unseen = tuple(row for row in rows if row not in dropped)
    culprits = ", ".join(name for name in seen if any(was_seen(row, seen[name]) for row in dropped))
    if not unseen:
        raise InputError(
            f"Every test row of {task.name} is a training or validation row of {culprits}. "
            "Give it test rows of its own."
        )
    notice = (
        f"Left out {len(rows) - len(unseen):,} of {len(rows):,} test rows, because they are "
        f"training or validation rows of {culprits}."
    )
    return replace(task, splits={**task.splits, "test": unseen}, warnings=(*task.warnings, notice))
