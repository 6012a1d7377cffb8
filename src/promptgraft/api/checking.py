"""Show how a task was read, and audit it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.tasks import Data, as_task
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone, loaded_model
from promptgraft.backbones.loading import DEFAULT_MODEL, load_tokenizer
from promptgraft.data.example import AnswerFormat, Evidence, Task
from promptgraft.data.splits import SPLITS, limit_task, split_rows
from promptgraft.evaluation.audit import SplitAudit, audit_task
from promptgraft.evaluation.baselines import trivial_baselines
from promptgraft.evaluation.layout_choice import LayoutChoice, default_layout
from promptgraft.evaluation.scoring import Scorer
from promptgraft.prompts.provenance import Score
from promptgraft.settings import named_recipe
from promptgraft.text.encoding import Encoded, Pair
from promptgraft.text.task_data import encode_task, split_for
from promptgraft.text.tokens import Tokenizer
from promptgraft.training.unused_settings import warn_when_answering

_PREVIEW_ROWS = 5


@dataclass(frozen=True)
class Preview:
    id: str
    question: str
    context: str | None
    choices: tuple[str, ...]
    candidate: str | None
    answers: tuple[str, ...]
    input: str  # The model's own tokens turned back into text, so cuts and <unk> show.
    target: str
    text: str  # Before it is cut and tokenized.
    before_prompt: str  # The beginning of `input` that stands before the prompt.


@dataclass(frozen=True)
class Check:
    task: str
    answer_format: AnswerFormat
    evidence: Evidence | None
    labels: tuple[str, ...]
    columns: dict[str, tuple[str, ...]]
    splits: dict[str, int]
    left_out: int
    audit: dict[str, SplitAudit]
    shared_inputs: dict[str, int]
    baseline_split: str
    baselines: dict[str, Score]
    preview: list[Preview]
    warnings: list[str]
    layout: str  # A layout's name, or a custom text.
    layout_reason: str


@public()
def check(
    task: Task | Data,
    *,
    model: Model | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    limit: int | None = None,
) -> Check:
    """Audit a task with a model's tokenizer. The weights are loaded only if they must choose
    the layout."""
    resolved = named_recipe(recipe).override(settings)
    task = limit_task(split_for(as_task(task), resolved), dict.fromkeys(SPLITS, limit))
    if split is not None:
        split, scored = split_rows(task, split)
        shown = scored
    elif task.unsplit:
        sampled = {example for rows in task.splits.values() for example in rows}
        split, scored = "all", tuple(example for example in task.unsplit if example in sampled)
        shown = scored
    else:
        split, scored = split_rows(task, "test")
        shown = next(rows for rows in task.splits.values() if rows)

    model = model or DEFAULT_MODEL
    tokenizer = (
        load_tokenizer(os.fspath(model))
        if isinstance(model, str | os.PathLike)
        else loaded_model(model).tokenizer
    )
    choice = LayoutChoice(task.template, "as given")
    weights = cache(partial(as_backbone, model, [], Hardware()))
    if not task.template:
        choice = default_layout(tokenizer, [task], resolved, weights)
    warn_when_answering(
        settings,
        resolved,
        any_closed=task.closed,
        all_closed=task.closed,
        chooses_layout=not task.template,
        answers=bool(weights.cache_info().currsize),  # Only to try the layouts.
    )
    data = encode_task(replace(task, template=choice.template), tokenizer, resolved)
    audit = audit_task(data, resolved.decoding)
    return Check(
        task=task.name,
        answer_format=task.answer_format,
        evidence=task.evidence,
        labels=task.labels,
        columns=dict(task.columns),
        splits={name: len(rows) for name, rows in task.splits.items()},
        left_out=task.left_out,
        audit=audit.splits,
        shared_inputs=audit.shared_inputs,
        baseline_split=split,
        baselines=trivial_baselines(task, scored, Scorer.of(resolved.decoding, task.closed)),
        preview=[
            _preview(row, pair, text, tokenizer)
            for row in data.encoder.encode(shown[:_PREVIEW_ROWS])
            for pair, (text, _) in zip(
                row.pairs, data.encoder.wording.texts(row.example), strict=True
            )
        ],
        warnings=audit.warnings,
        layout=data.encoder.template,
        layout_reason=choice.reason,
    )


def _preview(row: Encoded, pair: Pair, text: str, tokenizer: Tokenizer) -> Preview:
    example = row.example
    return Preview(
        id=example.id,
        question=example.question,
        context=example.context or None,
        choices=example.choices,
        candidate=example.candidate or None,
        answers=example.answers,
        input=tokenizer.decode(pair.input, special=True),
        target=tokenizer.decode(pair.target, special=True),
        text=text,
        before_prompt=tokenizer.decode(pair.input[: row.place], special=True),
    )
