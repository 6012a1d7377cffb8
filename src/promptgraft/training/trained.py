"""What a run ends with, and the record of where that came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.seen_rows import row_marks
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.scored_answers import ScoredAnswer, score_of
from promptgraft.prompts.builtin import is_built_in
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import (
    Ancestor,
    Parent,
    Provenance,
    TaskRecord,
    TaskScore,
    Validation,
    WrittenRecord,
)
from promptgraft.settings import DecodeSettings, Recipe
from promptgraft.text.task_data import TaskData
from promptgraft.text.tokens import LOST
from promptgraft.training.adapters import rate_share
from promptgraft.training.optimizer import Snapshot
from promptgraft.training.spec import RunSpec

DIVERGED_FIX = "Lower learning_rate, or train in fp32."


@dataclass(frozen=True, eq=False)
class Trained:
    spec: RunSpec
    start: torch.Tensor
    kept: Snapshot
    held_out: list[HeldOut]  # Each task's validation rows, or each fold, with its prompt.
    predictions: list[ScoredAnswer]  # On those rows.
    abstain_below: float | None
    history: list[Validation]
    seconds: float
    diverged_at: int | None  # If set, `kept` is the best prompt from before that step.

    @property
    def failure(self) -> str | None:
        name, step = self.spec.task_name, self.diverged_at
        return None if step is None else f"{name}: the loss is not finite by step {step}."

    def as_prompt(self, backbone: Backbone, recipe: Recipe, warnings: Sequence[str]) -> Prompt:
        """`warnings` are the audit's. Its alarms stay with the prompt for whoever uses it later."""
        spec, sources, writing = self.spec, self.spec.start.sources, self.spec.start.writing
        examples, records = (
            writing.examples if writing else (),
            [_task_record(data, spec.decoding) for data in spec.tasks],
        )
        weights = spec.start.weights(self.kept.tensors)
        weight = spec.training.known_weight if sources else None
        resolved: dict[str, Any] = {"prompt_length": len(self.start), "known_weight": weight}
        if not spec.more_data:  # Unlike tasks each settle these for themselves.
            resolved["rank_by"] = spec.data.encoder.rank_by
            resolved["compare_options"] = spec.compares_options(spec.data)
        provenance = Provenance(
            backbone=backbone.identity,
            task=_summed_up(records),
            recipe=recipe.name,
            settings=recipe.flat() | dict(spec.training) | resolved,
            seed=spec.seed,
            engine=backbone.engine,
            precision=backbone.precision,
            lineage=tuple(ancestor for source in sources for ancestor in _lineage(source)),
            history=tuple(self.history),
            kept_step=self.kept.step,
            warnings=tuple(warnings),
            diverged_at=self.diverged_at,
            abstain_below=self.abstain_below,
            rate_share=min(
                (rate_share(one, backbone, spec.training, spec.seed) for one in sources),
                default=1.0,
            ),
            parents=tuple(
                Parent(**dict(_lineage(source)[-1]), weight=share)
                for source, share in zip(sources, weights, strict=True)
            ),
            written=WrittenRecord(
                instruction=writing.instruction,
                examples=len(examples),
                tokens=len(writing.tokens),
            )
            if writing
            else None,
            tasks=tuple(
                TaskScore(task=record, score=score_of(own))
                for record, own in zip(records, spec.by_task(self.predictions), strict=True)
                if spec.more_data
            ),
            folds=len(self.held_out) if spec.data.cross_validated else None,
            seconds=self.seconds,
            holds_rows=bool(examples) or any(source.holds_rows for source in sources),
        )
        rows = (r for d in spec.tasks for split in ("train", "valid") for r in d.task.splits[split])
        seen = row_marks((*rows, *examples))
        trained, adam = self.kept.parameters[0]
        inherits = spec.training.inherit_optimizer and trained.shape == self.start.shape
        return Prompt(
            name=spec.task_name,
            tensor=self.kept.prompt,
            provenance=provenance,
            start=self.start,
            optimizer=adam if inherits else None,
            seen_rows=seen.union(*(source.seen_rows for source in sources)),
        )


def _lineage(source: Prompt) -> tuple[Ancestor, ...]:
    record = source.provenance
    by_task = record.task.name if record and not is_built_in(source.name) else None
    parent = Ancestor(
        name=by_task or Path(source.name).name,
        digest=tensor_digest(source.tensor),
    )
    return (*(record.lineage if record else ()), parent)


def _summed_up(records: Sequence[TaskRecord]) -> TaskRecord:
    """A prompt for unlike tasks keeps no labels, or it would rank them for any question."""

    def every(name: str) -> list[Any]:
        return [getattr(record, name) for record in records]

    unlike = {"answer_format": "freeform", "evidence": None, "labels": ()}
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


def _task_record(data: TaskData, decoding: DecodeSettings) -> TaskRecord:
    task, train, valid = data.task, data.rows["train"], data.rows["valid"]
    answers, wording = (
        {a for row in valid or train for a in row.example.answers},
        data.encoder.wording,
    )
    copies = decoding.copy_spelling and not wording.ranks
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
        has_long_contexts=any(row.in_windows for row in valid or train),
        has_copied_spelling=copies and any(LOST in wording.spelling.as_read(a) for a in answers),
        answer_tokens=data.encoder.answer_length([*train, *valid]),
    )
