"""Choose the few-row recipe's rates, and LoRA's, on source tasks.

    python -m benchmarks.quality.few_rows_pilot fresh=0.05,0.15 written=0.02,0.1 lora=3e-4,1e-3

Each run learns from as many rows as a fold of 32 has, and is judged on validation rows. No test
row is read, and the draw is none of those that `benchmarks.quality.few_rows` reports.
"""

import argparse
import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from benchmarks.quality.tasks import SCORING, SMOLLM, public_task
from benchmarks.runs import Result, cpu_model, remembered
from benchmarks.scoring import scored_answers
from promptgraft.data.splits import sample
from promptgraft.evaluation.answer_loss import row_costs
from promptgraft.evaluation.scored_answers import mean_scores
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training.lora import Lora
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.starts import Start

TASKS = ("squad", "strategyqa", "arc_easy")
_RATES = {"fresh": "learning_rate", "written": "written_rate", "lora": "lora_rate"}
_DRAW, _ROWS, _JUDGED_ROWS, _EXAMPLES = 100, 24, 48, 4
# Characters. SQuAD's short rows stand in for ROPES at a third of its cost.
_LONGEST_CONTEXT, _LONGEST_OF_ROPES = 450, 900
_POINTS = (0, 8, 16, 32)
_BASE = {"steps": _POINTS[-1], "batch_size": 4, "learning_rate": 0.15}


@cache
def _lora(model: str, precision: str) -> Lora:
    return Lora(cpu_model(model, precision), RECIPES["default"].training.lora_rank)


def curve(data: Path, model: str, precision: str, name: str, kind: str, settings: Result) -> Result:
    backbone, task = cpu_model(model, precision), public_task(data, name)
    longest = _LONGEST_OF_ROPES if name == "ropes" else _LONGEST_CONTEXT
    train, judged = (
        sample([row for row in task.splits[split] if len(row.context) <= longest], n, _DRAW)
        for split, n in (("train", _ROWS), ("valid", _JUDGED_ROWS))
    )
    recipe = RECIPES["default"].override(_BASE | settings | {"scoring": SCORING})
    layout = backbone.tokenizer.likely.layouts[0]
    task = replace(task, splits={"train": train, "valid": ()}, template=layout)
    encoded = encode_task(task, backbone.tokenizer, recipe)
    start = Start(examples=_EXAMPLES if kind == "written" else None)
    spec = start.spec(encoded, recipe=recipe, seed=0)
    if kind == "lora":
        spec = replace(spec, adapter=_lora(model, precision))
    optimizer = Optimizer(spec, backbone, recipe.execution)
    costs, rows = [], encoded.encoder.encode(judged)
    for point in _POINTS:
        while optimizer.steps_done < point:
            optimizer.step()
        adaptation = partial(spec.adapter.apply, optimizer.snapshot().tensors)
        costs.append(round(fmean(row_costs(adaptation(backbone), rows)), 3))
    found = scored_answers(encoded, recipe.decoding, rows, adaptation, backbone)
    return {"costs": costs, "last_f1": round(mean_scores(found)[1], 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grids", nargs="+", metavar="KIND=RATE,RATE")
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    given = parser.parse_args()
    for kind, _, rates in (grid.partition("=") for grid in given.grids):
        for rate in rates.split(","):
            for name in given.tasks:
                settings = {_RATES[kind]: float(rate), **given.settings}
                what = [given.model, given.precision, name, kind, settings]
                found = remembered("pilot", [*what, SCORING], partial(curve, given.data, *what))
                row = {"model": given.model, "task": name, "start": kind, "settings": settings}
                print(json.dumps(row | {"precision": given.precision} | found), flush=True)


if __name__ == "__main__":
    main()
