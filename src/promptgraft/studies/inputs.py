"""Read, check and audit everything that a study needs, before its first job."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.data.catalog import catalog_task
from promptgraft.data.example import Task
from promptgraft.data.groups import group_rows
from promptgraft.data.loading import default_name, in_catalog, read_task
from promptgraft.data.seen_rows import row_marks, was_seen
from promptgraft.data.splits import split_rows
from promptgraft.data.synthetic import stand_in
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import audit_task
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.evaluation.scorecard import Scorecard
from promptgraft.inference.saved_prompts import (
    commonest_layout,
    fits,
    layout_warnings,
    mismatch_warnings,
    suited_template,
)
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.files import find_prompt
from promptgraft.prompts.prompt import Prompt, check_same_backbone
from promptgraft.settings import Recipe, named_recipe
from promptgraft.studies.cell_data import Part, rows_to_score
from promptgraft.studies.manifest import Cell, Manifest, StudyLayout, TaskSummary
from promptgraft.studies.needs import source_cells
from promptgraft.studies.study_file import StudyFile
from promptgraft.text.layouts import suited_layout
from promptgraft.text.task_data import TaskData, encode_task, limit_for_training, training_limits
from promptgraft.training.adapters import rate_warnings, source_warnings
from promptgraft.training.choosing import plan_rounds
from promptgraft.training.lora import require_peft
from promptgraft.training.starts import Start

_KEY_FOR_FLAG = {
    "--template": 'template = "..."',
    "--column": 'columns = { ROLE = "NAME" }',
    "--no-header": "no_header = true",
    "--abstain": "abstain = true",
    "--no-answer-marker": 'no_answer_markers = ["..."]',
    "--format": 'answer_format = "..."',
    "--labels": 'labels = "..."',
    "--encoding": 'encoding = "..."',
    "--sheet": 'sheet = "..."',
}


@dataclass(frozen=True)
class StudyInputs:
    study: StudyFile
    tasks: dict[str, TaskData]
    recipes: dict[str, Recipe]
    prompts: dict[str, Prompt]
    warnings: dict[str, list[str]]  # For each task and prompt.
    layout: StudyLayout | None

    def all_warnings(self) -> list[str]:
        return [about(name, text) for name, texts in self.warnings.items() for text in texts]

    def part(self, cell: Cell) -> Part:
        start = self.study.starts.get(cell.target)
        tasks = tuple(start.tasks) if start else (cell.target,)
        return Part(tasks, self.recipes[tasks[0]], cell.seed, cell.train_rows)

    def source_length(self, name: str) -> int:
        """Of the prompt of that name, or the longest that a start is made from."""
        lengths = [
            len(given.tensor)
            if (given := self.prompts.get(cell.target))
            else self.part(cell).recipe.training.prompt_length
            for cell in source_cells(self.study, name, 0)
        ]
        return max(lengths, default=0)

    def summary(self, name: str) -> TaskSummary:
        task, recipe = self.tasks[name].task, self.recipes[name]
        test, named = task.splits["test"], named_recipe(recipe.name).flat()
        rows = json.dumps([[row.fingerprint, row.answers] for row in test])
        groups = group_rows(test)
        return TaskSummary(
            answer_format=task.answer_format,
            evidence=task.evidence,
            rows={split: len(rows) for split, rows in task.splits.items()},
            test_digest=hashlib.sha256(rows.encode()).hexdigest(),
            mode=recipe.decoding.mode(task.closed),
            changed_settings={k: value for k, value in recipe.flat().items() if value != named[k]},
            baselines=Scorecard(rows_to_score(self.tasks[name], recipe)).baselines
            if name in self.study.target_names
            else {},
            scoring=recipe.decoding.scoring,
            layout=self.tasks[name].encoder.template,
            test_groups=" ".join(map(str, groups)) if len(set(groups)) < len(groups) else "",
        )


def read_inputs(
    study: StudyFile, stand_ins: Collection[str] = ()
) -> tuple[dict[str, Task], dict[str, Prompt]]:
    """The part that needs no model, so that most mistakes show before one is fetched."""
    if "lora" in study.baselines:
        require_peft()
    used = study.used_names
    tasks = {}
    for name, entry in study.tasks.items():
        if name in stand_ins:
            tasks[name] = stand_in(name, catalog_task(entry.data, entry.no_context), entry)
        elif name in used:
            with _errors_of(name):
                given = None if name == default_name(entry.data, entry.no_context) else name
                task = read_task(entry.data, entry, study.data_seed, given)
            task = replace(task, warnings=tuple(map(_in_study_terms, task.warnings)))
            tasks[name] = limit_for_training(task, study.limits_for(name), study.recipe_for(name))
    prompts = {name: find_prompt(file) for name, file in study.prompts.items() if name in used}
    if prompts:
        check_same_backbone([*prompts.values()])
    return tasks, prompts


def catalog_rows(study: StudyFile) -> dict[str, dict[str, int]]:
    """The rows that each catalog task will have under the study's limits."""
    found = {}
    for name, entry in study.tasks.items():
        if name in study.used_names and (listed := in_catalog(entry.data, entry.no_context)):
            limits = training_limits(study.limits_for(name), study.recipe_for(name))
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
    study: StudyFile,
    tasks: dict[str, Task],
    prompts: dict[str, Prompt],
    backbone: Backbone,
    stand_ins: Collection[str] = (),
    earlier: Manifest | None = None,
) -> StudyInputs:
    recipes = {name: study.recipe_for(name) for name in tasks}
    inherit = any(recipes[name].training.inherit_optimizer for name in study.target_names)
    warnings = {name: source_warnings(one, backbone, inherit) for name, one in prompts.items()}
    for (name, one), target in product(prompts.items(), study.target_names):
        rates = rate_warnings(one, backbone, recipes[target].training, study.seeds[0])
        warnings[name] = [*dict.fromkeys(warnings[name] + rates)]
    seen = {name: prompt.seen_rows for name, prompt in prompts.items()}
    for name, task in tasks.items():
        seen[name] = row_marks(task.splits["train"] + task.splits["valid"])
    data, layout = {}, _study_layout(study, tasks, prompts, backbone, earlier)
    for name, task in tasks.items():
        task, recipes[name] = _in_layout(study, name, task, layout, [*prompts.values()])
        if name in study.target_names:
            lines = [name, *(part for one in study.source_names for part in study.line_of(one))]
            task = _without_seen_test_rows(
                task, {part: seen[part] for part in lines if part in seen}
            )
        with _errors_of(name):
            data[name] = encode_task(task, backbone.tokenizer, recipes[name])
        audit = None if name in stand_ins else audit_task(data[name], recipes[name].decoding)
        warnings[name] = audit.warnings if audit else []
    for name in study.target_names:
        warnings[name] += _source_layout_warnings(study, name, data, prompts)
        warnings[name] += same_task_warnings([*prompts.values()], tasks[name])
    inputs = StudyInputs(study, data, recipes, prompts, warnings, layout)
    _check_runs(inputs, stand_ins)
    return inputs


