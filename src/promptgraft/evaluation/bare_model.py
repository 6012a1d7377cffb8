"""The bare model as a baseline."""

from collections.abc import Sequence
from dataclasses import replace

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.held_out import FairThreshold
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.evaluation.scored_answers import score_of
from promptgraft.prompts.provenance import Score
from promptgraft.settings import Recipe
from promptgraft.text.task_data import TaskData, encode_task
from promptgraft.training.adapters import no_prompt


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
    return {f"{NO_PROMPT}, {name} layout": score_of(found)}
