"""Train one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from promptgraft.api.boundary import public
from promptgraft.api.models import Model, as_backbone
from promptgraft.api.sources import Sources
from promptgraft.api.tasks import Data, PathLike
from promptgraft.api.unused_settings import warn_when_training
from promptgraft.api.watching import check_watchers, watched
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import announce, logger, show_progress
from promptgraft.prompts.files import prompt_destination, write_prompt
from promptgraft.settings import Recipe, check_seed, named_recipe
from promptgraft.training.checkpoints import DEFAULT_SECONDS, check_interval, file_checkpoints
from promptgraft.training.keys import JobKeys, Key
from promptgraft.training.result import Training, scored
from promptgraft.training.setup import (
    Setup,
    is_several,
    seen_warnings,
    set_up,
    training_task,
    wish_of,
)
from promptgraft.training.starts import Wish
from promptgraft.training.trained import DIVERGED_FIX
from promptgraft.training.work import Work, run_of
from promptgraft.updates import Callback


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
    precision: str = "fp32",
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
    given = cast(Sequence[Task | Data], task if is_several(task) else [task])
    own = resolved.with_one_split() if len(given) > 1 else resolved
    tasks = _named_apart([training_task(one, limit, all_rows, own) for one in given])
    wish = wish_of(source, from_text, from_examples, tasks[0])
    _check_settings(wish, resolved)
    backbone = as_backbone(model, wish.sources, device, precision, engine)
    with show_progress(progress), watched(callback, log_dir):
        setup = set_up([wish], tasks, backbone, resolved, settings, seed)
        warn_when_training(settings, setup, tasks[0].template)
        (spec,) = setup.specs
        if spec.data.cross_validated:
            setup.warnings.extend(seen_warnings(spec.data, [wish], "their score"))
        run, key = run_of(spec, backbone, resolved.execution), JobKeys(backbone).training(spec)
        return finish_and_save(run, key, backbone, setup, path, checkpoint_seconds, baselines)


def _named_apart(tasks: list[Task]) -> list[Task]:
    """Files in different folders may have one name."""
    if any(one.splits == other.splits for one, other in combinations(tasks, 2)):
        raise InputError("Two of the tasks have the same rows. Name each task once.")
    if len({task.name for task in tasks}) == len(tasks):
        return tasks
    return [replace(task, name=f"{task.name} ({n})") for n, task in enumerate(tasks, start=1)]


def _check_settings(wish: Wish, recipe: Recipe) -> None:
    wish.check_steps(recipe)
    if "prompt_length" in recipe.given and (wish.text or wish.examples):
        raise InputError("A written start is as long as its text. Leave out the prompt length.")
    if "prompt_length" in recipe.given and any(len(one.tensor) for one in wish.sources):
        longest = max(wish.sources, key=lambda source: len(source.tensor))
        if recipe.training.prompt_length != len(longest.tensor):
            raise InputError(
                f"{longest.name} is {len(longest.tensor)} tokens long, and a transfer keeps its "
                "source's length. Leave out the prompt length."
            )
    if recipe.training.known_weight and not wish.sources:
        raise InputError(
            "known_weight keeps what a source knew, and there is no source. Name one with --from, "
            "or leave the setting out."
        )


def finish_and_save(
    work: Work,
    key: Key,
    backbone: Backbone,
    setup: Setup,
    path: Path | None,
    checkpoint_seconds: float,
    rivals: bool,
) -> Training:
    """The checkpoint lies beside the file and is named by the key, so no other run finds it."""
    announce(setup.warnings)
    if (first := setup.specs[0].data).cross_validated:
        logger.info("%s has few rows, so it gets the few-row recipe.", first.task.name)
    checkpoint = path.with_name(f".{key.name}.checkpoint") if path else None
    try:
        trained = work.finish(file_checkpoints(checkpoint, checkpoint_seconds).follow(work))
    except TrainingError:
        if checkpoint:  # It would lead to the same end.
            checkpoint.unlink(missing_ok=True)
        raise
    prompt = trained.as_prompt(backbone, setup.recipe, setup.warnings)
    # A run that failed before any validation has only its start, which is no result.
    saved = path if trained.kept.step or not trained.failure else None
    if saved:
        write_prompt(prompt, saved)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    if trained.failure:
        kept = f"The prompt of step {trained.kept.step} is in {saved}. " if saved else ""
        raise TrainingError(f"{trained.failure} {kept}{DIVERGED_FIX}")
    if not saved:
        return scored(prompt, trained, backbone, setup, rivals)
    try:
        training = scored(replace(prompt, name=str(saved)), trained, backbone, setup, rivals)
    except BaseException:
        announce([f"The prompt is saved in {saved}, but its baselines were not scored."])
        raise
    write_prompt(training.prompt, saved)  # Now with the scores for a model card.
    return training
