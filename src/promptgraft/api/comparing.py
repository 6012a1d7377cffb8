"""Compare single prompts: how alike they are, and what one forgot of another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from promptgraft.analysis.forgetting import change
from promptgraft.api.boundary import public
from promptgraft.api.evaluating import evaluate
from promptgraft.api.models import as_prompt, several
from promptgraft.api.tasks import Data, PathLike
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.evaluation.evaluate import Evaluation, Result
from promptgraft.evaluation.metrics import Metric, check_metric
from promptgraft.evaluation.scored_answers import groups_of
from promptgraft.inference.signatures import signature_of
from promptgraft.prompts.prompt import Prompt, check_backbone, check_same_backbone, tensor_digest
from promptgraft.prompts.similarity import share_a_start, similarities


@dataclass(frozen=True)
class PromptPair:
    """A measure is None where it is undefined, as between prompts of unequal length."""

    first: str
    second: str
    mean_token: float | None
    flattened: float | None
    row_pairs: float | None
    update: float | None
    neurons: float | None


@dataclass(frozen=True)
class Similarity:
    pairs: list[PromptPair]
    warnings: list[str]


@dataclass(frozen=True)
class ChangedExample:
    id: str
    question: str
    answers: tuple[str, ...]
    before: str | None  # None for no answer.
    after: str | None


@dataclass(frozen=True)
class Forgetting:
    """By F1 a row counts in part, so the counts are then not whole."""

    rate: float | None  # From 0 to 1, or None when `before` gets nothing right.
    interval: tuple[float, float] | None
    correct_before: float
    lost: float
    gained: float
    vanilla_rate: float | None
    metric: Metric
    lost_examples: list[ChangedExample]
    gained_examples: list[ChangedExample]
    evaluation: Evaluation  # The scores of before, after and vanilla, and the baselines.


@public()
def similarity(
    prompts: Sequence[Prompt | PathLike],
    *,
    neurons: bool = True,
    model: Model | None = None,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
) -> Similarity:
    """Every measure for each pair of prompts. Only `neurons` needs the model."""
    if len(prompts := several(prompts)) < 2:
        raise InputError("Give two prompts or more.")
    loaded = [as_prompt(prompt) for prompt in prompts]
    check_same_backbone(loaded)
    backbone = as_backbone(model, loaded, Hardware(device, precision, engine)) if neurons else None
    warnings = [text for p in loaded if backbone for text in check_backbone(p, backbone.identity)]
    pairs = list(combinations([(p.name, signature_of(p, backbone)) for p in loaded], 2))
    if any(share_a_start(a, b) for (_, a), (_, b) in pairs):
        warnings.append(
            "Some of these prompts share their start, so a high cosine can mean only that they "
            "moved little. The cosine of updates takes the start out."
        )
    if unknown := [prompt.name for prompt in loaded if prompt.start is None]:
        warnings.append(
            f"No start is on record for {', '.join(unknown)}, so there is no cosine of updates, "
            "and a high cosine may come from a shared start."
        )
    found = [PromptPair(one, two, **similarities(a, b)) for (one, a), (two, b) in pairs]
    return Similarity(found, warnings)


@public()
def forgetting(
    task: Task | Data,
    before: Prompt | PathLike,
    after: Prompt | PathLike,
    *,
    vanilla: Prompt | PathLike | None = None,
    metric: Metric = "em",
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    limit: int | None = None,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
    progress: bool = True,
) -> Forgetting:
    """Of the rows that `before` gets right, the share that `after` gets wrong (Eq. 2).

    `vanilla` is a prompt trained on the task from a fresh start. Its rate shows what plain
    disagreement gives. The rows are those that `evaluate` would score.
    """
    check_metric(metric)
    before, after = as_prompt(before), as_prompt(after)
    vanilla = None if vanilla is None else as_prompt(vanilla)
    # The first prompt decides the answer settings, and `after` is the one trained on this task.
    evaluation = evaluate(
        task,
        [after, before, *([] if vanilla is None else [vanilla])],
        model=model,
        recipe=recipe,
        settings=settings,
        split=split,
        limit=limit,
        baselines=False,
        device=device,
        precision=precision,
        engine=engine,
        progress=progress,
    )
    new, old, *control = evaluation.results
    evaluation.results[:2] = old, new
    evaluation.warnings.extend(_lineage_warnings(before, after, vanilla))

    def scores(result: Result) -> np.ndarray:
        return np.array([[getattr(prediction, metric) for prediction in result.predictions]])

    def examples(rows: np.ndarray) -> list[ChangedExample]:
        pairs = ((old.predictions[row], new.predictions[row]) for row in np.flatnonzero(rows))
        return [
            ChangedExample(a.id, a.question, a.answers, a.prediction, b.prediction)
            for a, b in pairs
        ]

    found = change(scores(old), scores(new), groups_of(old.predictions))
    count = round if metric == "em" else float
    return Forgetting(
        rate=found.rate,
        interval=found.interval,
        correct_before=count(found.correct_before),
        lost=count(found.lost),
        gained=count(found.gained),
        vanilla_rate=change(scores(old), scores(control[0])).rate if control else None,
        metric=metric,
        lost_examples=examples(scores(new) < scores(old)),
        gained_examples=examples(scores(new) > scores(old)),
        evaluation=evaluation,
    )


def _lineage_warnings(before: Prompt, after: Prompt, vanilla: Prompt | None) -> list[str]:
    warnings = []
    record = after.provenance
    if record and tensor_digest(before.tensor) not in {one.digest for one in record.lineage}:
        warnings.append(
            f"{after.name} was not trained from {before.name}, so this rate is disagreement and "
            "not forgetting."
        )
    if vanilla and vanilla.provenance and (lineage := vanilla.provenance.lineage):
        warnings.append(f"{vanilla.name} is no vanilla prompt: it started from {lineage[-1].name}.")
    return warnings
