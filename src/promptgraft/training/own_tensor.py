"""The record of a prompt that was made without `fit`."""

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.provenance import Provenance, TaskRecord
from promptgraft.settings import RECIPES
from promptgraft.text.layouts import LAYOUTS, usual_layout

_ANSWER_TOKENS = 64


def untrained_record(
    name: str, length: int, backbone: Backbone, template: str | None
) -> Provenance:
    """With no template, it takes the model's own layout and is at home in any other."""
    recipe = RECIPES["default"].override({"prompt_length": length})
    task = TaskRecord(
        name=name,
        answer_format="freeform",
        evidence=None,
        labels=(),
        template=template or usual_layout(backbone.tokenizer, [], recipe),
        has_contexts=True,
        has_choices=False,
        has_candidates=False,
        data_seed=0,
        train_rows=0,
        valid_rows=0,
        answer_tokens=_ANSWER_TOKENS,
    )
    return Provenance(
        backbone=backbone.identity,
        task=task,
        recipe=recipe.name,
        settings=recipe.flat(),
        seed=0,
        engine=backbone.engine,
        precision=backbone.precision,
        lineage=(),
        history=(),
        scoring=recipe.decoding.scoring,
        kept_step=0,
        warnings=(),
        seconds=0,
        other_layouts=() if template else tuple(LAYOUTS),
    )
