"""The two ways of `select`: a search within a time, and a race of given sources alone."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from promptgraft.backbones.for_prompts import Model, as_backbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import audit_task
from promptgraft.inference.saved_prompts import layout_warnings
from promptgraft.progress import announce
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import SearchPlan
from promptgraft.search.field import (
    SearchRequest,
    fitting_models,
    load_models,
    pairs_of,
    state_downloads,
    suitable_sources,
)
from promptgraft.search.models import ModelAndLayout
from promptgraft.search.planning import make_plan
from promptgraft.search.results import Selection, search_selection, selection_of
from promptgraft.search.running import Found, SearchRun, planned
from promptgraft.search.speed import speed_of, time_model
from promptgraft.training.checkpoints import resuming
from promptgraft.training.choosing import plan_rounds
from promptgraft.training.fit import Fit
from promptgraft.training.keys import JobKeys, key_of
from promptgraft.training.record import prompt_of
from promptgraft.training.result import Saving, finish_and_save, scores_as_served, with_record
from promptgraft.training.setup import seen_warnings, set_up
from promptgraft.training.starts import Start
from promptgraft.training.unused_settings import warn_when_training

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


def race_sources(
    request: SearchRequest, budget: int | None, saving: Saving, warnings: list[str]
) -> Selection:
    task, recipe, given = request.task, request.recipe, request.start
    starts = [Start((source,)) for source in request.sources]
    if not given.is_fresh and given.name not in {start.name for start in starts}:
        starts.append(given)
    # A budget that is too small shows before the download.
    plan_rounds(len(starts), recipe.training.total_steps(len(task.splits["train"])), budget)
    backbone = as_backbone(request.model, request.prompts, request.hardware)
    setup = set_up([Start(), *starts], [task], backbone, recipe, request.settings, request.seed)
    warn_when_training(request.settings, setup.specs, setup.recipe, task.template)
    setup.warnings.extend(warnings + seen_warnings(setup.data[0], starts, "the race"))
    if recipe.training.known_weight:
        setup.warnings.append(
            "known_weight will hold the sources back and not the fresh prompt, so a race "
            "without it may rank them otherwise."
        )
    race = Fit(setup.specs, backbone, recipe.execution, budget=budget)
    key = JobKeys(backbone).race(setup.specs, budget)
    return selection_of(race, finish_and_save(race, key, backbone, setup, saving), request.files)


def search(request: SearchRequest, limit: float | Prompt, saving: Saving) -> Selection:
    """`limit` is minutes, or the prompt whose plan to follow."""
    began = time.monotonic()
    built_in = suitable_sources(request.task) if request.built_in else []
    earlier = [limit] if isinstance(limit, Prompt) else []
    recorded = _plan_of(limit) if isinstance(limit, Prompt) else None
    models = _models(request, recorded)
    prompts = [*request.prompts, *earlier, *built_in]  # They name the models' revisions.
    downloads = state_downloads(models, prompts)
    backbones = load_models(models, prompts, request.hardware)
    began = time.monotonic() if downloads else began
    pairs = pairs_of(backbones, request, built_in)
    if not saving.with_examples:
        pairs = [replace(pair, most_examples=0) for pair in pairs]
    announce(audit_task(pairs[0].data, pairs[0].recipe.decoding).warnings)
    _warn_of_unused_settings(pairs[0], request)

    def plan() -> SearchPlan:
        if isinstance(limit, Prompt):
            assert recorded is not None
            if recorded.inputs != _inputs(planned(pairs, recorded)):
                raise InputError(
                    f"{limit.name} was made from other rows, models, sources, settings or seed, so "
                    "its plan would not repeat it. Give the same flags as then, or use --minutes."
                )
            return recorded
        firsts = {pair.names[0]: pair for pair in reversed(pairs)}
        timings = {name: time_model(pair) for name, pair in firsts.items()}
        speeds = [speed_of(pair, timings[pair.names[0]]) for pair in pairs]
        made = make_plan(pairs, speeds, limit, time.monotonic() - began)
        return made.model_copy(update={"inputs": _inputs(planned(pairs, made))})

    run = SearchRun(pairs, plan)
    key = key_of("search", {"of": _inputs(pairs), "by": str(recorded or limit)})
    with resuming(run, key.name, saving.path, saving.checkpoint_seconds):
        found = run.finish()
        warnings = _warnings(found, request, backbones[0])
        prompt = prompt_of(found.kept, found.pair.backbone, found.pair.recipe, warnings)
        served = scores_as_served(found.kept, found.card)
        prompt = with_record(prompt, search=found.plan, generating=served)
        if saving.path:
            write_prompt(prompt := replace(prompt, name=str(saving.path)), saving.path)
    return search_selection(found, prompt, request.files)


def _models(request: SearchRequest, plan: SearchPlan | None) -> Sequence[Model | None]:
    """None stands for the model of the user's prompts."""
    if request.model is not None:
        return [request.model]
    theirs = [None] * bool(request.prompts)
    others = (
        [*dict.fromkeys(one.model for one in plan.models)]
        if plan
        else fitting_models(request.hardware.device)
    )
    named = {prompt.backbone_name for prompt in request.prompts}
    if named == {None}:
        raise InputError(
            f"{request.prompts[0].name} does not name its model. Give it with --model."
        )
    return [*theirs, *(name for name in others if name not in named)]


def _inputs(pairs: Sequence[ModelAndLayout]) -> str:
    """A digest of all that the caller gave, and nothing that the clock decides."""
    field = [
        [
            JobKeys(pair.backbone).race([pair.spec(Start()), *pair.given_specs], None).name,
            *(tensor_digest(source.tensor) for source in pair.sources),
        ]
        for pair in pairs
    ]
    settings = [pair.recipe.training.model_dump() for pair in pairs]
    return key_of(
        "inputs", {"field": field, "settings": settings, "examples": pairs[0].most_examples}
    ).name


def _warn_of_unused_settings(pair: ModelAndLayout, request: SearchRequest) -> None:
    starts = [Start(), *(Start((source,)) for source in pair.sources)]
    specs = [*map(pair.spec, starts), *pair.given_specs]
    warn_when_training(request.settings, specs, pair.recipe, request.task.template)


def _warnings(found: Found, request: SearchRequest, theirs: Backbone) -> list[str]:
    """`theirs` is the model of the user's prompts, if there are any."""
    name, passed_over = theirs.identity.name, found.pair.backbone is not theirs
    unraced = (
        f"Your sources are for {name}. The search went on with another model, so they were not "
        f"raced. To race them, pass --model {name}."
    )
    data, sources = found.pair.data, found.kept.spec.adapter.sources
    raced = [Start(tuple(spec.adapter.sources)) for spec in found.race.specs]
    return [
        *[unraced] * bool(request.prompts and passed_over),
        *audit_task(data, found.pair.recipe.decoding).warnings,
        *(text for source in sources for text in layout_warnings(source, data.encoder)),
        *seen_warnings(data, raced, "the race"),
        *same_task_warnings([one for start in raced for one in start.sources], data.task),
    ]
