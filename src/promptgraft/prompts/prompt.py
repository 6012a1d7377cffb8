"""A soft prompt and the record of where it came from."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from promptgraft.errors import InputError
from promptgraft.prompts.provenance import ModelIdentity, Provenance
from promptgraft.prompts.sharing import hub_id
from promptgraft.settings import MAX_PROMPT_LENGTH


@dataclass(frozen=True, eq=False)
class AdamState:
    step: int
    exp_avg: torch.Tensor
    exp_avg_sq: torch.Tensor


@dataclass(frozen=True, eq=False)
class Prompt:
    """A soft prompt. Other tools' formats leave most of the record empty."""

    name: str  # The file it was read from, or the task it was just trained on.
    tensor: torch.Tensor = field(repr=False)  # [length, width], float32, on the CPU
    provenance: Provenance | None = field(default=None, repr=False)
    start: torch.Tensor | None = field(default=None, repr=False)  # The tensor before training.
    optimizer: AdamState | None = field(default=None, repr=False)
    # Marks of the rows that it, or any prompt it descends from, trained or validated on.
    seen_rows: frozenset[int] = field(default=frozenset(), repr=False)
    # All that an adapter says of its backbone.
    model_name: str | None = field(default=None, repr=False)
    model_revision: str | None = field(default=None, repr=False)

    @property
    def holds_rows(self) -> bool:
        return bool(self.provenance and self.provenance.holds_rows)

    @property
    def backbone_name(self) -> str | None:
        return self.provenance.backbone.name if self.provenance else self.model_name

    @property
    def backbone_revision(self) -> str | None:
        return self.provenance.backbone.revision if self.provenance else self.model_revision


def tensor_digest(*tensors: torch.Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()


def check_shape(prompt: Prompt) -> None:
    """A prompt of no tokens stands for the bare model, so it must record one."""
    name, tensor, shape = prompt.name, prompt.tensor, prompt.tensor.shape
    sizes = shape[1:] if prompt.provenance else shape
    if len(shape) != 2 or 0 in sizes or not tensor.isfinite().all():
        raise InputError(
            f"{name}: a prompt is a matrix of finite numbers, and this tensor of shape "
            f"{list(shape)} is not. Give another."
        )
    if shape[0] > MAX_PROMPT_LENGTH:
        raise InputError(
            f"{name} has {shape[0]:,} rows, and a prompt has at most {MAX_PROMPT_LENGTH:,}. "
            "Give a matrix of tokens by width."
        )


def check_same_backbone(prompts: Sequence[Prompt]) -> None:
    """As far as the prompts themselves can tell, with no model loaded."""
    first = next((prompt for prompt in prompts if prompt.provenance), prompts[0])
    for prompt in prompts:
        one, other = first.provenance, prompt.provenance
        if first.tensor.shape[1] != prompt.tensor.shape[1] or (
            one and other and one.backbone.weights != other.backbone.weights
        ):
            raise InputError(
                f"{first.name} and {prompt.name} were trained for different backbones. "
                "Give prompts of one model."
            )


def check_backbone(prompt: Prompt, model: ModelIdentity) -> list[str]:
    """Refuse a prompt made for another model. Return a warning if it cannot say."""
    trained_on = prompt.provenance.backbone if prompt.provenance else None
    if trained_on is not None and trained_on.weights != model.weights:
        if trained_on.name == model.name:
            then = trained_on.revision
            raise InputError(
                f"{prompt.name} was trained for other weights than {model.name} holds "
                f"{f'at revision {model.revision}' if model.revision else 'now'}. Pass --model "
                f"with {f'{model.name}@{then}, or ' if then else ''}a folder of the earlier ones."
            )
        raise InputError(
            f"{prompt.name} was trained for {trained_on.name}, not {model.name}. "
            f"Use the model {trained_on.name}, or train a prompt for this one."
        )
    if prompt.tensor.shape[1] != model.width:
        raise InputError(
            f"{prompt.name} is {prompt.tensor.shape[1]} wide and {model.name} is {model.width} "
            "wide, so it was trained for another backbone. Name that one with --model."
        )
    if trained_on is None and prompt.model_name:
        return _check_name(prompt.name, prompt.model_name, model.name) or _check_commit(
            prompt, model
        )
    if trained_on is None:
        return [
            f"{prompt.name} does not name its backbone. It fits the width of {model.name}, "
            "but works only if it was trained for that very model."
        ]
    return []


def _check_commit(prompt: Prompt, model: ModelIdentity) -> list[str]:
    """A branch or a tag may stand for the loaded commit, so only another commit gets a warning."""
    named = prompt.model_revision or ""
    if model.revision in (None, named) or not re.fullmatch("[0-9a-f]{40}", named):
        return []
    return [
        f"{prompt.name} was trained for revision {named} of {model.name}. It works only if "
        f"{model.revision} has the same weights."
    ]


def _check_name(prompt: str, named: str, loaded: str) -> list[str]:
    """Old hub ids lack their owner, as in `t5-base`. A folder's name says nothing of its model."""
    if named == loaded or loaded.partition("/")[2] == named:
        return []
    if not (hub_id(named) and hub_id(loaded)):
        return [f"{prompt} names {named} as its backbone. It works only if {loaded} is that model."]
    raise InputError(
        f"{prompt} was trained for {named}, not {loaded}. Use the model {named}, or train a "
        "prompt for this one."
    )
