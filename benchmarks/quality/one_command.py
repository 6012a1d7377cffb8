"""`select` against its rivals, on test rows that none of them has seen.

    python -m benchmarks.quality.one_command
    python -m benchmarks.quality.one_command_table

A cell is a model, a task, a method, a number of rows and a draw of them. Its row scores go into a
file of its own in results/one-command, and a cell that has one is not run again. The three jobs'
minutes come from the last draw, so give that a core of its own. No rule may be chosen on them.
"""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

import promptgraft
from benchmarks.kernels import LoraOnEngineKernels
from benchmarks.quality.tasks import FLAN_T5, JOBS, OLDER_TASKS, SCORING, SHEETS, SMOLLM, draw_of
from benchmarks.runs import Result, chosen_by_flags, cpu_model
from promptgraft.backbones.embedder import Embedder
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example, Task
from promptgraft.evaluation.held_out import HeldOut, score_answers, task_predictor
from promptgraft.evaluation.nearest_mean import nearest_mean_answers
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.predictor import bare
from promptgraft.inference.saved_prompts import answering_recipe, laid_out_for, predictor_of
from promptgraft.outputs import write_atomically
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import RECIPES
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.setup import set_up, training_task
from promptgraft.training.starts import Start

FOLDER = Path(__file__).parent / "results/one-command"
_KEPT = Path("runs/benchmarks/one-command")  # Never committed: the answers quote the data.
MODELS = {"flan-t5-base": FLAN_T5, "flan-t5-large": "google/flan-t5-large", "smollm2": SMOLLM}
SELECT, LORA, NEAREST_MEAN, BARE = "select", "lora", "nearest-mean", "bare"
NO_BUILT_IN, HURRIED, IN_BF16 = "no-built-in", "hurried", "bf16"
DRAWS = 3

# On three trial tasks LoRA did alike at 3e-4 and 1e-3, and on two of them no better at 3e-3.
_RECIPE = RECIPES["default"].override({"lora_rate": 5e-4})
_LORA_STEPS = {8: 32, 32: 64}  # By the rows, as a prompt's are.
_OLDER_TEST_ROWS, _OLDER_MINUTES = 300, 10
_SNIPS_TEST_ROWS, _MANY_ROWS_MINUTES = 150, 4


class Cell(NamedTuple):
    model: str
    task: str
    method: str
    rows: int
    draw: int

    @property
    def name(self) -> str:
        return "_".join(map(str, self))


def cells() -> Iterator[Cell]:
    """The most telling first."""
    usual = "flan-t5-base"
    yield from (Cell(usual, sheet, SELECT, 40, 0) for sheet in SHEETS)
    for draw in range(DRAWS):
        yield from (Cell(usual, job, method, 32, draw) for method in (SELECT, LORA) for job in JOBS)
        yield Cell(usual, "banking", NEAREST_MEAN, 32, draw)
        for method in (SELECT, NO_BUILT_IN, LORA, IN_BF16):
            yield from (Cell(usual, job, method, 8, draw) for job in JOBS)
        # With 32 rows `select` starts the other two jobs fresh, so their cells are their own twins.
        yield from (Cell(usual, "contracts", method, 32, draw) for method in (NO_BUILT_IN, HURRIED))
    yield from (Cell(usual, job, BARE, 32, 0) for job in JOBS)
    yield from (Cell(usual, task, SELECT, 32, 0) for task in OLDER_TASKS)
    yield from (Cell(model, "snips", SELECT, 8, 0) for model in MODELS)
    yield Cell(usual, "snips", SELECT, 3000, 0)


def prompt_file(cell: Cell) -> Path:
    return _KEPT / f"{cell.name}.safetensors"


def read_cells(folder: Path) -> dict[Cell, Result]:
    saved = (json.loads(path.read_text()) for path in sorted(folder.glob("*.json")))
    return {Cell(*(one[field] for field in Cell._fields)): one for one in saved}


def rows_of(data: Path, cell: Cell) -> tuple[Task, Sequence[Example]]:
    test_rows = _SNIPS_TEST_ROWS if cell.task == "snips" else None
    test_rows = _OLDER_TEST_ROWS if cell.task in OLDER_TASKS else test_rows
    return draw_of(data, cell.task, cell.rows, cell.draw, test_rows)


