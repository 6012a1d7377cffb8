"""The speed benchmarks, on tiny made-up models. No time is judged."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from benchmarks import kernels
from benchmarks.speed import decoder_scoring, groups, steps, timing
from benchmarks.speed.made_up import with_random_weights
from benchmarks.speed.tables import by_contender
from benchmarks.speed.timing import speed_ups
from benchmarks.speed.workloads import Workload

T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "vocab_size": 900}
LLAMA = {"hidden_size": 36, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 2000}


def tiny(folder, decoder_only):
    workload = Workload("", folder, None, "cpu", 1, 4, decoder_only, prompt_length=8)
    return with_random_weights(workload, folder, LLAMA if decoder_only else T5)


@pytest.mark.parametrize("decoder_only", [False, True])
def test_both_pefts_have_the_engines_loss_and_gradient(tmp_path, decoder_only):
    workload = tiny(tmp_path, decoder_only)
    backbone = workload.backbone("fp32")
    start = workload.untrained_prompt(backbone)
    batch = workload.encode(backbone, "wq", workload.task("wq").splits["test"][:5]).rows["test"]
    contenders = [steps.peft_step(workload, start, same) for same in (False, True)]
    engine_step = steps.engine_step(backbone, start)
    expected = [engine_step(batch) for _ in range(3)]  # The later losses follow from the gradients.
    assert expected[2] < expected[0]
    for step in contenders:
        assert [step(batch) for _ in range(3)] == pytest.approx(expected, abs=1e-5)


def test_the_decoders_contenders_give_the_same_answers(tmp_path):
    workload = tiny(tmp_path, decoder_only=True)
    rows = decoder_scoring.run(workload)
    assert [row["same_answers"] for row in rows] == [2] * 3 + [4] * 3


def test_the_rival_gives_the_engines_kernels_no_slice(tmp_path, monkeypatch):
    """oneDNN would give the right answers, so slowly that the engine's lead would be overstated."""
    contiguous = set()

    def watched(weight):
        return lambda x: contiguous.add(x.is_contiguous()) or x @ weight.T

    monkeypatch.setattr(kernels, "Builder", lambda *_: SimpleNamespace(linear=watched))
    decoder_scoring.run(tiny(tmp_path, decoder_only=True))
    assert contiguous == {True}


def test_the_pages_table_has_each_rounds_ratio_against_both_rivals():
    seconds = {"PEFT": [8, 12, 30], "PEFT, same kernels": [4, 4, 5], "promptgraft": [1, 2, 10]}
    memory = {"contender": "promptgraft", "peak_gb": 2.0, "share_of_peft": 0.25}
    assert by_contender("", [*speed_ups("wq", seconds), memory]).splitlines()[2:] == [
        "| PEFT | 12 s |  |",
        "| PEFT, same kernels | 3.0x (2.0 to 6.0) |  |",
        "| promptgraft | 6.0x (3.0 to 8.0), **2.0x** | 2.0 GB, 0.25x |",
    ]


def test_a_group_saves_operator_calls_and_no_step_reads_the_device(tmp_path):
    rows = groups.calls(tiny(tmp_path, decoder_only=False))
    assert [row["host reads a row"] for row in rows] == [0] * 4
    for apart, together in (rows[:2], rows[2:]):
        assert together["operator calls a row"] < apart["operator calls a row"] / 3
    counts = Counter()
    groups._counted(counts, lambda: torch.ones(2, device="meta").sum().item())
    assert counts == {"operator calls": 2, "host reads": 1}


def test_on_a_gpu_a_slow_first_call_is_not_timed(monkeypatch):
    clock, costs = [0.0], iter([9.0, 0.25, 0.25, 0.3, 0.25])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    found = timing.interleave({"a": lambda _: clock.append(clock.pop() + next(costs))}, 1)
    assert found == {"a": [pytest.approx(0.25)]}
