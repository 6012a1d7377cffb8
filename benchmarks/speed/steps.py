"""One training step, against PEFT."""

import math
import random
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import torch

from benchmarks.speed.peers import LEARNING_RATE, Step, peft_step
from benchmarks.speed.timing import interleave, speed_ups
from benchmarks.speed.workloads import TASKS, Workload
from benchmarks.tables import Row
from promptgraft.backbones.protocol import Backbone
from promptgraft.text.encoding import Encoded
from promptgraft.training.gradient import Lesson, accumulate_gradients

STRONGER = "PEFT, same kernels, grouped"
_BATCH = 16


def engine_step(backbone: Backbone, start: torch.Tensor) -> Step:
    prompt = start.to(backbone.device, copy=True).requires_grad_()
    optimizer = torch.optim.AdamW([prompt], lr=LEARNING_RATE)

    def step(batch: Sequence[Encoded]) -> float:
        optimizer.zero_grad()
        loss = accumulate_gradients(backbone, [Lesson(prompt, batch)], None)[0]
        optimizer.step()
        return float(loss)

    return step


def random_batch(rows: Sequence[Encoded], number: int) -> list[Encoded]:
    return random.Random(number).sample(rows, _BATCH)


def grouped_batch(rows: Sequence[Encoded], like: Sequence[Encoded]) -> list[Encoded]:
    """Length grouping at its best: as many input tokens as `like`, and next to no padding."""
    length = fmean(len(row.input) for row in like)
    return sorted(rows, key=lambda row: abs(len(row.input) - length))[: len(like)]


def run(workload: Workload) -> list[Row]:
    backbones = {precision: workload.backbone(precision) for precision in workload.precisions}
    first = backbones[workload.precisions[0]]
    start = workload.untrained_prompt(first)
    steps = {
        "PEFT": peft_step(workload, start),
        STRONGER: peft_step(workload, start, engine_kernels=workload.device == "cpu"),
    }
    steps |= {f"promptgraft {name}": engine_step(model, start) for name, model in backbones.items()}

    # A small batch warms each up, and shows that they compute the same thing.
    warm_up = workload.rows(first, "wq", "train")[:2]
    losses = {name: step(warm_up) for name, step in steps.items()}
    tolerance = 1e-4 if first.precision == "fp32" else 0.05
    for name in (STRONGER, f"promptgraft {first.precision}"):
        if not math.isclose(losses[name], losses["PEFT"], rel_tol=tolerance):
            raise RuntimeError(f"The contenders' losses differ: {losses}")
    return [
        row
        for task in TASKS
        for row in _time_task(task, steps, workload.rows(first, task, "train"), workload.rounds)
    ]


def _time_task(
    task: str, steps: dict[str, Step], rows: Sequence[Encoded], rounds: int
) -> list[Row]:
    batches = [random_batch(rows, number) for number in range(rounds)]
    grouped = [grouped_batch(rows, batch) for batch in batches]

    def take_turn(name: str, number: int) -> None:
        steps[name]((grouped if name == STRONGER else batches)[number])

    return speed_ups(task, interleave({name: partial(take_turn, name) for name in steps}, rounds))
