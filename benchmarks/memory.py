"""Peak memory of a step, and time and memory at ten times the data. Each in a fresh process."""

import gc
import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import promptgraft
from benchmarks.peers import peft_step
from benchmarks.steps import STRONGER, engine_step, grouped_batch, random_batch
from benchmarks.timing import Row
from benchmarks.workloads import Workload
from promptgraft.text.encoding import Encoded

_SCALING_MODEL = "google-t5/t5-small"


def _in_fresh_process(function: Callable[..., Row], *arguments: Any) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure(work: Callable[[], object], device: str) -> Row:
    """The peak counts the loaded weights, but not what loading them took. Linux only."""
    gc.collect()
    if device == "cpu":
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident size.
    else:
        torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    if device != "cpu":
        return {"seconds": seconds, "peak_gb": torch.cuda.max_memory_allocated() / 1e9}
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"seconds": seconds, "peak_gb": int(kibibytes) * 1024 / 1e9}


def _one_step(
    workload: Workload, name: str, start: list[list[float]], batch: Sequence[Encoded]
) -> Row:
    prompt = torch.tensor(start)
    if name in ("PEFT", STRONGER):
        step = peft_step(workload, prompt, name == STRONGER and workload.device == "cpu")
    else:
        step = engine_step(workload.backbone(name.removeprefix("promptgraft ")), prompt)
    return _measure(lambda: step(batch), workload.device)


def run_step(workload: Workload) -> list[Row]:
    backbone = workload.backbone(workload.precisions[0])
    start = workload.untrained_prompt(backbone).tolist()
    rows = workload.rows(backbone, "squad", "train")
    batch = random_batch(rows, 0)
    batches = {"PEFT": batch, STRONGER: grouped_batch(rows, batch)}
    batches |= {f"promptgraft {precision}": batch for precision in workload.precisions}
    peaks = {
        name: _in_fresh_process(_one_step, workload, name, start, own)["peak_gb"]
        for name, own in batches.items()
    }
    return [
        {"contender": name, "peak_gb": peak, "share_of_peft": peak / peaks["PEFT"]}
        for name, peak in peaks.items()
    ]


def _train_and_score(workload: Workload, file: Path) -> Row:
    name = workload.model if Path(workload.model).is_dir() else _SCALING_MODEL
    options: dict[str, Any] = {"model": promptgraft.load_model(name, device=workload.device)}
    promptgraft.train(file, limit=16, settings={"steps": 1}, **options)  # Warms up.

    def work() -> None:
        prompt = promptgraft.train(file, settings={"epochs": 1}, **options).prompt
        promptgraft.evaluate(file, prompt, **options)

    return _measure(work, workload.device)


def run_scaling(workload: Workload) -> list[Row]:
    """From a file of N rows of SIQA: read it, train for one epoch, and score its test rows."""
    examples = promptgraft.load_task(workload.data / "siqa").splits["train"]
    small, results = 5 * workload.scored_rows, {}
    with tempfile.TemporaryDirectory() as folder:
        for rows in (small, 10 * small):
            file = Path(folder) / f"{rows}.json"
            file.write_text(json.dumps([asdict(example) for example in examples[:rows]]))
            results[rows] = _in_fresh_process(_train_and_score, workload, file)
    return [
        {
            "rows": rows,
            **result,
            "time_ratio": result["seconds"] / results[small]["seconds"],
            "memory_ratio": result["peak_gb"] / results[small]["peak_gb"],
        }
        for rows, result in results.items()
    ]


def _load(file: Path) -> Row:
    load_task = promptgraft.load_task  # Imports it now.
    before = _measure(lambda: None, "cpu")["peak_gb"]
    found = _measure(lambda: load_task(file), "cpu")
    return {"seconds": found["seconds"], "added_gb": found["peak_gb"] - before}


def run_loading(workload: Workload) -> list[Row]:
    """Read and split a CSV file of made-up rows."""
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            file = Path(folder) / f"{rows}.csv"
            lines = (
                f"Who has door {n}?,Person {n} has door {n} now.,Person {n}\n" for n in range(rows)
            )
            file.write_text("question,context,answer\n" + "".join(lines))
            table.append(
                {
                    "rows": rows,
                    "file_mb": file.stat().st_size / 1e6,
                    **_in_fresh_process(_load, file),
                }
            )
    return table