def _check_runs(inputs: StudyInputs, stand_ins: Collection[str]) -> None:
    """A size, a written start or a race's budget that cannot work shows before the first job."""
    study, data_of = inputs.study, inputs.tasks.__getitem__
    for name in study.used_names.intersection(study.starts):
        tasks = [data_of(task) for task in study.starts[name].tasks]
        if len({(one.encoder.template, one.task.abstain) for one in tasks}) > 1:
            raise InputError(f"starts.{name}: give its tasks one template, and one abstain.")
    sizes: list[int | None] = [*study.train_rows] or [None]
    targets = [name for name in study.target_names if name not in stand_ins]
    for name, seed, size in product(targets, study.seeds, sizes):
        part = inputs.part(Cell("vanilla", None, name, seed, train_rows=size))
        spec, sources = part.spec(Start(), data_of), study.sources_for(name)
        for source in sources:
            if start := study.starts.get(source):
                as_long = Prompt(source, torch.zeros(inputs.source_length(source), 1))
                with _errors_of(name):
                    part.spec(Start((as_long,), start.text, start.examples, source), data_of)
        if "in_context" in study.baselines:
            with _errors_of(name):
                part.spec(Start(examples=1, label="one example for in_context"), data_of)
        if study.race:
            steps = spec.training.total_steps(len(spec.data.rows["train"]))
            plan_rounds(len(sources), steps, study.race_budget)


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


def _study_layout(
    study: StudyFile,
    tasks: Mapping[str, Task],
    prompts: Mapping[str, Prompt],
    backbone: Backbone,
    earlier: Manifest | None,
) -> StudyLayout | None:
    """One for all tasks, so that a transfer and its vanilla twin meet the same text: the folder's
    own, else that of the given prompts, else the model's."""
    open_ = {name: task for name, task in tasks.items() if _is_open(study, name)}
    if not open_:
        return None
    if earlier and earlier.layout and earlier.model.weights == backbone.identity.weights:
        return earlier.layout
    if prompts:
        rows = [row for task in open_.values() for row in task.splits["train"][:1]]
        template, settings = commonest_layout([*prompts.values()], rows)
        return StudyLayout(template=template, settings=settings)
    recipe = study.recipe_for(next(iter(open_)))
    choice = default_layout(backbone.tokenizer, [*open_.values()], recipe, lambda: backbone)
    return StudyLayout(template=choice.template)


def _in_layout(
    study: StudyFile, name: str, task: Task, layout: StudyLayout | None, prompts: Sequence[Prompt]
) -> tuple[Task, Recipe]:
    recipe = study.recipe_for(name)
    if layout is None or not _is_open(study, name):
        return task, recipe
    given = study.settings | study.tasks[name].settings
    recipe = recipe.override({k: value for k, value in layout.settings.items() if k not in given})
    template = layout.template if fits(layout.template, task.splits["train"]) else None
    if template and not layout.settings:  # The model's own, and not that of given prompts.
        template = suited_layout(template, [task])
    elif prompts:
        template = suited_template(template, prompts, [task])
    return replace(task, template=template), recipe


def _source_layout_warnings(
    study: StudyFile, target: str, data: Mapping[str, TaskData], prompts: Mapping[str, Prompt]
) -> list[str]:
    encoder, warnings = data[target].encoder, []
    usual = [suited_layout(name, [data[target].task]) for name in encoder.tokenizer.likely.layouts]
    if prompts and _is_open(study, target) and encoder.template not in usual:
        warnings.append(
            f"It has the given prompts' layout, {encoder.template!r}. In the model's own, "
            f"{usual[0]!r}, the bare model and a vanilla prompt may score far higher."
        )
    for name in dict.fromkeys(part for one in study.source_names for part in study.line_of(one)):
        if name in prompts:
            warnings += layout_warnings(replace(prompts[name], name=name), encoder)
        elif name in data:
            warnings += mismatch_warnings(name, data[name].task.template, encoder)
    return warnings


def _is_open(study: StudyFile, name: str) -> bool:
    return study.tasks[name].template is None and study.recipe_for(name).limits.choose_layout
