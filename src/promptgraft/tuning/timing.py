"""A short timing of one task's work on this machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.tuning.answering import mean_loss
from promptgraft.tuning.prepared import PreparedTask
from promptgraft.tuning.scoring import predict
from promptgraft.tuning.starts import fresh_start
from promptgraft.tuning.trainer import Trainer

_CPU_TOKENS = 1200  # Timed at once. From about here a CPU's time is in proportion to them.
_BEAM_OVERRUN = 2  # An untrained prompt rambles, so its answers are cut near a trained one's.


@dataclass(frozen=True)
class Pace:
    """Seconds for one row."""

    training: float
    loss: float
    answering: float


def time_task(backbone: Backbone, prepared: PreparedTask, prompt_length: int) -> Pace:
    recipe = prepared.recipe.model_copy(update={"prompt_length": prompt_length})
    pool = prepared.rows["train"]
    length = fmean(row.input_tokens(prompt_length) for row in pool)
    count = min(recipe.batch_size, len(pool))
    if backbone.device.type == "cpu":
        count = min(count, max(2, round(_CPU_TOKENS / length)))
    # Rows of the mean length: a handful drawn at random could be far from it.
    rows = sorted(pool, key=lambda row: abs(row.input_tokens(prompt_length) - length))[:count]
    answer_tokens = round(fmean(row.target_tokens for row in pool)) + _BEAM_OVERRUN
    sample = replace(
        prepared,
        rows={"sample": rows},
        encoder=replace(prepared.encoder, max_answer_tokens=answer_tokens)
        if prepared.mode == "generate"
        else prepared.encoder,
    )
    start = fresh_start(backbone, recipe, seed=0)
    trainer = Trainer(backbone, rows, recipe, 0, start)

    def per_row(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) / count

    return Pace(
        # Reading the prompt back makes a GPU finish the step.
        training=per_row(lambda: torch.stack([trainer.step(), trainer.prompt.sum()]).tolist()),
        loss=per_row(lambda: mean_loss(backbone, start, rows)),
        answering=per_row(lambda: predict(backbone, start, sample, "sample")),
    )
