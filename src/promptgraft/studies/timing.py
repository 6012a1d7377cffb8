"""A short timing of one task's work on this machine."""

import time
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.answer_loss import mean_loss
from promptgraft.inference.predict import answer
from promptgraft.settings import Recipe
from promptgraft.text.task_data import TaskData
from promptgraft.training.adapters import PlainStart
from promptgraft.training.lora import Lora
from promptgraft.training.optimizer import PromptOptimizer
from promptgraft.training.spec import RunSpec

_CPU_TOKENS = 1200  # Timed at once. From about here a CPU's time is in proportion to them.
_BEAM_OVERRUN = 2  # An untrained prompt rambles, so its answers are cut near a trained one's.


class Pace(NamedTuple):
    """Seconds for one row."""

    training: float
    loss: float
    answering: float


def time_task(
    backbone: Backbone, data: TaskData, recipe: Recipe, prompt_length: int, lora: Lora | None = None
) -> Pace:
    training = recipe.training.model_copy(update={"prompt_length": prompt_length})
    pool = data.rows["train"]
    length = fmean(row.input_tokens(prompt_length) for row in pool)
    count = min(training.batch_size, len(pool))
    if backbone.device.type == "cpu":
        count = min(count, max(2, round(_CPU_TOKENS / length)))
    # Rows of the mean length: a handful drawn at random could be far from it.
    rows = sorted(pool, key=lambda row: abs(row.input_tokens(prompt_length) - length))[:count]
    spec = RunSpec(PlainStart(), data.with_rows(train=rows), training, recipe.decoding, 0)
    spec = lora.in_place_of_prompt(spec) if lora else spec
    optimizer = PromptOptimizer(spec, backbone, recipe.execution, lora.model_with if lora else None)
    backbone = optimizer.model_with(optimizer.tensors)
    answerer = replace(
        data.answerer(optimizer.snapshot().prompt, recipe.decoding),
        answer_tokens=round(fmean(row.target_tokens for row in pool)) + _BEAM_OVERRUN,
    )

    compare = spec.compares_options(data)

    def per_row(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) / count

    return Pace(
        # Reading the prompt back makes a GPU finish the step.
        training=per_row(lambda: (optimizer.step(), optimizer.snapshot())),
        loss=per_row(lambda: mean_loss(backbone, answerer.prompt, rows, compare)),
        answering=per_row(lambda: answer(answerer, [row.example for row in rows], backbone)),
    )
