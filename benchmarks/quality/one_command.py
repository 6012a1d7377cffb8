"""`select` with 32 rows against its rivals, on test rows that none of them has seen.

    python -m benchmarks.quality.one_command
    python -m benchmarks.quality.one_command_table

A cell is a model, a task, a method and a draw of rows. Its row scores go into a file of its own in
results/one-command, and a cell that has one is not run again. `select` plans by the clock, so
run this alone on the machine. No rule of `select` may be chosen on these tasks.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

import promptgraft
from benchmarks.kernels import LoraOnEngineKernels
from benchmarks.quality.tasks import FLAN_T5, SCORING, SMOLLM, T5, TARGETS, public_task
from benchmarks.runs import Result, cpu_model, kept_at, remembered
from benchmarks.scoring import scored_answers
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.splits import sample, split_lone_file
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.in_context import InContext
from promptgraft.inference.predictor import Adaptation, bare, prompted_by
from promptgraft.outputs import write_atomically
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import TaskData, encode_task
from promptgraft.training.checkpoints import DEFAULT_SECONDS, file_checkpoints
from promptgraft.training.fit import Fit, Fitted
from promptgraft.training.setup import set_up, training_task
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Start

FOLDER = Path(__file__).parent / "results/one-command"
MODELS = {"smollm2": SMOLLM, "flan-t5-base": FLAN_T5, "t5-base": T5}
BARE, EXAMPLES, FRESH, LORA = "bare", "examples", "fresh", "lora"
SELECT, NO_BUILT_IN, FRESH_256 = "select", "select-no-built-in", "fresh-256"
METHODS = {
    SELECT: "`select`",
    NO_BUILT_IN: "`select --no-built-in`",
    FRESH: "A fresh prompt",
    FRESH_256: "A fresh prompt, with 256 rows",
    LORA: "LoRA",
    EXAMPLES: "Examples in the input",
    BARE: "The bare model",
}

_WORK = Path("runs/benchmarks/one-command")
_RECIPE = RECIPES["default"].override({"scoring": SCORING})
_TEST_ROWS = 300
_MORE_ROWS, _STEP_CHOOSING_ROWS = 256, 48
_MINUTES = {"smollm2": 5, "flan-t5-base": 10, "t5-base": 10}
# A bare T5 gets its best layout by the test rows themselves, which favours it.
# By whether the task is closed. On any other, `paper` is the same text as `t5`.
_BARE_LAYOUTS = {True: ("lettered", "t5", "paper"), False: ("lettered", "t5")}


class Cell(NamedTuple):
    model: str
    task: str
    method: str
    draw: int

    @property
    def name(self) -> str:
        return "_".join(map(str, self))

    @property
    def work(self) -> Path:
        """It serves only a run that was stopped, and must not outlive a new rule."""
        return _WORK / self.name


class Learned(NamedTuple):
    data: TaskData  # In the layout that it answers in.
    answerer: Adaptation | InContext
    facts: Result


def cells(tasks: tuple[str, ...]) -> Iterator[Cell]:
    """The most telling first. The bare model has no draw, and is filed under the first."""
    rounds = [
        ("smollm2", 0, (BARE, SELECT, EXAMPLES, FRESH, NO_BUILT_IN)),
        *((model, 0, (BARE, SELECT)) for model in ("flan-t5-base", "t5-base")),
        ("smollm2", 0, (LORA,)),
        *(("smollm2", draw, (SELECT, EXAMPLES, FRESH, NO_BUILT_IN, LORA)) for draw in (1, 2)),
        ("smollm2", 0, (FRESH_256,)),
    ]
    for model, draw, methods in rounds:
        yield from (Cell(model, task, method, draw) for method in methods for task in tasks)


def read_cells(folder: Path) -> dict[Cell, list[float]]:
    """Each saved cell's row scores. They are all under one rule, so that no table mixes two."""
    found = {}
    for path in sorted(folder.glob("*.json")):
        saved = json.loads(path.read_text())
        if (rule := saved.get("scoring")) != SCORING:
            raise SystemExit(
                f"{path} was scored under the rule {rule}, and not {SCORING}. "
                "Delete it, and measure it again."
            )
        found[Cell(*(saved[field] for field in Cell._fields))] = saved["f1"]
    return found


def users_file(whole: promptgraft.Task, cell: Cell) -> promptgraft.Task:
    """The draw, as if it were all that a lone file held."""
    rows = sample(whole.splits["train"], 32, cell.draw)
    return replace(whole, splits=split_lone_file(rows, 0)[0], unsplit=rows)


def _searched(task: promptgraft.Task, cell: Cell, model: Backbone, minutes: float) -> Learned:
    path = cell.work / f"{minutes:g}-minutes.safetensors"

    def run() -> Result:
        began = time.monotonic()
        found = promptgraft.select(
            *(task, None, path),
            **{"model": model, "minutes": minutes, "seed": cell.draw, "overwrite": True},
            built_in=cell.method == SELECT,
            settings={"scoring": SCORING},
        )
        return {
            "seconds": round(time.monotonic() - began),
            "threads": torch.get_num_threads(),
            "plan": found.search.plan.model_dump(),
            "untrained": [vars(one) for one in found.search.untrained],
            "kept": [found.winner, found.training.kept_step],
            "own_f1": {name: round(score.f1, 1) for name, score in found.search.scores.items()},
        }

    facts = kept_at(path.with_name(f"{path.name}.json"), run)
    prompt = promptgraft.load_prompt(path)
    view = replace(task, splits={}, template=prompt.provenance.task.template)
    data = encode_task(view, model.tokenizer, _RECIPE)
    return Learned(data, prompted_by(prompt.tensor), facts)


