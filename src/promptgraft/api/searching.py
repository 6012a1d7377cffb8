"""Search models, layouts and starts within a time, and save the best prompt."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from promptgraft.api.idle_settings import warn_when_training
from promptgraft.api.models import Model
from promptgraft.api.search_field import (
    Wanted,
    arenas_of,
    fitting_models,
    load_models,
    state_downloads,
    suitable_sources,
)
from promptgraft.api.search_results import training_of
from promptgraft.api.setting_up import Setup, seen_warnings
from promptgraft.api.training_scores import Training
from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import announce
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import SearchPlan
from promptgraft.studies.keys import JobKeys, key_of
from promptgraft.tuning.checkpoints import file_checkpoints
from promptgraft.tuning.layout_choice import layout_warnings
from promptgraft.tuning.search.arenas import Arena
from promptgraft.tuning.search.pace import pace_of, time_arena
from promptgraft.tuning.search.planning import make_plan
from promptgraft.tuning.search.running import Found, SearchRun
from promptgraft.tuning.wishes import Wish

DEFAULT_MINUTES = 15.0


def time_or_plan(minutes: float | None, repeat: Prompt | None) -> float | SearchPlan:
    if repeat is None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"minutes is {minutes}. Give a number greater than 0.")
        return minutes or DEFAULT_MINUTES
    if minutes is not None:
        raise InputError("--repeat follows a recorded plan, whatever it takes. Drop --minutes.")
    if not (repeat.provenance and repeat.provenance.search):
        raise InputError(f"{repeat.name} records no plan. Give a prompt that a search saved.")
    return repeat.provenance.search


def search(
    wanted: Wanted,
    limit: float | SearchPlan,
    model: Model | None,
    hardware: tuple[str, str, str],
    path: Path | None,
    checkpoint_seconds: float,
    with_examples: bool,
) -> tuple[Found, Training]:
    """`limit` is minutes, or the plan to follow. `hardware` is a device, precision and engine."""
    began = time.monotonic()
    built_in = suitable_sources(wanted.task) if wanted.built_in else []
    models, prompts = _models(wanted, limit, model, hardware[0]), [*wanted.prompts, *built_in]
    downloads = state_downloads(models, prompts)
    backbones = load_models(models, prompts, hardware)
    began = time.monotonic() if downloads else began
    arenas = arenas_of(backbones, wanted, built_in)
    audit = arenas[0].data.audit(arenas[0].recipe.decoding).warnings
    announce(audit)
    _warn_of_idle_settings(arenas[0], wanted)

    def plan() -> SearchPlan:
        if isinstance(limit, SearchPlan):
            return limit
        firsts = {arena.names[0]: arena for arena in reversed(arenas)}
        timings = {name: time_arena(arena) for name, arena in firsts.items()}
        paces = [pace_of(arena, timings[arena.names[0]]) for arena in arenas]
        return make_plan(arenas, paces, limit, time.monotonic() - began)

    run = SearchRun(arenas, plan)
    checkpoint = path.with_name(f".{_name(arenas, limit)}.checkpoint") if path else None
    try:
        checkpoints = file_checkpoints(checkpoint, checkpoint_seconds).follow(run)
        found = run.finish(checkpoints, with_examples)
    except TrainingError:
        if checkpoint:  # It would lead to the same end.
            checkpoint.unlink(missing_ok=True)
        raise
    training = training_of(found, _warnings(found))
    if path and checkpoint:
        training = replace(training, prompt=replace(training.prompt, name=str(path)))
        write_prompt(training.prompt, path)
        checkpoint.unlink(missing_ok=True)
    return found, training


def _models(
    wanted: Wanted, limit: float | SearchPlan, model: Model | None, device: str
) -> Sequence[Model | None]:
    """None stands for the model of the user's prompts."""
    if model is not None:
        return [model]
    theirs = [None] * bool(wanted.prompts)
    if isinstance(limit, SearchPlan):
        others = [*dict.fromkeys(own.model for own in limit.arenas)]
    else:
        others = fitting_models(device)
    named = {prompt.backbone_name for prompt in wanted.prompts}
    if named == {None}:
        raise InputError(f"{wanted.prompts[0].name} does not name its model. Give it with --model.")
    return [*theirs, *(name for name in others if name not in named)]


def _name(arenas: Sequence[Arena], limit: float | SearchPlan) -> str:
    """Of all that the caller gave, and nothing that the clock decides."""
    field = [
        [
            JobKeys(arena.backbone).race([arena.spec(Wish()), *arena.own_specs], None).name,
            *(tensor_digest(source.tensor) for source in arena.sources),
        ]
        for arena in arenas
    ]
    settings = arenas[0].recipe.training.model_dump()
    return key_of("search", {"field": field, "settings": settings, "limit": str(limit)}).name


def _warn_of_idle_settings(arena: Arena, wanted: Wanted) -> None:
    wishes = [Wish(), *(Wish((source,)) for source in arena.sources)]
    specs = [*map(arena.spec, wishes), *arena.written, *arena.own_specs]
    setup = Setup(specs, [arena.data], arena.recipe, [], False)
    warn_when_training(wanted.settings, setup, wanted.task.template)


def _warnings(found: Found) -> list[str]:
    data, sources = found.arena.data, found.kept.spec.start.sources
    raced = [Wish(tuple(spec.start.sources)) for spec in found.specs]
    return [
        *data.audit(found.arena.recipe.decoding).warnings,
        *(text for source in sources for text in layout_warnings(source, data.encoder)),
        *seen_warnings(data, raced, "the race"),
        *same_task_warnings([one for wish in raced for one in wish.sources], data.task),
    ]
