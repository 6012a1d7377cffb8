"""The model that a caller names, or else the one that their prompts were trained for."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from promptgraft.backbones.loading import DEFAULT_MODEL, load_backbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.prompts.sharing import is_alias

Model = str | os.PathLike[str] | Backbone


class Hardware(NamedTuple):
    device: str = "auto"
    precision: str = "fp32"
    engine: str = "auto"


def as_backbone(
    model: Model | None,
    prompts: Sequence[Prompt],
    hardware: Hardware,
    earlier: ModelIdentity | None = None,
) -> Backbone:
    """With no model named, the prompts' own, or else the default. With no revision named, that of
    the `earlier` run or of the prompts."""
    if model is None:
        model = next(filter(None, (prompt.backbone_name for prompt in prompts)), DEFAULT_MODEL)
        if is_alias(model):
            raise InputError(
                "The prompt was trained on a model in a local folder, and its file holds no path. "
                "Name that folder with --model."
            )
    if isinstance(model, str | os.PathLike):
        name, records = os.fspath(model), [(p.backbone_name, p.backbone_revision) for p in prompts]
        if earlier:
            records.insert(0, (earlier.name, earlier.revision))
        return load_backbone(name, *hardware, recorded_revision(name, records))
    return loaded_model(model)


def loaded_model(model: Backbone) -> Backbone:
    if not hasattr(model, "identity"):
        raise InputError(
            f"A {type(model).__name__} cannot be the model. Give a hub id, a folder, or what "
            "load_model returns."
        )
    return model


def recorded_revision(model: str, records: Iterable[tuple[str | None, str | None]]) -> str | None:
    """The first that any (name, revision) gives for this model."""
    found = (revision for name, revision in records if name and _same_hub_id(name, model))
    return next(filter(None, found), None)


def _same_hub_id(one: str, other: str) -> bool:
    """Old hub ids lack their owner, as in `t5-base`."""
    return one in (other, other.partition("/")[2]) or other == one.partition("/")[2]
