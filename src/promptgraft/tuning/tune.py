"""Train a prompt from a fresh start or from a source, and record where it came from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.seen_rows import row_marks
from promptgraft.data.template import judges_options
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import Ancestor, Provenance, TaskRecord
from promptgraft.tuning.checkpoints import Checkpoints
from promptgraft.tuning.guard import KnownRows
from promptgraft.tuning.prepared import PreparedTask
from promptgraft.tuning.starts import fresh_start
from promptgraft.tuning.trainer import Trainer
from promptgraft.tuning.training import SAVED_CLASSES, TrainingRun


def start_run(
    backbone: Backbone, prepared: PreparedTask, seed: int, source: Prompt | None
) -> TrainingRun:
    start = source.tensor if source else fresh_start(backbone, prepared.recipe, seed)
    weight = prepared.recipe.known_weight if source else None
    recipe = prepared.recipe.model_copy(
        update={"prompt_length": len(start), "known_weight": weight}
    )
    inherited = source.optimizer if source and recipe.inherit_optimizer else None
    penalty = KnownRows(backbone, prepared, start, weight) if weight else None
    trainer = Trainer(backbone, prepared.rows["train"], recipe, seed, start, inherited, penalty)
    return TrainingRun(backbone, replace(prepared, recipe=recipe), trainer)


def tune_prompt(
    backbone: Backbone,
    prepared: PreparedTask,
    *,
    recipe_name: str,
    seed: int,
    source: Prompt | None,
    warnings: Sequence[str],
    checkpoints: Checkpoints,
) -> tuple[Prompt, TrainingRun]:
    run = start_run(backbone, prepared, seed, source)
    if state := checkpoints.restore(SAVED_CLASSES):
        run.restore(state)
    run.finish(checkpoints, run.state)
    return kept_prompt(run, recipe_name, seed, source, warnings), run


def kept_prompt(
    run: TrainingRun, recipe_name: str, seed: int, source: Prompt | None, warnings: Sequence[str]
) -> Prompt:
    """`warnings` are the audit's. They stay with the prompt for whoever uses it later."""
    backbone, prepared, kept = run.backbone, run.prepared, run.progress.kept
    recipe = prepared.recipe
    seen = row_marks(prepared.task.splits["train"] + prepared.task.splits["valid"])
    provenance = Provenance(
        backbone=backbone.identity,
        task=_task_record(prepared),
        recipe=recipe_name,
        settings=recipe.model_dump(),
        seed=seed,
        engine=backbone.engine,
        precision=backbone.precision,
        lineage=_lineage(source) if source else (),
        history=tuple(run.progress.history),
        kept_step=kept.step,
        warnings=tuple(warnings),
        diverged_at=run.progress.diverged_at,
    )
    return Prompt(
        name=prepared.task.name,
        tensor=kept.tensor,
        provenance=provenance,
        start=run.start.tensor,
        optimizer=kept.optimizer if recipe.inherit_optimizer else None,
        seen_rows=seen.union(source.seen_rows if source else ()),
    )


def source_warnings(source: Prompt, inherit_optimizer: bool) -> list[str]:
    if inherit_optimizer and source.optimizer is None:
        return [f"{source.name} holds no optimizer state to inherit, so Adam starts afresh."]
    return []


def layout_warnings(prompt: Prompt, template: str | None) -> list[str]:
    own = prompt.provenance.task.template if prompt.provenance else None
    if judges_options(template) or not judges_options(own):
        return []
    return [
        f"{prompt.name} was trained to give a verdict on one option at a time, and here it must "
        f"give the answer itself. Its template is: {own}"
    ]


def _lineage(source: Prompt) -> tuple[Ancestor, ...]:
    record = source.provenance
    parent = Ancestor(
        name=record.task.name if record else Path(source.name).name,
        digest=tensor_digest(source.tensor),
    )
    return (*(record.lineage if record else ()), parent)


def _task_record(prepared: PreparedTask) -> TaskRecord:
    task, train, valid = prepared.task, prepared.rows["train"], prepared.rows["valid"]
    return TaskRecord(
        name=task.name,
        answer_format=task.answer_format,
        evidence=task.evidence,
        labels=task.labels,
        template=task.template,
        has_contexts=any(row.example.context for row in train),
        has_choices=any(row.example.choices for row in train),
        has_candidates=any(row.example.candidate for row in train),
        data_seed=task.data_seed,
        train_rows=len(train),
        valid_rows=len(valid),
        answer_tokens=prepared.encoder.answer_length([*train, *valid]),
    )
