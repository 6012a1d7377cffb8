"""One training step, against PEFT."""

import math
import random
from collections.abc import Sequence
from statistics import fmean

import torch

from benchmarks.peers import Step, peft_step
from benchmarks.timing import Row, interleave, speed_up
from benchmarks.workloads import RECIPE, TASKS, Workload
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.encoding import Encoded
from promptgraft.tuning.gradient import accumulate_gradient


def engine_step(backbone: Backbone, start: torch.Tensor) -> Step:
    prompt = start.to(backbone.device, copy=True).requires_grad_()
    optimizer = torch.optim.AdamW([prompt], lr=RECIPE.training.learning_rate)

    def step(batch: Sequence[Encoded]) -> float:
        optimizer.zero_grad()
        loss = accumulate_gradient(backbone, prompt, batch, None, dropout=None)
        optimizer.step()
        return float(loss)

    return step


def random_batch(rows: Sequence[Encoded], number: int) -> list[Encoded]:
    return random.Random(number).sample(rows, RECIPE.training.batch_size)


def _grouped_batch(rows: Sequence[Encoded], like: Sequence[Encoded]) -> list[Encoded]:
    """Length grouping at its best: as many input tokens as `like`, and next to no padding."""
    length = fmean(len(row.input) for row in like)
    return sorted(rows, key=lambda row: abs(len(row.input) - length))[: len(like)]


def run(workload: Workload) -> list[Row]:
    backbones = {precision: workload.backbone(precision) for precision in workload.precisions}
    first = backbones[workload.precisions[0]]
    start = workload.untrained_prompt(first)
    steps = {"PEFT": peft_step(workload, start)}
    steps |= {f"promptgraft {name}": engine_step(model, start) for name, model in backbones.items()}

    # A small batch warms each up, and shows that they compute the same thing.
    warm_up = workload.rows(first, "wq", "train")[:2]
    peer_loss, own_loss, *_ = (step(warm_up) for step in steps.values())
    if not math.isclose(own_loss, peer_loss, rel_tol=1e-4 if first.precision == "fp32" else 0.05):
        raise RuntimeError(f"The engine's loss is {own_loss} and PEFT's is {peer_loss}.")
    return [
        row
        for task in TASKS
        for row in _time_task(task, steps, workload.rows(first, task, "train"), workload.rounds)
    ]


def _time_task(
    task: str, steps: dict[str, Step], rows: Sequence[Encoded], rounds: int
) -> list[Row]:
    batches = [random_batch(rows, number) for number in range(rounds)]
    grouped = [_grouped_batch(rows, batch) for batch in batches]
    contenders = {
        name: lambda number, step=step: step(batches[number]) for name, step in steps.items()
    }
    contenders["PEFT, length-grouped"] = lambda number: steps["PEFT"](grouped[number])
    seconds = interleave(contenders, rounds)
    return [
        {"task": task, "contender": name, **speed_up(seconds["PEFT"], seconds[name])}
        for name in seconds
    ]
