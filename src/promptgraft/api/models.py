"""Load models and prompts."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from promptgraft.api.boundary import public
from promptgraft.api.tasks import PathLike
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.backbones.loading import DEFAULT_MODEL, load_backbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.prompts.builtin import BuiltInSource, built_in_sources
from promptgraft.prompts.files import find_prompt, prompt_destination, write_prompt
from promptgraft.prompts.prompt import Prompt, check_backbone, check_shape
from promptgraft.text.template import check_template
from promptgraft.training.own_tensor import untrained_record


@public()
def load_model(
    name: PathLike = DEFAULT_MODEL,
    *,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
) -> Backbone:
    """Load a frozen model once, to pass as `model` to several calls. `name` is a folder, a hub id,
    or NAME@REVISION."""
    return load_backbone(os.fspath(name), device, precision, engine)


@public()
def load_prompt(path: PathLike) -> Prompt:
    """Read a promptgraft `.safetensors` file, a PEFT adapter (a folder or a hub id), a `.npy`
    array, a `.pkl` checkpoint of Jung et al., or a built-in source as `"builtin:NAME"`."""
    return find_prompt(path)


@public(file="out")
def make_prompt(
    tensor: Any,
    out: PathLike | None = None,
    *,
    model: Model,
    template: str | None = None,
    overwrite: bool = False,
) -> Prompt:
    """Turn your own [length, width] tensor or array into a prompt for `model`, and write it to
    `out` if that is given. `template` is the layout that it was made for, if it has one."""
    path = None if out is None else prompt_destination(Path(out), overwrite)
    prompt = as_prompt(Prompt(str(path or "your tensor"), tensor))
    if template is not None:
        check_template(template)
    backbone = as_backbone(model, [], Hardware())
    check_backbone(prompt, backbone.identity)
    record = untrained_record(Path(prompt.name).stem, len(prompt.tensor), backbone, template)
    prompt = replace(prompt, provenance=record)
    if path:
        write_prompt(prompt, path)
    return prompt


def as_prompt(prompt: Prompt | PathLike) -> Prompt:
    if not isinstance(prompt, Prompt | str | os.PathLike):
        raise InputError(
            f"A {type(prompt).__name__} is not a prompt. Give a path, or a Prompt such as a "
            "training's .prompt."
        )
    if not isinstance(prompt, Prompt):
        return load_prompt(prompt)
    # One that the caller built may hold an array, another type of number, or a parameter.
    try:  # torch takes no array that runs backwards.
        given = prompt.tensor if torch.is_tensor(prompt.tensor) else np.array(prompt.tensor)
        tensor = torch.as_tensor(given).detach().to("cpu", torch.float32, copy=True)
    except (TypeError, ValueError, RuntimeError):
        kind = type(prompt.tensor).__name__
        raise InputError(f"{prompt.name} is a {kind}. Give a matrix of numbers.") from None
    check_shape(prompt := replace(prompt, tensor=tensor))
    return prompt


def several(prompts: Prompt | PathLike | Iterable[Prompt | PathLike]) -> list[Prompt | PathLike]:
    return (
        [*prompts] if isinstance(prompts, Iterable) and not isinstance(prompts, str) else [prompts]
    )


def list_sources() -> list[BuiltInSource]:
    """The built-in source prompts. Each name can be given wherever a prompt is wanted."""
    return [*built_in_sources().values()]
