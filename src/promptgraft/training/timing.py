"""How long a run's work takes on this machine, from doing a little of each kind."""

import time
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.answer_loss import row_losses
from promptgraft.evaluation.held_out import task_predictor
from promptgraft.inference.predict import predict
from promptgraft.progress import show_progress
from promptgraft.settings import Execution
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.spec import RunSpec

_CPU_TOKENS = 1200  # From about here, a CPU's time is in proportion to them.
_OVERRUN = 2  # Tokens past the mean answer's end. An untrained prompt may never stop by itself.


class RowSeconds(NamedTuple):
    training: float
    loss: float
    answering: float


def time_rows(
    spec: RunSpec, backbone: Backbone, execution: Execution, cpu_tokens: int = _CPU_TOKENS
) -> RowSeconds:
    data, prompt = spec.data, len(spec.untrained(backbone).prompt)
    every, compare = data.rows["train"], spec.compares_options(data)
    length = fmean(row.input_tokens(prompt) for row in every)
    count = min(spec.training.batch_size, len(every))
    if backbone.device.type == "cpu":
        count = min(count, max(2, round(cpu_tokens / length)))
    # Rows of the mean length: a handful drawn at random could be far from it.
    rows = sorted(every, key=lambda row: abs(row.input_tokens(prompt) - length))[:count]
    optimizer = Optimizer(replace(spec, data=data.with_rows(train=rows)), backbone, execution)
    longest = round(fmean(row.target_tokens for row in every)) + _OVERRUN
    predictor = replace(
        task_predictor(spec.untrained, data, spec.decoding, rows), answer_tokens=longest
    )

    def per_row(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) / count

    with show_progress(False):
        row_losses(spec.untrained(backbone), rows[:1], compare)  # It warms the weights up.
        return RowSeconds(
            # Reading the prompt back makes a GPU finish the step.
            per_row(lambda: (optimizer.step(), optimizer.snapshot())),
            per_row(lambda: row_losses(spec.untrained(backbone), rows, compare)),
            per_row(lambda: predict([(predictor, row.example.asked) for row in rows], backbone)),
        )
