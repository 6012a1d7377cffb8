"""Peak memory of a training step. Each contender runs in a fresh process."""

import gc
import multiprocessing
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.peers import peft_step
from benchmarks.speed.steps import STRONGER, engine_step, grouped_batch, random_batch
from benchmarks.speed.workloads import Workload
from benchmarks.tables import Row
from promptgraft.text.encoding import Encoded


def _in_fresh_process(function: Callable[..., float], *arguments: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peak_gb(work: Callable[[], object], device: str) -> float:
    """The peak counts the loaded weights, but not what loading them took. Linux only."""
    gc.collect()
    if device == "cpu":
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident size.
    else:
        torch.cuda.reset_peak_memory_stats()
    work()
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 1e9
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kibibytes) * 1024 / 1e9


def _one_step(
    workload: Workload, name: str, start: list[list[float]], batch: Sequence[Encoded]
) -> float:
    prompt = torch.tensor(start)
    if name in ("PEFT", STRONGER):
        step = peft_step(workload, prompt, name == STRONGER and workload.device == "cpu")
    else:
        step = engine_step(workload.backbone(name.removeprefix("promptgraft ")), prompt)
    return _peak_gb(lambda: step(batch), workload.device)


def run(workload: Workload) -> list[Row]:
    backbone = workload.backbone(workload.precisions[0])
    start = workload.untrained_prompt(backbone).tolist()
    rows = workload.rows(backbone, "squad", "train")
    batch = random_batch(rows, 0)
    batches = {"PEFT": batch, STRONGER: grouped_batch(rows, batch)}
    batches |= {f"promptgraft {precision}": batch for precision in workload.precisions}
    peaks = {
        name: _in_fresh_process(_one_step, workload, name, start, examples)
        for name, examples in batches.items()
    }
    return [
        {"contender": name, "peak_gb": peak, "share_of_peft": peak / peaks["PEFT"]}
        for name, peak in peaks.items()
    ]
