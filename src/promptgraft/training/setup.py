"""From the tasks and starts that a caller names to the runs of `train` and `select`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import ALARM, about
from promptgraft.data.example import Task
from promptgraft.data.seen_rows import was_seen
from promptgraft.data.splits import SPLITS, without_test_rows
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import audit_task
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.inference.saved_prompts import commonest_layout, layout_warnings, suited_template
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.settings import Recipe
from promptgraft.text.layouts import likely_layouts
from promptgraft.text.task_data import TaskData, encode_task, limit_for_training
from promptgraft.training.adapters import rate_warnings, source_warnings
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Start


@dataclass(frozen=True)
class Setup:
    specs: list[RunSpec]
    data: list[TaskData]  # Each task whole, with any rows that a start has written out.
    recipe: Recipe
    warnings: list[str]  # To give before the first step.
    inherits_layout: bool


def training_task(task: Task, limit: int | None, all_rows: bool, recipe: Recipe) -> Task:
    task = without_test_rows(task) if all_rows else task
    return limit_for_training(task, dict.fromkeys(SPLITS, limit), recipe)


def set_up(
    starts: Sequence[Start],
    tasks: Sequence[Task],
    backbone: Backbone,
    recipe: Recipe,
    settings: Mapping[str, Any] | None,
    seed: int,
) -> Setup:
    """A run from each start, on all the tasks. All of them get one layout."""
    sources, warnings = _sources_of(starts), []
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
        inherited, kept = commonest_layout(
            sources, [row for t in tasks for row in t.splits["train"]]
        )
        inherited = suited_template(inherited, sources, tasks)
        if template is None or template == (inherited or backbone.tokenizer.fixed_layout):
            template, recipe = template or inherited, recipe.override(kept | dict(settings or {}))
    elif template is None:
        template = default_layout(backbone.tokenizer, tasks, recipe, lambda: backbone).template
        warnings += _layout_caution(template, tasks, backbone)
    data = [encode_task(replace(t, template=template), backbone.tokenizer, recipe) for t in tasks]
    warnings += [text for source in sources for text in layout_warnings(source, data[0].encoder)]
    warnings += [text for task in tasks for text in same_task_warnings(sources, task)]
    specs = [start.spec(*data, recipe=recipe, seed=seed) for start in starts]
    audits = [
        about(one.task.name, text)
        if len(data) > 1 and not (one.task.named_by_folder and text.startswith(ALARM))
        else text
        for one in data
        for text in audit_task(one, recipe.decoding).warnings
    ]
    return Setup(specs, data, recipe, audits + warnings, inherits and tasks[0].template is None)


def check_start(start: Start, recipe: Recipe) -> None:
    """For a plain training, before the model is needed."""
    start.check_steps(recipe)
    if "prompt_length" in recipe.given and (start.text or start.examples):
        raise InputError("A written start is as long as its text. Leave out the prompt length.")
    if "prompt_length" in recipe.given and any(len(one.tensor) for one in start.sources):
        longest = max(start.sources, key=lambda source: len(source.tensor))
        if recipe.training.prompt_length != len(longest.tensor):
            raise InputError(
                f"{longest.name} is {len(longest.tensor)} tokens long, and a transfer keeps its "
                "source's length. Leave out the prompt length."
            )
    if recipe.training.known_weight and not start.sources:
        raise InputError(
            "known_weight keeps what a source knew, and there is no source. Name one with --from, "
            "or leave the setting out."
        )


def seen_warnings(data: TaskData, starts: Sequence[Start], where: str) -> list[str]:
    rows = data.task.splits[data.judged_split]
    kind = "cross-validated" if data.cross_validated else "validation"
    return [
        f"{source.name} was trained or validated on {seen:,} of these {len(rows):,} {kind} "
        f"rows, which flatters it in {where}."
        for source in _sources_of(starts)
        if (seen := sum(was_seen(row, source.seen_rows) for row in rows))
    ]


def _sources_of(starts: Sequence[Start]) -> list[Prompt]:
    """Each once. Prompts that were never saved bear their task's name, which several may share."""
    every = (source for start in starts for source in start.sources)
    return [*{(one.name, tensor_digest(one.tensor)): one for one in every}.values()]


def _layout_caution(template: str | None, tasks: Sequence[Task], backbone: Backbone) -> list[str]:
    if tasks[0].splits["valid"] or template in (None, likely_layouts(backbone.tokenizer, tasks)[0]):
        return []
    return [
        f"The layout {template} was chosen on the cross-validated rows, which flatters each score "
        "on them a little. Name one with --template to avoid that."
    ]
