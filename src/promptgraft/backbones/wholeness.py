"""Refuse a checkpoint that lacks weights, which `transformers` would make up without an error."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

from promptgraft.errors import InputError
from promptgraft.progress import announce

# `transformers` takes these for tied whatever their files say, and so never misses their head.
_ALWAYS_TIED = ("t5", "mt5", "umt5")
_HEAD = "lm_head.weight"
_EMBEDDINGS = {"shared.weight", "encoder.embed_tokens.weight"}  # Either will do.


def check_whole(name: str, missing: Collection[str]) -> None:
    if missing:
        raise InputError(
            f"{name} lacks weights such as {min(missing)}. "
            "Give a whole model, with its output layer."
        )


def check_own_head(
    name: str, model: Any, stored: Mapping[str, Any], missing_under: Callable[[Any], set[str]]
) -> None:
    """`stored` is the config file. `missing_under` loads again, with another configuration."""
    config = model.config
    if config.model_type not in _ALWAYS_TIED or model.lm_head.weight is not model.shared.weight:
        return
    said_untied = stored.get("tie_word_embeddings") is False
    if not said_untied and getattr(config, "scale_decoder_outputs", False):
        return  # The original T5.
    untied = copy.deepcopy(config)
    untied.tie_word_embeddings = False
    missing = missing_under(untied)
    if _HEAD not in missing and not missing >= _EMBEDDINGS:
        return  # Both are there, and are equal.
    lost = _HEAD if _HEAD in missing else "shared.weight"
    # Saved by `transformers` 5, every config says tied. Only the saving class is left to tell.
    if said_untied or type(model).__name__ not in (config.architectures or [type(model).__name__]):
        raise InputError(
            f"{name} lacks {lost}: its output layer and its embeddings are not tied, so it needs "
            f"both. Give a whole model, saved as a {type(model).__name__}."
        )
    announce(
        [
            f"{name} has no {lost}, so one matrix serves as its embeddings and its output layer. "
            "That is right only if it was trained so, which T5 1.1, Flan-T5 and mT5 were not."
        ]
    )
