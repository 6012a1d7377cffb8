"""Train one prompt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from promptgraft.api.models import Model, as_backbone, as_prompt
from promptgraft.api.tasks import Data, PathLike, as_task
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
from promptgraft.prompts.prompt import Prompt, check_backbone
from promptgraft.prompts.provenance import Generating, Validation
from promptgraft.studies.keys import Job, JobKeys
from promptgraft.tuning.checkpoints import (
    DEFAULT_SECONDS,
    Checkpoints,
    check_interval,
    file_checkpoints,
    no_checkpoints,
)
from promptgraft.tuning.predictions import score_predictions
from promptgraft.tuning.prepared import PreparedTask, limit_for_training, prepare
from promptgraft.tuning.recipe import AnswerMode, check_seed, named_recipe, override
from promptgraft.tuning.scoring import predict
from promptgraft.tuning.starts import no_prompt
from promptgraft.tuning.training import DIVERGED_FIX, TrainingRun
from promptgraft.tuning.tune import layout_warnings, source_warnings, tune_prompt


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
    resolved = override(named_recipe(recipe), settings)
    check_seed(seed)
    check_interval(checkpoint_seconds)
    task = limit_for_training(as_task(task), dict.fromkeys(SPLITS, limit), resolved)
    start = None if source is None else as_prompt(source)
    if (
        start
        and "prompt_length" in (settings or {})
        and resolved.prompt_length != len(start.tensor)
    ):
        raise InputError(
            f"{start.name} is {len(start.tensor)} tokens long, and a transfer keeps its source's "
            "length. Leave out the prompt length."
        )
    if resolved.known_weight and not start:
        raise InputError(
            "known_weight keeps what a source knew, and there is no source. Name one with --from, "
            "or leave the setting out."
        )
    backbone = as_backbone(model, [start] if start else [], device, precision, engine)
    warnings = []
    if start:
        warnings += check_backbone(start, backbone.identity)
        warnings += source_warnings(start, resolved.inherit_optimizer)
        warnings += layout_warnings(start, task.template)
    prepared = prepare(task, backbone.tokenizer, resolved)
    warnings = prepared.audit().warnings + warnings
    announce(warnings)

    def work(checkpoints: Checkpoints) -> tuple[Prompt, TrainingRun]:
        return tune_prompt(
            backbone,
            prepared,
            recipe_name=recipe,
            seed=seed,
            source=start,
            warnings=warnings,
            checkpoints=checkpoints,
        )

    job = JobKeys(backbone, {task.name: prepared}).training(task.name, seed, start)
    with show_progress(progress):
        return train_and_save(work, job, path, checkpoint_seconds)


def train_and_save(
    work: Callable[[Checkpoints], tuple[Prompt, TrainingRun]],
    job: Job,
    path: Path | None,
    checkpoint_seconds: float,
) -> Training:
    """The checkpoint lies beside the file and is named by the job, so no other run finds it."""
    checkpoint = path.with_name(f".{job.key}.checkpoint") if path else None
    try:
        prompt, run = work(
            file_checkpoints(checkpoint, checkpoint_seconds) if checkpoint else no_checkpoints()
        )
    except TrainingError:
        if checkpoint:  # It would lead to the same end.
            checkpoint.unlink(missing_ok=True)
        raise
    training = None if run.failure else _scored(prompt, run)
    prompt = training.prompt if training else prompt
    # A run that failed before any validation has only its start, which is no result.
    saved = path if run.progress.kept.step else None
    if saved:
        write_prompt(prompt, saved)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    if training is None:
        kept = f"The prompt of step {run.progress.kept.step} is in {saved}. " if saved else ""
        raise TrainingError(f"{run.failure} {kept}{DIVERGED_FIX}")
    return replace(training, prompt=replace(prompt, name=str(saved))) if saved else training


def _scored(prompt: Prompt, run: TrainingRun) -> Training:
    backbone, prepared, progress, record = (
        run.backbone,
        run.prepared,
        run.progress,
        prompt.provenance,
    )
    assert record is not None
    valid = prepared.task.splits["valid"]
    trivial = trivial_baselines(prepared.task, valid)

    def baselines_in(view: PreparedTask) -> dict[str, Score]:
        bare = predict(backbone, no_prompt(backbone), view, "valid")
        return {NO_PROMPT: score_predictions(bare), **trivial}

    score, baselines = score_predictions(progress.predictions), baselines_in(prepared)
    generating = Generating(score=score, baselines=baselines)
    # An export must say how its card's code scores, and that generates unless options are judged.
    if prepared.mode == "rank" and not prepared.encoder.verdicts:
        view = replace(
            prepared, recipe=prepared.recipe.model_copy(update={"rank_closed_sets": False})
        )
        generated = score_predictions(predict(backbone, prompt.tensor, view, "valid"))
        generating = Generating(score=generated, baselines=baselines_in(view))

    warnings = [*record.warnings, *record.caveats]
    warnings += constant_answer_warnings(valid, [p.prediction for p in progress.predictions])
    warnings += baseline_warnings(score, baselines)
    if record.lineage and progress.history[0].f1 > score.f1 + ROUNDING:
        warnings.append(
            f"Training lowered the source's validation F1 of {progress.history[0].f1:.1f}."
        )
    return Training(
        prompt=replace(prompt, provenance=record.model_copy(update={"generating": generating})),
        history=progress.history,
        kept_step=progress.kept.step,
        n=len(valid),
        mode=prepared.mode,
        validation=score,
        baselines=baselines,
        warnings=warnings,
    )
