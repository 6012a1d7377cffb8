"""From the tasks and starts that a caller names to the runs of `train` and `select`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from promptgraft.api.models import as_prompt, several
from promptgraft.api.sources import Sources
from promptgraft.api.tasks import Data, as_task
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.data.example import Task
from promptgraft.data.seen_rows import was_seen
from promptgraft.data.splits import SPLITS, without_test_rows
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import audit_task
from promptgraft.evaluation.layout_choice import (
    commonest_layout,
    default_layout,
    layout_warnings,
    likely_layouts,
)
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.settings import Recipe
from promptgraft.text.task_data import TaskData, encode_task, limit_for_training
from promptgraft.training.adapters import rate_warnings, source_warnings
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Wish


@dataclass(frozen=True)
class Setup:
    specs: list[RunSpec]
    data: list[TaskData]  # Each task whole, with any rows that a start has written out.
    recipe: Recipe
    warnings: list[str]  # To give before the first step.
    inherits_layout: bool


def is_several(given: object) -> bool:
    """A list of paths or tasks, and not of rows."""
    kinds = (Task, str, os.PathLike)
    return (
        isinstance(given, list | tuple) and bool(given) and all(isinstance(g, kinds) for g in given)
    )


def training_task(given: Task | Data, limit: int | None, all_rows: bool, recipe: Recipe) -> Task:
    task = as_task(given)
    task = without_test_rows(task) if all_rows else task
    return limit_for_training(task, dict.fromkeys(SPLITS, limit), recipe)


def wish_of(sources: Sources | None, text: str | None, examples: int | None, task: Task) -> Wish:
    """What can be checked without the model is checked here."""
    wish = Wish(tuple(map(as_prompt, several(() if sources is None else sources))), text, examples)
    if len({tensor_digest(source.tensor) for source in wish.sources}) < len(wish.sources):
        raise InputError("A mix has the same prompt twice. Name each source once.")
    wish.check_rows(task)
    return wish


def set_up(
    wishes: Sequence[Wish],
    tasks: Sequence[Task],
    backbone: Backbone,
    recipe: Recipe,
    settings: Mapping[str, Any] | None,
    seed: int,
) -> Setup:
    """A run from each start, on all the tasks. All of them get one layout."""
    sources, warnings = _sources_of(wishes), []
    if len({task.template for task in tasks}) > 1 or len({task.abstain for task in tasks}) > 1:
        raise InputError(
            "One prompt has one layout and one threshold. Load every task with the same template "
            "and abstain."
        )
    for source in sources:
        warnings += source_warnings(source, backbone, recipe.training.inherit_optimizer)
        warnings += rate_warnings(source, backbone, recipe.training, seed)
    template, inherits = tasks[0].template, bool(sources) and recipe.limits.choose_layout
    if inherits:
        own, kept = commonest_layout(sources, [row for t in tasks for row in t.splits["train"]])
        if template is None or template == (own or backbone.tokenizer.fixed_layout):
            template, recipe = template or own, recipe.override(kept | dict(settings or {}))
    elif template is None:
        template = default_layout(backbone.tokenizer, tasks, recipe, lambda: backbone).template
        warnings += _layout_caution(template, tasks, backbone)
    data = [encode_task(replace(t, template=template), backbone.tokenizer, recipe) for t in tasks]
    warnings += [text for source in sources for text in layout_warnings(source, data[0].encoder)]
    warnings += [text for task in tasks for text in same_task_warnings(sources, task)]
    specs = [wish.spec(*data, recipe=recipe, seed=seed) for wish in wishes]
    audits = [
        about(own.task.name, text) if len(data) > 1 else text
        for own in data
        for text in audit_task(own, recipe.decoding).warnings
    ]
    return Setup(specs, data, recipe, audits + warnings, inherits and tasks[0].template is None)


def seen_warnings(data: TaskData, wishes: Sequence[Wish], where: str) -> list[str]:
    rows = data.task.splits[data.threshold_split]
    kind = "cross-validated" if data.cross_validated else "validation"
    return [
        f"{source.name} was trained or validated on {seen:,} of these {len(rows):,} {kind} "
        f"rows, which flatters it in {where}."
        for source in _sources_of(wishes)
        if (seen := sum(was_seen(row, source.seen_rows) for row in rows))
    ]


def _sources_of(wishes: Sequence[Wish]) -> list[Prompt]:
    """Each once. Prompts that were never saved bear their task's name, which several may share."""
    every = (source for wish in wishes for source in wish.sources)
    return [*{(one.name, tensor_digest(one.tensor)): one for one in every}.values()]


def _layout_caution(template: str | None, tasks: Sequence[Task], backbone: Backbone) -> list[str]:
    if tasks[0].splits["valid"] or template in (None, likely_layouts(backbone.tokenizer, tasks)[0]):
        return []
    return [
        f"The layout {template} was chosen on the cross-validated rows, which flatters each score "
        "on them a little. Name one with --template to avoid that."
    ]
