"""Interleaved timing. A shared machine's speed drifts, so only ratios within a round are used."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

import torch

from benchmarks.tables import Row

_GPU_SECONDS = 1.0


def interleave(
    contenders: Mapping[str, Callable[[int], object]], rounds: int
) -> dict[str, list[float]]:
    """Each contender's seconds in each round. The order reverses from one round to the next."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            seconds[name].append(_seconds(partial(contenders[name], number)))
            print(f"round {number + 1}, {name}: {seconds[name][-1]:.2f} s", file=sys.stderr)
    return seconds


def _seconds(turn: Callable[[], object]) -> float:
    """On a GPU, the first call with a new shape picks kernels and allocates, which can take longer
    than the work. So there that call is left out, and the median is taken of a second's calls."""

    def once() -> float:
        began = time.perf_counter()
        turn()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - began

    first, later = once(), []
    while torch.cuda.is_initialized() and (len(later) < 3 or sum(later) < _GPU_SECONDS):
        later.append(once())
    return median(later or [first])


def speed_ups(task: str, seconds: Mapping[str, Sequence[float]]) -> list[Row]:
    """Against the first contender, and against any that has the engine's kernels."""

    def ratios(theirs: str, ours: str) -> list[float]:
        return [a / b for a, b in zip(seconds[theirs], seconds[ours], strict=True)]

    first = next(iter(seconds))
    stronger = next((name for name in seconds if "same kernels" in name), None)
    return [
        {
            "task": task,
            "contender": name,
            "seconds": median(seconds[name]),
            "speed_up": median(ratios(first, name)),
            "lowest": min(ratios(first, name)),
            "highest": max(ratios(first, name)),
            **({"over_same_kernels": median(ratios(stronger, name))} if stronger else {}),
        }
        for name in seconds
    ]
