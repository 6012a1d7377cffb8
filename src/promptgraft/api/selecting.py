"""Choose a start, by a search or by a race of given sources, and train it to the end."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import as_prompt
from promptgraft.api.sources import Sources, gather_sources, named_apart
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.api.training import start_of
from promptgraft.api.watching import check_watchers, watched
from promptgraft.backbones.for_prompts import Hardware, Model
from promptgraft.backbones.hardware import training_precision
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.progress import Callback, announce, announce_unused, show_progress
from promptgraft.prompts.files import prompt_destination
from promptgraft.prompts.prompt import Prompt, check_same_backbone
from promptgraft.search.racing import race_sources
from promptgraft.search.request import SearchRequest, suitable_sources, with_labels_of
from promptgraft.search.results import Selection
from promptgraft.search.running import minutes_or_repeat, search
from promptgraft.settings import FEWEST_FOR_FOLDS, Recipe, check_seed, named_recipe
from promptgraft.training.checkpoints import DEFAULT_SECONDS, check_interval
from promptgraft.training.result import Saving
from promptgraft.training.setup import training_task
from promptgraft.training.starts import Start


@public(file="out")
def select(
    task: Task | Data,
    sources: Sources | None = None,
    out: PathLike | None = None,
    *,
    minutes: float | None = None,
    repeat: Prompt | PathLike | None = None,
    update: Prompt | PathLike | None = None,
    built_in: bool = True,
    from_sources: Sources | None = None,
    from_text: str | None = None,
    from_examples: int | None = None,
    all_rows: bool = False,
    baselines: bool = True,
    budget: int | None = None,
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
) -> Selection:
    """Find the best start for a task, on its training and validation rows, and train it.

    With no `sources`, or with `minutes`, it searches. It trains from the built-in source that helps
    most, or else from a fresh prompt. With `sources`, the best start races a fresh prompt. It
    scores the winner beside the bare model. It plans for `minutes`, 15 by default, or follows the
    plan recorded in the prompt `repeat`.
    `built_in=False` leaves the built-in sources out. With no `sources`, all of a lone file's rows
    are used. `update` is an earlier prompt to train further, and to compare the new one with.

    With `sources` alone, it races just those and a fresh prompt. `budget` is the most steps that
    such a race may take on a validation split: by default a fifth of a transfer from every source.

    A source is a prompt, a folder of prompts or a study's folder. `from_sources`, `from_text` and
    `from_examples` describe one more start, as in `train`.
    """
    path = None if out is None else prompt_destination(Path(out), overwrite)
    searches = sources is None or minutes is not None or repeat is not None
    if searches and budget is not None:
        raise InputError("--budget limits a race of --source alone. A search takes --minutes.")
    time_or_plan = minutes_or_repeat(minutes, None if repeat is None else as_prompt(repeat))
    resolved = named_recipe(recipe).override(settings)
    resolved = resolved if budget is None else resolved.with_one_split()
    Start().check_steps(resolved)
    check_seed(seed)
    check_interval(checkpoint_seconds)
    check_watchers(callback, log_dir)
    earlier = None if update is None else as_prompt(update)
    if earlier:
        _check_update(earlier, [sources, from_sources, from_text, from_examples], resolved)
        resolved = resolved.override({"few_rows": sys.maxsize})  # Folds train on every new row.
    task = as_task(task, [earlier] if earlier else [])
    task = with_labels_of(earlier, task) if earlier else task
    task = training_task(
        task, limit, all_rows or (sources is None and bool(task.unsplit)), resolved
    )
    listed, files, warnings = ([], {}, []) if sources is None else gather_sources(sources)
    start = start_of(from_sources, from_text, from_examples, task)
    prompts = named_apart([*listed, *start.sources])
    if prompts:
        check_same_backbone(prompts)
    request = SearchRequest(
        task=task,
        sources=prompts[: len(listed)],
        start=replace(start, sources=tuple(prompts[len(listed) :])),
        recipe=resolved,
        settings=settings,
        seed=seed,
        built_in=suitable_sources(task) if searches and built_in and not earlier else (),
        earlier=earlier,
        model=model,
        hardware=Hardware(device, precision or training_precision(device, recipe), engine),
        files=files,
    )
    saving = Saving(path, checkpoint_seconds, baselines)
    with show_progress(progress), watched(callback, log_dir):
        if searches:
            announce(warnings)
            return search(request, time_or_plan, saving)
        announce_unused(["built_in"], [(not built_in, ["built_in"], "only a search tries them")])
        return race_sources(request, budget, saving, warnings)


def _check_update(earlier: Prompt, other_starts: Sequence[object], recipe: Recipe) -> None:
    if any(one is not None for one in other_starts):
        raise InputError("--update starts from its own prompt. Leave out the other starts.")
    if earlier.provenance is None:
        raise InputError(f"{earlier.name} does not record its rows. Start from it with --from.")
    if not recipe.cross_validates(FEWEST_FOR_FOLDS):
        raise InputError("--update cross-validates, which these settings rule out. Use --from.")