def _searched(
    task: Task, test: Sequence[Example], cell: Cell, model: Backbone
) -> tuple[list[ScoredAnswer], Result]:
    is_older, began, worked = cell.task in OLDER_TASKS, time.monotonic(), time.process_time()
    found = promptgraft.select(
        task,
        model=model,
        seed=cell.draw,
        built_in=cell.method != NO_BUILT_IN,
        minutes=_OLDER_MINUTES if is_older else _MANY_ROWS_MINUTES if cell.rows > 300 else None,
        settings={"scoring": SCORING} if is_older else None,
    )
    assert found.search
    facts = {
        "seconds": round(time.monotonic() - began),
        "cpu_seconds": round(time.process_time() - worked),
        "plan": found.search.plan.model_dump(exclude={"inputs"}),
        "kept": [found.search.saved, found.winner, found.training.kept_step],
        "printed": {name: asdict(score) for name, score in found.search.scores.items()},
    }
    write_prompt(found.training.prompt, prompt_file(cell))
    return _asked(found.training.prompt, test, model), facts


def _hurried(
    task: Task, test: Sequence[Example], cell: Cell, model: Backbone
) -> tuple[list[ScoredAnswer], Result]:
    """From the source that `select` picks, in a third of the usual steps."""
    steps = round(RECIPES["default"].for_few_rows(cell.rows).total_steps(cell.rows) / 3)
    found = promptgraft.train(
        task,
        source="builtin:flan-t5-base-values",
        all_rows=True,
        baselines=False,
        model=model,
        seed=cell.draw,
        settings={"steps": steps},
    )
    return _asked(found.prompt, test, model), {"steps": steps}


def _asked(prompt: Prompt, test: Sequence[Example], model: Backbone) -> list[ScoredAnswer]:
    """As `ask` would answer, so only with the labels that the draw has."""
    laid_out = laid_out_for(prompt, test, None, answering_recipe(prompt, None, None), None)
    predictor = predictor_of(prompt, model.tokenizer, *laid_out)
    return score_answers([(predictor, row) for row in test], model)


def _rival(
    task: Task, test: Sequence[Example], cell: Cell, model: Backbone
) -> tuple[list[ScoredAnswer], Result]:
    """In the layout of `select`. LoRA takes all its steps on all the rows."""
    rows = training_task(task, None, True, _RECIPE)
    setup = set_up([Start()], [rows], model, _RECIPE, None, cell.draw)
    (data,), (spec,), decoding = setup.data, setup.specs, _RECIPE.decoding
    held_out = HeldOut.whole(data, decoding, data.encoder.encode(test), rows.splits["train"])
    if cell.method == NEAREST_MEAN:
        return nearest_mean_answers(held_out, Embedder()), {}
    if cell.method == BARE:
        return held_out.answers([bare], model).scored, {}
    training = spec.training.model_copy(update={"steps": _LORA_STEPS[cell.rows]})
    lora = LoraOnEngineKernels(model, training.lora_rank)
    spec = replace(spec, adapter=lora, training=training)
    optimizer, began = Optimizer(spec, model, _RECIPE.execution), time.monotonic()
    while optimizer.steps_done < optimizer.total_steps:
        optimizer.step()
    facts = {"seconds": round(time.monotonic() - began), "rate": spec.training.lora_rate}
    merged = lora.merged(optimizer.snapshot().tensors, model)
    predictor = task_predictor(bare, data, decoding, data.rows["train"])
    return score_answers([(predictor, row) for row in test], merged), facts


def measure(task: Task, test: Sequence[Example], cell: Cell, model: Backbone) -> Result:
    ways = {HURRIED: _hurried} | dict.fromkeys((SELECT, NO_BUILT_IN, IN_BF16), _searched)
    answers, facts = ways.get(cell.method, _rival)(task, test, cell, model)
    write_atomically(
        _KEPT / f"{cell.name}.json",
        json.dumps([[one.prediction, one.answers] for one in answers]).encode(),
    )
    scores = {"em": [int(one.em) for one in answers], "f1": [round(one.f1, 3) for one in answers]}
    return {**cell._asdict(), "threads": torch.get_num_threads(), **facts, **scores}


def main() -> None:
    data, chosen = chosen_by_flags(cells(), __doc__)
    for cell in chosen:
        path = FOLDER / f"{cell.name}.json"
        if not path.exists():
            model = cpu_model(MODELS[cell.model], "bf16" if cell.method == IN_BF16 else "fp32")
            found = measure(*rows_of(data, cell), cell, model)
            write_atomically(path, (json.dumps(found) + "\n").encode())
            print(f"{cell.name}: EM {100 * fmean(found['em']):.1f}", flush=True)


if __name__ == "__main__":
    main()
