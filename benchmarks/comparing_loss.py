"""Train with and without the loss that compares a row's options, and score both.

python -m benchmarks.comparing_loss MODEL > results.json
"""

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.runs import Result, cpu_model, remembered
from benchmarks.tasks import public_task
from promptgraft.data.splits import limit_task
from promptgraft.evaluation.intervals import paired_differences
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.inference.predict import answer
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.spec import RunSpec

_TASKS = ("siqa", "commonsenseqa")


def hits(options: argparse.Namespace, name: str, compare: bool) -> Result:
    """Of the last step's prompt, in the model's default layout."""
    model = cpu_model(options.model, options.precision)
    recipe = RECIPES["default"].override({"steps": options.steps, "compare_options": compare})
    limits = {"train": 16 * options.steps, "valid": 1, "test": options.rows}
    task = limit_task(public_task(options.data, name), limits)
    layout = default_layout(model.tokenizer, [], recipe, None).template
    data = encode_task(replace(task, template=layout), model.tokenizer, recipe)
    spec = RunSpec(PlainPrompt(), data, recipe.training, recipe.decoding, 0)
    optimizer = Optimizer(spec, model, recipe.execution)
    for _ in range(options.steps):
        optimizer.step()
    answerer = data.answerer(optimizer.snapshot().prompt, recipe.decoding)
    return {"hits": [one.em for one in answer(answerer, task.splits["test"], model)]}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.comparing_loss", description=__doc__
    )
    parser.add_argument("model")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    setup = {key: getattr(options, key) for key in ("model", "precision", "steps", "rows")}
    scores, gaps = {}, []
    for name in _TASKS:
        plain, compared = (
            remembered(name, [setup, compare], partial(hits, options, name, compare))["hits"]
            for compare in (False, True)
        )
        scores[name] = {"without": 100 * fmean(plain), "with": 100 * fmean(compared)}
        gaps += np.subtract(compared, plain).tolist()
    interval = paired_differences([np.array([gaps])])[0].interval()
    print(
        json.dumps(
            {**setup, "em": scores, "gain": 100 * fmean(gaps), "interval": interval}, indent=1
        )
    )


if __name__ == "__main__":
    main()
