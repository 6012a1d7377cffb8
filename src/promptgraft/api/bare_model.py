"""The bare model as a baseline."""

from collections.abc import Sequence
from dataclasses import replace

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.baselines import NO_PROMPT
from promptgraft.data.example import Example
from promptgraft.data.metrics import Score
from promptgraft.tuning.held_out import FairThreshold
from promptgraft.tuning.layout_choice import default_layout
from promptgraft.tuning.predictions import score_predictions
from promptgraft.tuning.settings import Recipe
from promptgraft.tuning.starts import no_prompt
from promptgraft.tuning.task_data import TaskData, encode_task


def in_its_own_layout(
    data: TaskData,
    examples: Sequence[Example],
    threshold: FairThreshold,
    backbone: Backbone,
    recipe: Recipe,
) -> dict[str, Score]:
    """In a layout that a prompt brings along, the bare model may be too easy to beat."""
    name = default_layout(backbone.tokenizer, [data.task], recipe, None).template
    if name in (None, data.encoder.template) or len(backbone.tokenizer.likely.layouts) > 1:
        return {}
    own = encode_task(replace(data.task, splits={}, template=name), backbone.tokenizer, recipe)
    if own.encoder.encode(examples) == data.encoder.encode(examples):
        return {}
    answerer = own.answerer(no_prompt(backbone), recipe.decoding)
    found, _ = threshold.answers(answerer, examples, backbone)
    return {f"{NO_PROMPT}, {name} layout": score_predictions(found)}
