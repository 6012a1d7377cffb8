"""Search models, layouts and starts within a time, and save the best prompt."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from promptgraft.api.models import Model
from promptgraft.api.unused_settings import warn_when_training
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError, TrainingError
from promptgraft.evaluation.audit import audit_task
from promptgraft.evaluation.layout_choice import layout_warnings
from promptgraft.progress import announce
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import SearchPlan
from promptgraft.search.field import (
    Wanted,
    arenas_of,
    fitting_models,
    load_models,
    state_downloads,
    suitable_sources,
)
from promptgraft.search.model_options import Arena
from promptgraft.search.planning import make_plan
from promptgraft.search.results import training_of
from promptgraft.search.running import Found, SearchRun, planned
from promptgraft.search.speed import pace_of, time_arena
from promptgraft.training.checkpoints import file_checkpoints
from promptgraft.training.keys import JobKeys, key_of
from promptgraft.training.result import Training
from promptgraft.training.setup import Setup, seen_warnings
from promptgraft.training.starts import Wish

DEFAULT_MINUTES = 15.0


def time_or_plan(minutes: float | None, repeat: Prompt | None) -> float | Prompt:
    if repeat is None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"minutes is {minutes}. Give a number greater than 0.")
        return minutes or DEFAULT_MINUTES
    if minutes is not None:
        raise InputError("--repeat follows a recorded plan, whatever it takes. Drop --minutes.")
    _plan_of(repeat)
    return repeat


def _plan_of(prompt: Prompt) -> SearchPlan:
    if not (prompt.provenance and prompt.provenance.search):
        raise InputError(f"{prompt.name} records no plan. Give a prompt that a search saved.")
    return prompt.provenance.search


def search(
    wanted: Wanted,
    limit: float | Prompt,
    model: Model | None,
    hardware: tuple[str, str, str],
    path: Path | None,
    checkpoint_seconds: float,
    with_examples: bool,
) -> tuple[Found, Training]:
    """`limit` is minutes, or the prompt whose plan to follow. `hardware` is a device, a precision
    and an engine."""
    began = time.monotonic()
    built_in = suitable_sources(wanted.task) if wanted.built_in else []
    earlier = [limit] if isinstance(limit, Prompt) else []
    recorded = _plan_of(limit) if isinstance(limit, Prompt) else None
    models = _models(wanted, recorded, model, hardware[0])
    prompts = [*wanted.prompts, *earlier, *built_in]  # They name the models' revisions.
    downloads = state_downloads(models, prompts)
    backbones = load_models(models, prompts, hardware)
    began = time.monotonic() if downloads else began
    arenas = arenas_of(backbones, wanted, built_in)
    audit = audit_task(arenas[0].data, arenas[0].recipe.decoding).warnings
    announce(audit)
    _warn_of_idle_settings(arenas[0], wanted)

    def plan() -> SearchPlan:
        if isinstance(limit, Prompt):
            assert recorded is not None
            if recorded.inputs != _inputs(planned(arenas, recorded), with_examples):
                raise InputError(
                    f"{limit.name} was made from other rows, models, sources, settings or seed, so "
                    "its plan would not repeat it. Give the same flags as then, or use --minutes."
                )
            return recorded
        firsts = {arena.names[0]: arena for arena in reversed(arenas)}
        timings = {name: time_arena(arena) for name, arena in firsts.items()}
        paces = [pace_of(arena, timings[arena.names[0]]) for arena in arenas]
        made = make_plan(arenas, paces, limit, time.monotonic() - began)
        return made.model_copy(update={"inputs": _inputs(planned(arenas, made), with_examples)})

    run = SearchRun(arenas, plan)
    name = key_of(
        "search", {"of": _inputs(arenas, with_examples), "by": str(recorded or limit)}
    ).name
    checkpoint = path.with_name(f".{name}.checkpoint") if path else None
    try:
        checkpoints = file_checkpoints(checkpoint, checkpoint_seconds).follow(run)
        found = run.finish(checkpoints, with_examples)
    except TrainingError:
        if checkpoint:  # It would lead to the same end.
            checkpoint.unlink(missing_ok=True)
        raise
    training = training_of(found, _warnings(found, wanted, backbones[0]))
    if path and checkpoint:
        training = replace(training, prompt=replace(training.prompt, name=str(path)))
        write_prompt(training.prompt, path)
        checkpoint.unlink(missing_ok=True)
    return found, training


def _models(
    wanted: Wanted, plan: SearchPlan | None, model: Model | None, device: str
) -> Sequence[Model | None]:
    """None stands for the model of the user's prompts."""
    if model is not None:
        return [model]
    theirs = [None] * bool(wanted.prompts)
    others = [*dict.fromkeys(own.model for own in plan.arenas)] if plan else fitting_models(device)
    named = {prompt.backbone_name for prompt in wanted.prompts}
    if named == {None}:
        raise InputError(f"{wanted.prompts[0].name} does not name its model. Give it with --model.")
    return [*theirs, *(name for name in others if name not in named)]


def _inputs(arenas: Sequence[Arena], with_examples: bool) -> str:
    """A digest of all that the caller gave, and nothing that the clock decides."""
    field = [
        [
            JobKeys(arena.backbone).race([arena.spec(Wish()), *arena.own_specs], None).name,
            *(tensor_digest(source.tensor) for source in arena.sources),
        ]
        for arena in arenas
    ]
    settings = [arena.recipe.training.model_dump() for arena in arenas]
    return key_of("inputs", {"field": field, "settings": settings, "examples": with_examples}).name


def _warn_of_idle_settings(arena: Arena, wanted: Wanted) -> None:
    wishes = [Wish(), *(Wish((source,)) for source in arena.sources)]
    specs = [*map(arena.spec, wishes), *arena.own_specs]
    setup = Setup(specs, [arena.data], arena.recipe, [], False)
    warn_when_training(wanted.settings, setup, wanted.task.template)


def _warnings(found: Found, wanted: Wanted, theirs: Backbone) -> list[str]:
    """`theirs` is the model of the user's prompts, if there are any."""
    name, passed_over = theirs.identity.name, found.arena.backbone is not theirs
    unraced = (
        f"Your sources are for {name}. The search went on with another model, so they were not "
        f"raced. To race them, pass --model {name}."
    )
    data, sources = found.arena.data, found.kept.spec.start.sources
    raced = [Wish(tuple(spec.start.sources)) for spec in found.specs]
    return [
        *[unraced] * bool(wanted.prompts and passed_over),
        *audit_task(data, found.arena.recipe.decoding).warnings,
        *(text for source in sources for text in layout_warnings(source, data.encoder)),
        *seen_warnings(data, raced, "the race"),
        *same_task_warnings([one for wish in raced for one in wish.sources], data.task),
    ]
