"""What a run ends with, and the record of where that came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.seen_rows import row_marks
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import Ancestor, Provenance, TaskRecord, Validation
from promptgraft.tuning.optimizer import Snapshot
from promptgraft.tuning.predictions import Prediction
from promptgraft.tuning.settings import Recipe
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.starts import rate_share
from promptgraft.tuning.task_data import TaskData

DIVERGED_FIX = "Lower learning_rate, or train in fp32."


@dataclass(frozen=True, eq=False)
class Trained:
    spec: RunSpec
    start: torch.Tensor
    kept: Snapshot
    predictions: list[Prediction]  # The kept prompt's, on the validation rows.
    abstain_below: float | None
    history: list[Validation]
    diverged_at: int | None  # If set, `kept` is the best prompt from before that step.

    @property
    def failure(self) -> str | None:
        name, step = self.spec.data.task.name, self.diverged_at
        return None if step is None else f"{name}: the loss is not finite by step {step}."

    def as_prompt(self, backbone: Backbone, recipe: Recipe, warnings: Sequence[str]) -> Prompt:
        """`warnings` are the audit's. They stay with the prompt for whoever uses it later."""
        spec, task, sources = self.spec, self.spec.data.task, self.spec.start.sources
        weight = spec.training.known_weight if sources else None
        resolved = {
            "prompt_length": len(self.start),
            "known_weight": weight,
            "rank_by": spec.data.encoder.rank_by,
            "compare_options": spec.compares_options,
        }
        provenance = Provenance(
            backbone=backbone.identity,
            task=_task_record(spec.data),
            recipe=recipe.name,
            settings=recipe.flat() | resolved,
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
        )
        seen = row_marks(task.splits["train"] + task.splits["valid"])
        return Prompt(
            name=task.name,
            tensor=self.kept.prompt,
            provenance=provenance,
            start=self.start,
            optimizer=self.kept.parameters[0][1] if spec.training.inherit_optimizer else None,
            seen_rows=seen.union(*(source.seen_rows for source in sources)),
        )


def _lineage(source: Prompt) -> tuple[Ancestor, ...]:
    record = source.provenance
    parent = Ancestor(
        name=record.task.name if record else Path(source.name).name,
        digest=tensor_digest(source.tensor),
    )
    return (*(record.lineage if record else ()), parent)


def _task_record(data: TaskData) -> TaskRecord:
    task, train, valid = data.task, data.rows["train"], data.rows["valid"]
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
        has_long_contexts=any(row.in_windows for row in valid),
        answer_tokens=data.encoder.answer_length([*train, *valid]),
    )
