"""Train one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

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
from promptgraft.data.splits import SPLITS
from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import announce, show_progress
from promptgraft.prompts.files import prompt_destination, write_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import Generating, Validation
from promptgraft.studies.keys import JobKeys, Key
from promptgraft.tuning.answering import answer
from promptgraft.tuning.checkpoints import DEFAULT_SECONDS, check_interval, file_checkpoints
from promptgraft.tuning.predictions import score_predictions
from promptgraft.tuning.race import Race
from promptgraft.tuning.run import Run
from promptgraft.tuning.settings import AnswerMode, DecodeSettings, Recipe, check_seed, named_recipe
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.starts import (
    PlainStart,
    layout_warnings,
    no_prompt,
    rate_warnings,
    source_warnings,
)
from promptgraft.tuning.task_data import encode_task, limit_for_training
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
    (spec,), warnings = specs_from([start], task, backbone, resolved, seed)
    announce(warnings)
    run, key = Run(spec, backbone, resolved.execution), JobKeys(backbone).training(spec)
    with show_progress(progress):
        return finish_and_save(run, key, backbone, resolved, warnings, path, checkpoint_seconds)


def specs_from(
    sources: Sequence[Prompt | None], task: Task, backbone: Backbone, recipe: Recipe, seed: int
) -> tuple[list[RunSpec], list[str]]:
    """A run from each source, where None is a fresh start, and the warnings to give first."""
    warnings = []
    for source in filter(None, sources):
        warnings += source_warnings(source, backbone, recipe.training.inherit_optimizer)
        warnings += rate_warnings(source, backbone, recipe.training, seed)
        warnings += layout_warnings(source, task.template)
    data = encode_task(task, backbone.tokenizer, recipe)
    specs = [RunSpec(PlainStart(s), data, recipe.training, recipe.decoding, seed) for s in sources]
    return specs, data.audit(recipe.decoding).warnings + warnings


def finish_and_save(
    work: Run | Race,
    key: Key,
    backbone: Backbone,
    recipe: Recipe,
    warnings: Sequence[str],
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
    prompt = trained.as_prompt(backbone, recipe, warnings)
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
        return _scored(prompt, trained, backbone)
    try:
        training = _scored(replace(prompt, name=str(saved)), trained, backbone)
    except BaseException:
        announce([f"The prompt is saved in {saved}, but its baselines were not scored."])
        raise
    write_prompt(training.prompt, saved)  # Now with the scores for a model card.
    return training


def _scored(prompt: Prompt, trained: Trained, backbone: Backbone) -> Training:
    data, decoding, record = trained.spec.data, trained.spec.decoding, prompt.provenance
    assert record is not None
    valid, mode = data.task.splits["valid"], decoding.mode(data.task.closed)
    trivial = trivial_baselines(data.task, valid)

    def score_of(tensor: torch.Tensor, decoding: DecodeSettings) -> Score:
        return score_predictions(answer(data.answerer(tensor, decoding), valid, backbone))

    score = score_predictions(trained.predictions)
    baselines = {NO_PROMPT: score_of(no_prompt(backbone), decoding), **trivial}
    generating = Generating(score=score, baselines=baselines)
    # An export must say how its card's code scores, and that generates unless options are judged.
    if mode == "rank" and not data.encoder.verdicts:
        writing = decoding.model_copy(update={"rank_closed_sets": False})
        own, bare = (score_of(tensor, writing) for tensor in (prompt.tensor, no_prompt(backbone)))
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
    )
