"""Load models and prompts, and work out what a prompt asks of the run that uses it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from promptgraft.api.boundary import public
from promptgraft.api.tasks import PathLike
from promptgraft.backbones.loading import DEFAULT_MODEL, load_backbone
from promptgraft.backbones.names import recorded_revision
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import ALARM
from promptgraft.data.example import Example
from promptgraft.errors import InputError
from promptgraft.evaluation.layout_choice import fitting_template, own_setting, own_template
from promptgraft.prompts.files import find_prompt
from promptgraft.prompts.prompt import Prompt, check_shape
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.prompts.sharing import is_alias
from promptgraft.settings import RECIPES, DecodeSettings, InputSettings, Recipe, named_recipe
from promptgraft.text.layouts import LAYOUTS

Model = PathLike | Backbone

_ANSWER_TOKENS = 64
_WITH_LAYOUT = {"prompt_place", "rank_by", "long_contexts"}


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


def as_prompt(prompt: Prompt | PathLike) -> Prompt:
    if not isinstance(prompt, Prompt | str | os.PathLike):
        raise InputError(
            f"A {type(prompt).__name__} is not a prompt. Give a path, or a Prompt such as a "
            "training's .prompt."
        )
    if not isinstance(prompt, Prompt):
        return load_prompt(prompt)
    # One that the caller built may hold an array, another type of number, or a parameter.
    tensor = torch.as_tensor(prompt.tensor).detach().to("cpu", torch.float32, copy=True)
    check_shape(prompt := replace(prompt, tensor=tensor))
    return prompt


def several(prompts: Prompt | PathLike | Iterable[Prompt | PathLike]) -> list[Prompt | PathLike]:
    return (
        [*prompts] if isinstance(prompts, Iterable) and not isinstance(prompts, str) else [prompts]
    )


def as_backbone(
    model: Model | None,
    prompts: Sequence[Prompt],
    device: str,
    precision: str,
    engine: str,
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
        return load_backbone(name, device, precision, engine, recorded_revision(name, records))
    return loaded_model(model)


def loaded_model(model: Backbone) -> Backbone:
    if not hasattr(model, "identity"):
        raise InputError(
            f"A {type(model).__name__} cannot be the model. Give a hub id, a folder, or what "
            "load_model returns."
        )
    return model


def answering_recipe(
    prompt: Prompt | None, name: str | None, settings: Mapping[str, Any] | None
) -> Recipe:
    """With no recipe named, answer as the prompt did when it was validated."""
    recipe = named_recipe("default" if name is None else name)
    if name is None and prompt is not None and (record := prompt.provenance) is not None:
        stored = RECIPES.get(record.recipe, recipe).flat() | record.settings
        own = (DecodeSettings.model_fields | InputSettings.model_fields).keys() - _WITH_LAYOUT
        if stored["scoring"] == "unicode":  # Once the default. It calls some wrong answers right.
            own.remove("scoring")
        recipe = recipe.override({key: stored[key] for key in own})
    return recipe.override(settings)


def laid_out_for(
    prompt: Prompt,
    examples: Sequence[Example],
    template: str | None,
    recipe: Recipe,
    settings: Mapping[str, Any] | None,
) -> tuple[str | None, Recipe]:
    """Under any recipe a prompt keeps its own input, apart from what the caller names."""
    template = template or fitting_template(prompt, examples)
    kept = {name: own_setting(prompt, name) for name in _WITH_LAYOUT}
    if template in LAYOUTS and template != own_template(prompt):
        kept["rank_by"] = recipe.decoding.rank_by
    return template, recipe.override(kept | dict(settings or {}))


def answer_tokens(prompt: Prompt | None, recipe: Recipe) -> int:
    """The longest answer, where there are no labels to fit it to."""
    trained_on = prompt.provenance.task if prompt and prompt.provenance else None
    fitted = trained_on.answer_tokens if trained_on else _ANSWER_TOKENS
    return recipe.limits.max_answer_tokens or fitted


def training_warnings(prompt: Prompt, examples: Sequence[Example]) -> list[str]:
    record = prompt.provenance
    if record is None:
        return []
    warnings = [
        f"{ALARM}In the data it was trained on: {warning.removeprefix(ALARM)}"
        for warning in record.warnings
        if warning.startswith(ALARM)
    ]
    warnings += record.caveats
    has_contexts = any(example.context for example in examples)
    trained_with = {own.has_contexts for own in record.task_records}
    if trained_with == {True} and not has_contexts:
        warnings.append(
            "Trained with contexts, and these questions have none. See --column, or for one "
            "question --context."
        )
    if trained_with == {False} and has_contexts:
        warnings.append(
            "Trained without contexts, and these questions have them. See --no-context."
        )
    return warnings
