import pytest
import torch
from tiny import colour_rows

from benchmarks.kernels import LoraOnEngineKernels
from benchmarks.quality import one_command, one_command_table, source_trials, transfer
from benchmarks.quality.one_command import FOLDER, Cell, cells, measure, read_cells
from promptgraft import evaluate, load_task, select
from promptgraft.backbones.protocol import Query
from promptgraft.settings import TrainSettings
from promptgraft.training.lora import Lora

ROWS = colour_rows(20)


@pytest.fixture
def task(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(one_command, "_LORA_STEPS", {8: 2})
    return load_task(ROWS[:8], template="paper", answer_format="categorical")


@pytest.mark.parametrize("method", ["lora", "bare", "nearest-mean"])
def test_a_rival_answers_the_test_rows(task, tiny, method):
    found = measure(task, load_task(ROWS[8:]).unsplit, Cell("tiny", "colours", method, 8, 0), tiny)
    assert (len(found["em"]), "seconds" in found) == (12, method == "lora")


def test_a_cell_of_select_is_what_select_and_eval_give(task, tiny):
    known = [row for row in ROWS[8:] if row["answer"] in task.labels]
    found = measure(task, load_task(known).unsplit, Cell("tiny", "colours", "select", 8, 1), tiny)
    prompt = select(task, model=tiny, seed=1).training.prompt
    (result,) = evaluate(known, prompt, model=tiny, baselines=False).results
    assert found["em"] == [one.em for one in result.predictions]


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


def test_a_merged_lora_has_the_adapters_logits(tiny):
    lora = LoraOnEngineKernels(tiny, 2)
    tensors = [one.tensor + 0.05 for one in lora.parameters(TrainSettings(), 0, tiny)]
    model, prompt = lora.apply(tensors, tiny)
    adapted, merged, frozen = (
        one.answer_logits([Query(prompt, tuple(range(3, 13)))], [[(5, 6, 7)]])
        for one in (model, lora.merged(tensors, tiny), tiny)
    )
    torch.testing.assert_close(merged, adapted, rtol=1e-3, atol=1e-4)
    assert not torch.allclose(merged, frozen, atol=1e-2)


def test_the_manuals_figures_are_those_of_the_saved_cells():
    readme, results = (
        (FOLDER.parents[3] / page).read_text(encoding="utf-8")
        for page in ("README.md", "docs/results.md")
    )
    saved = read_cells(FOLDER)
    assert set(saved) <= set(cells())
    assert one_command_table.jobs_table(saved) in readme
    for table in ("jobs_table", "sources_table", "older_table"):
        assert getattr(one_command_table, table)(saved) in results
    assert all(finding in results for finding in one_command_table.findings(saved).values())
    assert transfer.table() in results
    assert source_trials.table(source_trials.saved_scores()) in results
