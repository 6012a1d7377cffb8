"""The rival that trains low-rank changes to the model's weights, through PEFT.

It meets the loop in two places: it gives the tensors to train, and the model that they make.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from promptgraft.backbones.loading import load_backbone
from promptgraft.backbones.plain import PlainModel
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.settings import TrainSettings
from promptgraft.training.adapters import no_prompt
from promptgraft.training.spec import Parameter, RunSpec


def require_peft() -> None:
    if find_spec("peft") is None:
        raise InputError(
            "The lora baseline needs PEFT. Install promptgraft with its lora extra, as in "
            "pip install '.[lora]', or leave that baseline out."
        )


class Lora:
    """A copy of the model on `transformers`, with an adapter on every linear layer but the head."""

    sources = ()
    writing = None

    def __init__(self, frozen: Backbone, rank: int, place: str | None = None) -> None:
        import peft

        name, revision = frozen.identity.name, frozen.identity.revision
        precision = "bf16" if frozen.precision == "bf16" else "fp32"
        copy = load_backbone(place or name, str(frozen.device), precision, "transformers", revision)
        if copy.identity.weights != frozen.identity.weights:
            raise InputError(f"The weights of {name} changed while the study ran. Run it again.")
        assert isinstance(copy, PlainModel)
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        with torch.random.fork_rng([]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT sets it for GPT-2 itself.
            peft.get_peft_model(copy.model, config)  # It changes the model in place.
        self._backbone = copy
        self._layers: list[Any] = [
            side["default"]
            for module in copy.model.modules()
            if isinstance(module, peft.tuners.lora.LoraLayer)
            for side in (module.lora_A, module.lora_B)
        ]
        self._shapes = [layer.weight.shape for layer in self._layers]
        for layer in self._layers:
            del layer.weight  # A plain tensor takes the parameter's place.

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self._shapes)

    def in_place_of_prompt(self, spec: RunSpec) -> RunSpec:
        rate = {"learning_rate": spec.training.lora_rate, "relative_rate": False}
        return replace(spec, start=self, training=spec.training.model_copy(update=rate))

    def model_with(self, tensors: Sequence[torch.Tensor]) -> Backbone:
        """There is one copy, so this replaces the tensors of the call before."""
        for layer, tensor in zip(self._layers, tensors, strict=True):
            layer.weight = tensor.to(self._backbone.device)
        return self._backbone

    def parameters(self, spec: RunSpec, backbone: Backbone) -> list[Parameter]:
        """As PEFT begins them, from the run's own seed: A is uniform and B is zero."""
        generator, tensors = torch.Generator().manual_seed(spec.seed), []
        for a, b in zip(self._shapes[::2], self._shapes[1::2], strict=True):
            tensors += [(2 * torch.rand(a, generator=generator) - 1) / a[1] ** 0.5, torch.zeros(b)]
        return [Parameter(tensor, 1.0) for tensor in tensors]

    def prompt(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        return no_prompt(self._backbone).to(tensors[0].device)

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        return []

    def key(self, training: TrainSettings) -> list[object]:
        return lora_key(training)


def lora_key(training: TrainSettings) -> list[object]:
    return ["lora", training.lora_rate, training.lora_rank]
