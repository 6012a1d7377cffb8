"""Which layout a task gets when its user names none."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.data.splits import sample
from promptgraft.errors import InputError
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.intervals import clearly_above_0
from promptgraft.inference.predictor import bare
from promptgraft.progress import logger
from promptgraft.settings import Recipe
from promptgraft.text.layouts import likely_layouts
from promptgraft.text.task_data import encode_task
from promptgraft.text.tokens import Tokenizer

_TRIAL_ROWS = 48


class LayoutChoice(NamedTuple):
    template: str | None  # None is the tokenizer's fixed layout.
    reason: str


def default_layout(
    tokenizer: Tokenizer,
    tasks: Sequence[Task],
    recipe: Recipe,
    model: Callable[[], Backbone] | None,
) -> LayoutChoice:
    """`model` is called only where facts leave the choice open. Without it they alone decide."""
    if not recipe.limits.choose_layout:
        return LayoutChoice(None, "the recipe's")
    names = likely_layouts(tokenizer, tasks)
    if len(names) == 1:
        return LayoutChoice(names[0], "the model's own")
    trainable = [task for task in tasks if task.splits.get("train")]
    if not (trainable and model):
        return LayoutChoice(names[0], "the likeliest, since no training rows can settle it")
    scores = _trial(names, trainable, recipe, model())
    usual = scores.get(names[0], np.zeros(0))
    ahead = [name for name, f1 in scores.items() if len(usual) and clearly_above_0(f1 - usual)]
    best = max(ahead, key=lambda name: scores[name].mean(), default=names[0])
    listed = ", ".join(f"{name} {100 * f1.mean():.0f}" for name, f1 in scores.items())
    reason = f"from the bare model's F1 on {len(usual)} training rows: {listed}"
    logger.info("The layout is %s, %s.", best, reason)
    return LayoutChoice(best, reason)


def _trial(
    names: Sequence[str], tasks: Sequence[Task], recipe: Recipe, backbone: Backbone
) -> dict[str, np.ndarray]:
    """Each row's F1 in each layout that the model can take."""
    scores, count = {}, math.ceil(_TRIAL_ROWS / len(tasks))
    for name in names:
        found = []
        with suppress(InputError):  # If it is the chosen layout's, the work itself raises it again.
            for task in tasks:
                tried = {"train": sample(task.splits["train"], count, task.data_seed)}
                data = encode_task(
                    replace(task, splits=tried, template=name), backbone.tokenizer, recipe
                )
                held_out = HeldOut.whole(data, recipe.decoding, data.rows["train"])
                found += held_out.plain_answers([bare], backbone)
            scores[name] = np.array([one.f1 for one in found])
    return scores
