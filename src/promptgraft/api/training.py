"""Train one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from promptgraft.api.bare_model import in_its_own_layout
from promptgraft.api.boundary import public
from promptgraft.api.models import Model, as_backbone, as_prompt
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.baselines import (
    NO_PROMPT,
    baseline_warnings,
    constant_answer_warnings,
    trivial_baselines,
)
from promptgraft.data.example import Task
from promptgraft.data.metrics import ROUNDING, Score
from promptgraft.data.scoring import ScoringRule
from promptgraft.data.splits import SPLITS
from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import announce, show_progress
from promptgraft.prompts.files import prompt_destination, write_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import Generating, Validation
from promptgraft.studies.keys import JobKeys, Key
from promptgraft.tuning.checkpoints import DEFAULT_SECONDS, check_interval, file_checkpoints
from promptgraft.tuning.layout_choice import commonest_layout, default_layout, layout_warnings
from promptgraft.tuning.predictions import score_predictions
from promptgraft.tuning.race import Race
from promptgraft.tuning.run import Run
from promptgraft.tuning.settings import AnswerMode, Recipe, check_seed, named_recipe
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.starts import (
    PlainStart,
    no_prompt,
    rate_warnings,
    source_warnings,
)
from promptgraft.tuning.task_data import TaskData, encode_task, limit_for_training
from promptgraft.tuning.trained import DIVERGED_FIX, Trained


@dataclass(frozen=True)
class Training:
    """A trained prompt. Its scores are on the validation rows that chose it, not on test rows."""

    prompt: Prompt
    history: list[Validation]
    kept_step: int
    n: int
    mode: AnswerMode
    validation: Score
    baselines: dict[str, Score]
    warnings: list[str]
    layout: str  # A layout's name, or a custom text.
    scoring: ScoringRule


@public(file="out")
def train(
    task: Task | Data,
    out: PathLike | None = None,
    *,
    source: Prompt | PathLike | None = None,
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
) -> Training:
    """Train a prompt, from scratch or from `source`, and write it to `out` if that is given.

    `settings` overrides any setting of the recipe, as in `{"steps": 200}`. With `out`, an
    interrupted call goes on from its last checkpoint when it is made again.
    """
    path = None if out is None else prompt_destination(Path(out), overwrite)
    resolved = named_recipe(recipe).override(settings)
    check_seed(seed)
    check_interval(checkpoint_seconds)
    task = limit_for_training(as_task(task), dict.fromkeys(SPLITS, limit), resolved)
    start = None if source is None else as_prompt(source)
    length = resolved.training.prompt_length
    if start and "prompt_length" in (settings or {}) and length != len(start.tensor):
        raise InputError(
            f"{start.name} is {len(start.tensor)} tokens long, and a transfer keeps its source's "
            "length. Leave out the prompt length."
        )
    if resolved.training.known_weight and not start:
        raise InputError(
            "known_weight keeps what a source knew, and there is no source. Name one with --from, "
            "or leave the setting out."
        )
    backbone = as_backbone(model, [start] if start else [], device, precision, engine)
    with show_progress(progress):
        setup = set_up([start], task, backbone, resolved, settings, seed)
        announce(setup.warnings)
        (spec,) = setup.specs
        run, key = Run(spec, backbone, resolved.execution), JobKeys(backbone).training(spec)
        return finish_and_save(run, key, backbone, setup, path, checkpoint_seconds)


@dataclass(frozen=True)
class Setup:
    specs: list[RunSpec]
    recipe: Recipe
    warnings: list[str]  # To give before the first step.
    inherits_layout: bool


def set_up(
    starts: Sequence[Prompt | None],
    task: Task,
    backbone: Backbone,
    recipe: Recipe,
    settings: Mapping[str, Any] | None,
    seed: int,
) -> Setup:
    """A run from each source, where None is a fresh start. All of them get one layout."""
    sources, template, warnings = [source for source in starts if source], task.template, []
    for source in sources:
        warnings += source_warnings(source, backbone, recipe.training.inherit_optimizer)
        warnings += rate_warnings(source, backbone, recipe.training, seed)
    inherits = bool(sources) and recipe.limits.choose_layout
    if inherits:
        own, kept = commonest_layout(sources, task.splits["train"])
        if template is None or template == (own or backbone.tokenizer.fixed_layout):
            template, recipe = (
                template or own,
                recipe.override(kept | dict(settings or {})),
            )
    elif template is None:
        template = default_layout(backbone.tokenizer, [task], recipe, lambda: backbone).template
    data = encode_task(replace(task, template=template), backbone.tokenizer, recipe)
    warnings += [text for source in sources for text in layout_warnings(source, data.encoder)]
    specs = [RunSpec(PlainStart(s), data, recipe.training, recipe.decoding, seed) for s in starts]
    warnings = data.audit(recipe.decoding).warnings + warnings
    return Setup(specs, recipe, warnings, inherits and task.template is None)


def finish_and_save(
    work: Run | Race,
    key: Key,
    backbone: Backbone,
    setup: Setup,
    path: Path | None,
    checkpoint_seconds: float,
) -> Training:
    """The checkpoint lies beside the file and is named by the key, so no other run finds it."""
    checkpoint = path.with_name(f".{key.name}.checkpoint") if path else None
    try:
        trained = work.finish(file_checkpoints(checkpoint, checkpoint_seconds).follow(work))
    except TrainingError:
        if checkpoint:  # It would lead to the same end.
            checkpoint.unlink(missing_ok=True)
        raise
    prompt = trained.as_prompt(backbone, setup.recipe, setup.warnings)
    # A run that failed before any validation has only its start, which is no result.
    saved = path if trained.kept.step else None
    if saved:
        write_prompt(prompt, saved)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    if trained.failure:
        kept = f"The prompt of step {trained.kept.step} is in {saved}. " if saved else ""
        raise TrainingError(f"{trained.failure} {kept}{DIVERGED_FIX}")
    if not saved:
        return _scored(prompt, trained, backbone, setup)
    try:
        training = _scored(replace(prompt, name=str(saved)), trained, backbone, setup)
    except BaseException:
        announce([f"The prompt is saved in {saved}, but its baselines were not scored."])
        raise
    write_prompt(training.prompt, saved)  # Now with the scores for a model card.
    return training


def _scored(prompt: Prompt, trained: Trained, backbone: Backbone, setup: Setup) -> Training:
    data, recipe, record = trained.spec.data, setup.recipe, prompt.provenance
    assert record is not None
    valid, mode = data.task.splits["valid"], recipe.decoding.mode(data.task.closed)
    trivial = trivial_baselines(data.task, valid, recipe.decoding.scorer(data.task.closed))

    def score_of(tensor: torch.Tensor, own: TaskData) -> Score:
        return score_predictions(own.validate(tensor, recipe.decoding, backbone)[0])

    score = score_predictions(trained.predictions)
    baselines = {NO_PROMPT: score_of(no_prompt(backbone), data)}
    if setup.inherits_layout:
        baselines |= in_its_own_layout(data, valid, valid, backbone, recipe)
    baselines |= trivial
    generating = Generating(score=score, baselines=baselines)
    # An export must say how its card's code scores, and that generates wherever it can.
    if mode == "rank" and not data.encoder.wording.needs_ranking(valid[0]):
        writing = recipe.override({"rank_closed_sets": False})
        view = encode_task(replace(data.task, splits={"valid": valid}), backbone.tokenizer, writing)
        own, bare = (score_of(tensor, view) for tensor in (prompt.tensor, no_prompt(backbone)))
        generating = Generating(score=own, baselines={NO_PROMPT: bare, **trivial})

    warnings = [*record.warnings, *record.caveats]
    warnings += constant_answer_warnings(valid, [p.prediction for p in trained.predictions])
    warnings += baseline_warnings(score, baselines)
    if record.lineage and trained.history[0].f1 > score.f1 + ROUNDING:
        warnings.append(
            f"Training lowered the source's validation F1 of {trained.history[0].f1:.1f}."
        )
    return Training(
        prompt=replace(prompt, provenance=record.model_copy(update={"generating": generating})),
        history=trained.history,
        kept_step=trained.kept.step,
        n=len(valid),
        mode=mode,
        validation=score,
        baselines=baselines,
        warnings=warnings,
        layout=data.encoder.template,
        scoring=recipe.decoding.scoring,
    )
