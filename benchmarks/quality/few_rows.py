"""The few-row recipe against one split, and trained examples against the same ones untrained.

    python -m benchmarks.quality.few_rows > results.json

Each draw is 32 rows of a trial task's training file, given to `train` as a lone file. Prompts and
scores are kept in `runs/benchmarks/few-rows`, so an interrupted run goes on. Times are the
process's CPU seconds in the first draw, so set OMP_NUM_THREADS=1.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import promptgraft
from benchmarks.quality.tasks import SCORING, SMOLLM, TRIAL_TASKS, public_task
from benchmarks.runs import Result, cpu_model, remembered
from benchmarks.scoring import scored_answers
from promptgraft.data.splits import sample, split_lone_file
from promptgraft.evaluation.intervals import over_targets, paired_differences
from promptgraft.inference.predictor import bare, prompted_by
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task

METHODS = ("one-split", "few-rows", "examples")
_EXAMPLES = (4, 1, 2)  # For each draw. Four examples of ROPES more than double a run's time.
_UNTRAINED, _BARE = "examples-untrained", "bare"
_COMPARED = (("few-rows", "one-split"), ("examples", _UNTRAINED), ("examples", "few-rows"))
_FOLDER = Path("runs/benchmarks/few-rows")
_ROWS, _TEST_ROWS, _PRECISION = 32, 100, "bf16"
_ONE_SPLIT = {"few_rows": None, "keep_start": False}  # As in the stored figures.


def trained(data: Path, name: str, draw: int, method: str) -> tuple[promptgraft.Prompt, float]:
    """The prompt, and the seconds of the whole call that made it."""
    file = _FOLDER / f"{name}-{draw}-{method}.safetensors"
    if not (timing := file.with_suffix(".time")).exists():
        task, model = public_task(data, name), cpu_model(SMOLLM, _PRECISION)
        rows = sample(task.splits["train"], _ROWS, draw)
        task = replace(task, splits=split_lone_file(rows, 0)[0], unsplit=rows)
        options = {"model": model, "seed": draw, "baselines": False, "overwrite": True}
        options["settings"] = _ONE_SPLIT if method == "one-split" else {}
        options["from_examples"] = _EXAMPLES[draw] if method == "examples" else None
        began = time.process_time()
        promptgraft.train(task, file, progress=False, **options)
        timing.write_text(str(time.process_time() - began))
    return promptgraft.load_prompt(file), float(timing.read_text())


def row_scores(data: Path, name: str, prompt: torch.Tensor) -> list[float]:
    """F1, which for a closed answer is its accuracy."""

    def run() -> Result:
        task, model = public_task(data, name), cpu_model(SMOLLM, _PRECISION)
        recipe = RECIPES["default"].override({"scoring": SCORING})
        encoded = encode_task(replace(task, splits={}, template="chat"), model.tokenizer, recipe)
        rows = encoded.encoder.encode(sample(task.splits["test"], _TEST_ROWS, 0))
        found = scored_answers(encoded, recipe.decoding, rows, prompted_by(prompt), model)
        return {"f1": [one.f1 for one in found], "answers": [one.prediction for one in found]}

    what = [_TEST_ROWS, _PRECISION, SCORING, tensor_digest(prompt)]
    return remembered(f"few-rows-{name}", what, run)["f1"]


def results_of(data: Path, name: str, draw: int, method: str) -> dict[str, Result]:
    prompt, seconds = trained(data, name, draw, method)
    score, record = partial(row_scores, data, name), prompt.provenance
    result = {"rows": score(prompt.tensor), "steps": record.kept_step}
    if method == "examples":
        return {method: result, _UNTRAINED: {"rows": score(prompt.start)}}
    if draw == 0:
        result["seconds"] = round(seconds)
    return {method: result, _BARE: {"rows": score(bare(cpu_model(SMOLLM, _PRECISION)).prompt)}}


def summary(found: dict[str, dict[str, list[Result]]]) -> Result:
    """From each method's results, by task and then by draw."""

    def gain(method: str, other: str) -> Result:
        gaps = {
            name: np.subtract(*([run["rows"] for run in found[m][name]] for m in (method, other)))
            for name in found[method]
        }
        differences = {name: paired_differences([gap])[0] for name, gap in gaps.items()}
        differences["mean"] = over_targets([*gaps.values()])
        return {
            name: np.round([d.mean, *d.interval()], 1).tolist() for name, d in differences.items()
        }

    def line(runs: list[Result]) -> Result:
        facts = {key: [run[key] for run in runs if key in run] for key in runs[0] if key != "rows"}
        return {"f1": [round(100 * fmean(run["rows"]), 1) for run in runs], **facts}

    return {
        "methods": {
            m: {name: line(runs) for name, runs in by_task.items()} for m, by_task in found.items()
        },
        "gains": {f"{a} over {b}": gain(a, b) for a, b in _COMPARED if a in found and b in found},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--tasks", nargs="+", default=TRIAL_TASKS)
    parser.add_argument("--draws", nargs="+", type=int, choices=range(3), default=range(3))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    given, cells = parser.parse_args(), {}
    for draw, name, method in product(given.draws, given.tasks, given.methods):
        for kind, result in results_of(given.data, name, draw, method).items():
            cells.setdefault(kind, {}).setdefault(name, {})[draw] = result
    found = {
        m: {name: [*runs.values()] for name, runs in by_task.items()}
        for m, by_task in cells.items()
    }
    print(json.dumps(summary(found), indent=1))


if __name__ == "__main__":
    main()
