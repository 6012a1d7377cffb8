import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import choice_rows

from benchmarks.kernels import LoraOnEngineKernels
from benchmarks.quality import one_command
from benchmarks.quality.one_command import (
    FOLDER,
    METHODS,
    Cell,
    cells,
    learn,
    measure,
    read_cells,
    users_file,
)
from benchmarks.quality.one_command_table import lines
from benchmarks.quality.tasks import SCORING, TARGETS
from promptgraft import evaluate, load_task, train
from promptgraft.backbones.protocol import Query
from promptgraft.data.splits import sample
from promptgraft.settings import TrainSettings
from promptgraft.training.lora import Lora

ROWS = choice_rows(48)
SHORT = {"steps": 2, "prompt_length": 3}


@pytest.fixture
def task(tiny, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(one_command, "cpu_model", lambda _: tiny)
    monkeypatch.setattr(one_command, "_RECIPE", one_command._RECIPE.override(SHORT))
    return load_task({"train": ROWS[:36], "test": ROWS[36:]}, template="paper")


@pytest.mark.parametrize("method", ["select", "examples", "lora"])
def test_a_cell_scores_the_test_rows(task, method):
    found = measure(task, Cell("smollm2", "colours", method, 0), 10, minutes=12)
    assert len(found["f1"]) == 10
    assert {"select": "plan", "examples": "examples", "lora": "steps"}[method] in found


def test_the_fresh_rival_is_what_train_and_eval_give(task, tiny):
    cell = Cell("smollm2", "colours", "fresh", 1)
    lone_file = users_file(task, cell)
    assert set(lone_file.unsplit) <= set(task.splits["train"])
    prompt = train(
        lone_file, model=tiny, settings=SHORT, all_rows=True, seed=1, baselines=False
    ).prompt
    (result,) = evaluate(
        task, prompt, model=tiny, settings={"scoring": SCORING}, baselines=False
    ).results
    assert measure(task, cell, 12, minutes=5)["f1"] == [one.f1 for one in result.predictions]


def test_the_rival_with_more_rows_ends_where_the_few_row_recipe_does(task, tiny, monkeypatch):
    monkeypatch.setattr(one_command, "_MORE_ROWS", 24)
    rows = {"train": ROWS[:24], "valid": ROWS[24:36], "test": ROWS[36:]}
    whole = load_task(rows, template="paper")
    (found,) = learn(whole, Cell("smollm2", "colours", "fresh-256", 0), minutes=5)
    drawn = sample(whole.splits["train"], 24, 0)
    split = replace(whole, splits={"train": drawn[:20], "valid": drawn[20:], "test": ()})
    plain = train(split, model=tiny, settings=SHORT, baselines=False)
    assert (plain.folds, plain.kept_step, found.facts["steps"]) == (3, 2, 2)
    assert found.answerer(tiny).prompt.equal(plain.prompt.tensor)


def test_a_cell_that_is_measured_again_follows_a_new_rate(task, monkeypatch):
    cell, adapters = Cell("smollm2", "colours", "lora", 0), set()
    for rate in (1e-3, 1e-2):
        recipe = one_command._RECIPE.override(SHORT | {"lora_rate": rate})
        monkeypatch.setattr(one_command, "_RECIPE", recipe)
        adapters.add(measure(task, cell, 4, minutes=5)["adapter"])
    assert len(adapters) == len([*Path("runs").rglob("colours-*.json")]) == 2


def test_lora_on_the_engines_kernels_has_the_plain_logits_and_gradients(tiny):
    def logits_and_gradients(lora):
        start = lora.parameters(TrainSettings(), 0, tiny)
        tensors = [(one.tensor + 0.05).requires_grad_() for one in start]
        model, prompt = lora.apply(tensors, tiny)
        query = Query(prompt, tuple(range(3, 13)) * 8)
        logits = model.answer_logits([query], [[(5, 6, 7)]])
        return [logits, *torch.autograd.grad(logits.log_softmax(-1)[:, 5].sum(), tensors)]

    plain, fast = (logits_and_gradients(kind(tiny, 2)) for kind in (Lora, LoraOnEngineKernels))
    assert all(one.any() for one in plain)
    torch.testing.assert_close(fast, plain, rtol=1e-3, atol=1e-4)


def test_a_bare_t5_gets_its_best_layout(task, monkeypatch):
    def answers(data, decoding, rows, *_):
        f1 = {"lettered": 0.2, "t5": 0.7, "paper": 0.4}[data.encoder.template]
        return [SimpleNamespace(f1=f1, prediction="")] * len(rows)

    monkeypatch.setattr(one_command, "scored_answers", answers)
    assert measure(task, Cell("t5-base", "colours", "bare", 0), 2, minutes=5)["f1"] == [0.7, 0.7]


def test_a_new_cell_is_scored_under_the_rule_of_the_saved_ones(task, monkeypatch):
    def answers(data, decoding, rows, *_):
        rules.add(decoding.scoring)
        return [SimpleNamespace(f1=1.0, prediction="")] * len(rows)

    rules = set()
    monkeypatch.setattr(one_command, "scored_answers", answers)
    found = measure(task, Cell("smollm2", "colours", "bare", 0), 2, minutes=5)
    assert rules == {found["scoring"]} == {SCORING}


@pytest.mark.parametrize("rule", [{"scoring": "values"}, {}])
def test_a_cell_of_another_rule_enters_no_table(tmp_path, rule):
    cell = Cell("smollm2", "colours", "bare", 0)
    (tmp_path / "cell.json").write_text(json.dumps({**cell._asdict(), **rule, "f1": [1.0]}))
    with pytest.raises(SystemExit, match=rf"cell\.json .* and not {SCORING}"):
        read_cells(tmp_path)


def test_every_method_has_its_cells_once():
    every = [*cells(("a", "b"))]
    assert len(every) == len(set(every)) == 2 * (1 + 5 * 3 + 1 + 2 * 2)
    assert {cell.method for cell in every} == set(METHODS)


def test_the_table_takes_whole_draws_and_the_better_baseline_of_each_task():
    right = {("a", "bare"): 80, ("b", "bare"): 20, ("a", "examples"): 40, ("b", "examples"): 40}
    right |= {("a", "select"): 50, ("b", "select"): 90}
    found = {Cell("smollm2", *key, 0): [*1.0 * (np.arange(100) < n)] for key, n in right.items()}
    found[Cell("smollm2", "a", "select", 1)] = [0.0] * 100
    table = "\n".join(lines(found, ("a", "b")))
    assert "| `select` | 1 | 50.0 | 90.0 | 70.0 |" in table
    assert "| The better of bare and examples | 1 | 80.0 | 40.0 | 60.0 | +10.0 (" in table
    assert table.endswith("clearly below the bare model on: a.")


def test_the_manuals_figures_are_those_of_the_saved_cells():
    readme, results = (
        (FOLDER.parents[3] / page).read_text(encoding="utf-8")
        for page in ("README.md", "docs/results.md")
    )
    printed = "\n".join(lines(read_cells(FOLDER), TARGETS)).strip().split("\n\n")
    smollm, flan, t5 = (f"\n\n{block}\n\n" for block in printed if block.startswith("|"))
    assert smollm in readme
    assert all(table in results for table in (smollm, flan, t5))
    means = [
        row.split("|")[-3].strip() for table in (flan, t5) for row in table.strip().split("\n")[2:]
    ]
    assert (
        "{} against the bare model's {}, and with t5-base {} against {}.".format(*means) in readme
    )
