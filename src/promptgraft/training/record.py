"""A fitted prompt, with the record of where it came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.loading import is_folder
from promptgraft.data.seen_rows import row_marks
from promptgraft.evaluation.scored_answers import score_of
from promptgraft.prompts.builtin import is_built_in
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import (
    Ancestor,
    Parent,
    Provenance,
    TaskRecord,
    TaskScore,
    WrittenRecord,
)
from promptgraft.settings import DecodeSettings, Recipe
from promptgraft.text.task_data import TaskData
from promptgraft.text.tokens import LOST
from promptgraft.training.adapters import rate_share
from promptgraft.training.fit import Fitted


def prompt_of(
    fitted: Fitted, backbone: Backbone, recipe: Recipe, warnings: Sequence[str]
) -> Prompt:
    """`warnings` are the audit's. Its alarms stay with the prompt for whoever uses it later."""
    spec, adapter = fitted.spec, fitted.spec.adapter
    start = adapter.apply(fitted.start.tensors, backbone).prompt
    written = adapter.writing.examples if adapter.writing else ()
    rows = [row for data in spec.tasks for s in ("train", "valid") for row in data.task.splits[s]]
    inherits = spec.training.inherit_optimizer and fitted.kept.tensors[0].shape == start.shape
    return Prompt(
        name=spec.task_name,
        tensor=fitted.adaptation(backbone).prompt,
        provenance=_provenance(fitted, backbone, recipe, warnings, len(start)),
        start=start,
        optimizer=fitted.kept.adam[0] if inherits else None,
        seen_rows=row_marks([*rows, *written]).union(*(one.seen_rows for one in adapter.sources)),
    )


def _provenance(
    fitted: Fitted, backbone: Backbone, recipe: Recipe, warnings: Sequence[str], length: int
) -> Provenance:
    spec, sources, writing = fitted.spec, fitted.spec.adapter.sources, fitted.spec.adapter.writing
    names = [
        f"task {number}" if data.task.named_by_folder else data.task.name
        for number, data in enumerate(spec.tasks, start=1)
    ]
    tasks = [_task_record(*pair, spec.decoding) for pair in zip(names, spec.tasks, strict=True)]
    weight = spec.training.known_weight if sources else None
    resolved: dict[str, Any] = {"prompt_length": length, "known_weight": weight}
    if not spec.more_data:  # Unlike tasks each settle these for themselves.
        resolved["rank_by"] = spec.data.encoder.rank_by
        resolved["compare_options"] = spec.compares_options(spec.data)
    shares = (rate_share(source, backbone, spec.training, spec.seed) for source in sources)
    parents = zip(sources, spec.adapter.weights(fitted.kept.tensors), strict=True)
    scored = zip(tasks, fitted.folds.by_task(fitted.answers.scored), strict=True)
    written = None
    if writing:
        written = WrittenRecord(
            instruction=writing.instruction,
            examples=len(writing.examples),
            tokens=len(writing.tokens),
        )
    return Provenance(
        backbone=backbone.identity,
        task=_summed_up(tasks),
        recipe=recipe.name,
        settings=recipe.flat() | dict(spec.training) | resolved,
        seed=spec.seed,
        engine=backbone.engine,
        precision=backbone.precision,
        lineage=tuple(ancestor for source in sources for ancestor in _lineage(source)),
        history=tuple(fitted.history),
        scoring=spec.decoding.scoring,
        kept_step=fitted.kept.step,
        warnings=tuple(warnings),
        diverged_at=fitted.diverged_at,
        abstain_below=fitted.answers.threshold,
        rate_share=min(shares, default=1.0),
        parents=tuple(Parent(**dict(_lineage(one)[-1]), weight=share) for one, share in parents),
        written=written,
        tasks=tuple(
            TaskScore(task=task, score=score_of(s)) for task, s in scored if spec.more_data
        ),
        folds=fitted.fold_count,
        seconds=fitted.seconds,
        holds_rows=bool(written and written.examples) or any(one.holds_rows for one in sources),
    )


def _lineage(source: Prompt) -> tuple[Ancestor, ...]:
    record = source.provenance
    by_task = record.task.name if record and not is_built_in(source.name) else None
    by_file = "an adapter" if is_folder(source.name) else Path(source.name).name
    parent = Ancestor(name=by_task or by_file, digest=tensor_digest(source.tensor))
    return (*(record.lineage if record else ()), parent)


def _summed_up(records: Sequence[TaskRecord]) -> TaskRecord:
    """A prompt for unlike tasks keeps no labels, or it would rank them for any question."""

    def every(name: str) -> list[Any]:
        return [getattr(record, name) for record in records]

    unlike = {"answer_format": "freeform", "evidence": None, "labels": (), "question": None}
    shown = [
        *(name for name in TaskRecord.model_fields if name.startswith("has_")),
        "answer_tokens",
    ]
    return records[0].model_copy(
        update={name: value for name, value in unlike.items() if len(set(every(name))) > 1}
        | {name: max(every(name)) for name in shown}
        | {name: sum(every(name)) for name in ("train_rows", "valid_rows")}
        | {"name": " + ".join(every("name"))}
    )


def _task_record(name: str, data: TaskData, decoding: DecodeSettings) -> TaskRecord:
    task, train, valid = data.task, data.rows["train"], data.rows["valid"]
    answers, wording = (
        {a for row in valid or train for a in row.example.answers},
        data.encoder.wording,
    )
    copies = decoding.copy_spelling and not wording.ranks
    return TaskRecord(
        name=name,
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
        has_long_contexts=any(row.in_windows for row in valid or train),
        has_copied_spelling=copies and any(LOST in wording.spelling.as_read(a) for a in answers),
        answer_tokens=data.encoder.answer_length([*train, *valid]),
        question=task.question,
        columns=dict(task.named_columns),
        no_answer_markers=task.no_answer_markers,
    )