def _fitted(spec: RunSpec, cell: Cell, model: Backbone) -> Fitted:
    fit = Fit([spec], model, _RECIPE.execution)
    file_checkpoints(cell.work / "checkpoint", DEFAULT_SECONDS).follow(fit)
    return fit.finish(whole_history=False)


def _rival(task: promptgraft.Task, cell: Cell, model: Backbone) -> Learned:
    """Each has the whole few-row recipe, with no limit on its time."""
    rows = training_task(task, None, True, _RECIPE)
    setup = set_up([Start()], [rows], model, _RECIPE, None, cell.draw)
    (data,), (spec,) = setup.data, setup.specs
    if cell.method == BARE:
        return Learned(data, bare, {})
    if cell.method == EXAMPLES:
        teaching = HeldOut.for_choosing(data, _RECIPE.decoding, _RECIPE.training.folds)
        rival = InContext(teaching, model)
        return Learned(data, rival, {"examples": rival.count})
    if cell.method == LORA:
        spec = replace(spec, adapter=LoraOnEngineKernels(model, _RECIPE.training.lora_rank))
    fitted = _fitted(spec, cell, model)
    adapter = {"adapter": tensor_digest(*fitted.kept.tensors)} if cell.method == LORA else {}
    return Learned(data, fitted.adaptation, {"steps": fitted.kept.step} | adapter)


def _with_more_rows(whole: promptgraft.Task, cell: Cell, model: Backbone) -> Learned:
    """The few-row recipe's run on all its rows. Further rows choose the step to keep, since folds
    would take four times as long."""
    splits = {
        "train": sample(whole.splits["train"], _MORE_ROWS, cell.draw),
        "valid": sample(whole.splits["valid"], _STEP_CHOOSING_ROWS, cell.draw),
        "test": (),
    }
    recipe = replace(_RECIPE, training=_RECIPE.for_few_rows(_MORE_ROWS))
    # As in the stored figures, only trained steps compete.
    recipe = recipe.with_one_split().override({"patience": None, "keep_start": False})
    (spec,) = set_up(
        [Start()], [replace(whole, splits=splits)], model, recipe, None, cell.draw
    ).specs
    fitted = _fitted(spec, cell, model)
    facts = {"steps": fitted.kept.step, "losses": [round(one.loss, 3) for one in fitted.history]}
    return Learned(spec.data, fitted.adaptation, facts)


def learn(whole: promptgraft.Task, cell: Cell, minutes: float) -> list[Learned]:
    """One result, or one for each layout."""
    task, model = users_file(whole, cell), cpu_model(MODELS[cell.model])
    cell.work.mkdir(parents=True, exist_ok=True)
    if cell.method in (SELECT, NO_BUILT_IN):
        return [_searched(task, cell, model, minutes)]
    if cell.method == FRESH_256:
        return [_with_more_rows(whole, cell, model)]
    if cell.method == BARE and cell.model != "smollm2":
        layouts = _BARE_LAYOUTS[task.closed]
        return [_rival(replace(task, template=layout), cell, model) for layout in layouts]
    return [_rival(task, cell, model)]


def _scored(whole: promptgraft.Task, cell: Cell, rows: int, learned: Learned) -> Result:
    (data, answerer, facts), model = learned, cpu_model(MODELS[cell.model])
    layout, test = data.encoder.template, data.encoder.encode(sample(whole.splits["test"], rows, 0))

    def run() -> Result:
        if isinstance(answerer, InContext):
            found = answerer.answers(HeldOut.whole(data, _RECIPE.decoding, test)).scored
        else:
            found = scored_answers(data, _RECIPE.decoding, test, answerer, model)
        return {"f1": [one.f1 for one in found], "answers": [one.prediction for one in found]}

    if isinstance(answerer, InContext):
        scores = run()["f1"]
    else:  # Methods that end with the same prompt, such as none, share its answers.
        what = [cell.model, rows, layout, tensor_digest(answerer(model).prompt)]
        scores = remembered(cell.task, [*what, facts.get("adapter", False), SCORING], run)["f1"]
    found = {"layout": layout, "f1": [round(one, 3) for one in scores]}
    return {**cell._asdict(), "scoring": SCORING, **facts, **found}


def measure(whole: promptgraft.Task, cell: Cell, rows: int, minutes: float) -> Result:
    found = [_scored(whole, cell, rows, one) for one in learn(whole, cell, minutes)]
    shutil.rmtree(cell.work)
    return max(found, key=lambda one: fmean(one["f1"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    for field, kind in (("model", str), ("task", str), ("method", str), ("draw", int)):
        parser.add_argument(f"--{field}", nargs="+", type=kind, help="Only these.")
    given, saved = parser.parse_args(), read_cells(FOLDER)
    for cell in cells(TARGETS):
        path = FOLDER / f"{cell.name}.json"
        wanted = (value in (vars(given)[k] or [value]) for k, value in cell._asdict().items())
        if all(wanted) and cell not in saved:
            found = measure(
                public_task(given.data, cell.task), cell, _TEST_ROWS, _MINUTES[cell.model]
            )
            write_atomically(path, (json.dumps(found) + "\n").encode())
            print(f"{cell.name}: {100 * fmean(found['f1']):.1f}", flush=True)


if __name__ == "__main__":
    main()
