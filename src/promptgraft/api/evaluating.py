"""Score prompts, or the bare model, beside the baselines."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import as_prompt, several
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.data.example import Task
from promptgraft.evaluation.evaluate import Evaluation, Evaluator, Result
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.outputs import check_writable, write_atomically
from promptgraft.progress import show_progress
from promptgraft.prompts.prompt import Prompt
from promptgraft.training.unused_settings import warn_when_evaluating


@public(file="predictions")
def evaluate(
    task: Task | Data,
    prompts: Prompt | PathLike | Sequence[Prompt | PathLike] = (),
    *,
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    limit: int | None = None,
    predictions: PathLike | None = None,
    baselines: bool = True,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score each prompt on the test split, or on all of a lone file. With none, the bare model.

    Rows that any of the prompts trained or validated on are left out, unless `split` asks for
    train or valid. `predictions` names a JSON Lines file for the per-example results.
    `baselines=False` skips the baseline of training rows written into the input.
    """
    path = None if predictions is None else Path(predictions).expanduser()
    if path is not None:
        check_writable(path, overwrite)
    loaded = [as_prompt(prompt) for prompt in several(prompts)]
    evaluator = Evaluator(
        as_task(task),
        loaded,
        recipe=recipe,
        settings=settings,
        split=split,
        limit=limit,
        with_examples=baselines,
    )
    warn_when_evaluating(settings, evaluator)
    backbone = as_backbone(model, loaded, Hardware(device, precision, engine))
    with show_progress(progress):
        evaluation = evaluator.run(backbone)
    if path is not None:
        _write_predictions(evaluation.results, path)
    return evaluation


def _write_predictions(results: Sequence[Result], path: Path) -> None:
    shown = [one.name for one in fields(ScoredAnswer) if one.repr]
    lines = [
        json.dumps(
            {"id": prediction.id, "prompt": result.prompt}
            | {name: getattr(prediction, name) for name in shown}
        )
        + "\n"
        for result in results
        for prediction in result.predictions
    ]
    write_atomically(path, "".join(lines).encode())
