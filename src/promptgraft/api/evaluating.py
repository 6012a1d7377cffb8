"""Score prompts, or the bare model, beside the baselines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import as_prompt, several
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.evaluation.answer_files import write_mistakes, write_predictions
from promptgraft.evaluation.evaluate import Evaluation, Evaluator
from promptgraft.outputs import check_writable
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
    mistakes: PathLike | None = None,
    baselines: bool = True,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score each prompt on the test split, or on all of a lone file. With none, the bare model.

    Rows that any of the prompts trained or validated on are left out, unless `split` asks for
    train or valid. `predictions` names a JSON Lines file for the per-example results, and
    `mistakes` a CSV file for the wrong rows.
    `baselines=False` skips the baseline of training rows written into the input.
    """
    loaded = [as_prompt(prompt) for prompt in several(prompts)]
    scored_file, wrong_file = (
        None if f is None else Path(f).expanduser() for f in (predictions, mistakes)
    )
    if wrong_file and wrong_file.suffix.lower() != ".csv":
        raise InputError(f"{wrong_file}: mistakes are written as .csv. Use that ending.")
    if wrong_file and scored_file and wrong_file.resolve() == scored_file.resolve():
        raise InputError(f"{wrong_file} cannot hold both predictions and mistakes. Name two files.")
    for path in filter(None, (scored_file, wrong_file)):
        check_writable(path, overwrite)
    evaluator = Evaluator(
        as_task(task, loaded),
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
    if scored_file:
        write_predictions(evaluation.results, scored_file)
    if wrong_file:
        write_mistakes(evaluation.results, evaluator.rows, wrong_file)
    return evaluation
