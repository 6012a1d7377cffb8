"""Train one prompt."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from promptgraft.api.boundary import public
from promptgraft.api.models import as_prompt, several
from promptgraft.api.sources import Sources
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.api.watching import check_watchers, watched
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.backbones.hardware import training_precision
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.progress import Callback, show_progress
from promptgraft.prompts.files import prompt_destination
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.settings import check_seed, named_recipe
from promptgraft.training.checkpoints import DEFAULT_SECONDS, check_interval
from promptgraft.training.fit import Fit
from promptgraft.training.keys import JobKeys
from promptgraft.training.result import Saving, Training, finish_and_save
from promptgraft.training.setup import check_start, seen_warnings, set_up, training_task
from promptgraft.training.starts import Start
from promptgraft.training.unused_settings import warn_when_training


@public(file="out")
def train(
    task: Task | Data | Sequence[Task | PathLike],
    out: PathLike | None = None,
    *,
    source: Sources | None = None,
    from_text: str | None = None,
    from_examples: int | None = None,
    all_rows: bool = False,
    baselines: bool = True,
    model: Model | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    limit: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    engine: str = "auto",
    checkpoint_seconds: float = DEFAULT_SECONDS,
    overwrite: bool = False,
    progress: bool = True,
    callback: Callback | None = None,
    log_dir: PathLike | None = None,
) -> Training:
    """Train a prompt on a task, or on a list of them, and write it to `out` if that is given.

    It starts afresh, or from any of: a `source` or a list of them to mix, the instruction
    `from_text`, and `from_examples` training rows written out. `all_rows` trains on a lone file's
    test share too. `baselines=False` skips the baseline of examples in the input.

    `settings` overrides any setting of the recipe, as in `{"steps": 200}`. With `out`, an
    interrupted call goes on from its last checkpoint when it is made again. `callback` is given an
    `Update` after each step and validation, and `log_dir` gets the same for TensorBoard.
    """
    path = None if out is None else prompt_destination(Path(out), overwrite)
    resolved = named_recipe(recipe).override(settings)
    check_seed(seed)
    check_interval(checkpoint_seconds)
    check_watchers(callback, log_dir)
    given = cast(Sequence[Task | Data], task if _is_several(task) else [task])
    splitting = resolved.with_one_split() if len(given) > 1 else resolved
    tasks = _named_apart([training_task(as_task(one), limit, all_rows, splitting) for one in given])
    start = start_of(source, from_text, from_examples, tasks[0])
    check_start(start, resolved)
    backbone = as_backbone(
        model,
        start.sources,
        Hardware(device, precision or training_precision(device, recipe), engine),
    )
    with show_progress(progress), watched(callback, log_dir):
        setup = set_up([start], tasks, backbone, resolved, settings, seed)
        (spec,) = setup.specs
        warn_when_training(settings, setup.specs, setup.recipe, tasks[0].template)
        if spec.data.cross_validated:
            setup.warnings.extend(seen_warnings(spec.data, [start], "their score"))
        fit, key = Fit([spec], backbone, resolved.execution), JobKeys(backbone).training(spec)
        return finish_and_save(
            fit, key, backbone, setup, Saving(path, checkpoint_seconds, baselines)
        )


def start_of(sources: Sources | None, text: str | None, examples: int | None, task: Task) -> Start:
    """What can be checked without the model is checked here."""
    start = Start(
        tuple(map(as_prompt, several(() if sources is None else sources))), text, examples
    )
    if len({tensor_digest(source.tensor) for source in start.sources}) < len(start.sources):
        raise InputError("A mix has the same prompt twice. Name each source once.")
    start.check_rows(task)
    return start


def _is_several(given: object) -> bool:
    """A list of paths or tasks, and not of rows."""
    kinds = (Task, str, os.PathLike)
    return (
        isinstance(given, list | tuple) and bool(given) and all(isinstance(g, kinds) for g in given)
    )


def _named_apart(tasks: list[Task]) -> list[Task]:
    """Files in different folders may have one name."""
    if any(one.splits == other.splits for one, other in combinations(tasks, 2)):
        raise InputError("Two of the tasks have the same rows. Name each task once.")
    if len({task.name for task in tasks}) == len(tasks):
        return tasks
    return [replace(task, name=f"{task.name} ({n})") for n, task in enumerate(tasks, start=1)]
