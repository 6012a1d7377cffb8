"""Give a study's tasks one layout, so that a transfer and its vanilla twin meet the same text."""

from collections.abc import Mapping
from dataclasses import replace

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.inference.saved_prompts import (
    commonest_layout,
    fits,
    layout_warnings,
    mismatch_warnings,
)
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import Recipe
from promptgraft.studies.manifest import Manifest, StudyLayout
from promptgraft.studies.study_file import StudyFile
from promptgraft.text.layouts import suited_layout
from promptgraft.text.task_data import TaskData


def study_layout(
    study: StudyFile,
    tasks: Mapping[str, Task],
    prompts: Mapping[str, Prompt],
    backbone: Backbone,
    earlier: Manifest | None,
) -> StudyLayout | None:
    """The folder's own, else that of the given prompts, else the model's."""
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


def in_layout(
    study: StudyFile, name: str, task: Task, layout: StudyLayout | None
) -> tuple[Task, Recipe]:
    recipe = study.recipe_for(name)
    if layout is None or not _is_open(study, name):
        return task, recipe
    given = study.settings | study.tasks[name].settings
    recipe = recipe.override({k: value for k, value in layout.settings.items() if k not in given})
    template = layout.template if fits(layout.template, task.splits["train"]) else None
    if template and not layout.settings:  # The model's own, and not that of given prompts.
        template = suited_layout(template, [task])
    return replace(task, template=template), recipe


def source_layout_warnings(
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
