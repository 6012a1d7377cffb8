"""Give a study's tasks one layout, so that a transfer and its vanilla twin meet the same text."""

from collections.abc import Mapping
from dataclasses import replace

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies.manifest import Manifest, StudyLayout
from promptgraft.studies.study_file import StudyFile
from promptgraft.tuning.layout_choice import (
    commonest_layout,
    default_layout,
    fits,
    layout_warnings,
    mismatch_warnings,
)
from promptgraft.tuning.settings import Recipe
from promptgraft.tuning.task_data import TaskData


def study_layout(
    study: StudyFile,
    tasks: Mapping[str, Task],
    prompts: Mapping[str, Prompt],
    backbone: Backbone,
    earlier: Manifest | None,
) -> StudyLayout | None:
    """The folder's own, else that of the given prompts, else the model's."""
    open_ = {name: task for name, task in tasks.items() if _is_open(task, study.recipe_for(name))}
    if not open_:
        return None
    if earlier and earlier.layout and earlier.model.weights == backbone.identity.weights:
        return earlier.layout
    if prompts:
        rows = [row for task in open_.values() for row in task.splits["train"][:1]]
        template, place = commonest_layout([*prompts.values()], rows)
        return StudyLayout(template=template, prompt_place=place)
    recipe = study.recipe_for(next(iter(open_)))
    choice = default_layout(backbone.tokenizer, [*open_.values()], recipe, lambda: backbone)
    return StudyLayout(template=choice.template, prompt_place="inside")


def in_layout(
    study: StudyFile, name: str, task: Task, layout: StudyLayout | None
) -> tuple[Task, Recipe]:
    recipe = study.recipe_for(name)
    if layout is None or not _is_open(task, recipe):
        return task, recipe
    if "prompt_place" not in study.settings | study.tasks[name].settings:
        recipe = recipe.override({"prompt_place": layout.prompt_place})
    template = layout.template if fits(layout.template, task.splits["train"]) else None
    return replace(task, template=template), recipe


def source_layout_warnings(
    study: StudyFile, target: str, data: Mapping[str, TaskData], prompts: Mapping[str, Prompt]
) -> list[str]:
    encoder, warnings = data[target].encoder, []
    for name in study.source_names:
        if name in prompts:
            warnings += layout_warnings(replace(prompts[name], name=name), encoder)
        else:
            warnings += mismatch_warnings(name, data[name].task.template, encoder)
    return warnings


def _is_open(task: Task, recipe: Recipe) -> bool:
    return task.template is None and recipe.limits.choose_layout
