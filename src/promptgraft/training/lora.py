"""The rival that trains low-rank changes to the model's weights, through PEFT."""

import math
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch

from promptgraft.backbones.loading import load_backbone
from promptgraft.backbones.plain import PlainModel
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.inference.predictor import Adapted, bare
from promptgraft.settings import TrainSettings
from promptgraft.training.adapters import Adapter, Parameter


def require_peft() -> None:
    if find_spec("peft") is None:
        raise InputError(
            "The lora baseline needs PEFT. Install promptgraft with its lora extra, as in "
            "pip install '.[lora]', or leave that baseline out."
        )


class Lora(Adapter):
    """A copy of the model on `transformers`, with an adapter on every linear layer but the head."""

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

    def parameters(self, training: TrainSettings, seed: int, backbone: Backbone) -> list[Parameter]:
        """As PEFT begins them, from the run's seed: A is uniform and B is zero."""
        generator, tensors = torch.Generator().manual_seed(seed), []
        for a, b in zip(self._shapes[::2], self._shapes[1::2], strict=True):
            tensors += [(2 * torch.rand(a, generator=generator) - 1) / a[1] ** 0.5, torch.zeros(b)]
        return [Parameter(tensor, training.lora_rate) for tensor in tensors]

    def apply(self, tensors: Sequence[torch.Tensor], backbone: Backbone) -> Adapted:
        """There is one copy, so this replaces the tensors of the call before."""
        for layer, tensor in zip(self._layers, tensors, strict=True):
            layer.weight = tensor.to(self._backbone.device)
        return bare(self._backbone)

    def key(self, training: TrainSettings) -> list[object]:
        return lora_key(training)


def lora_key(training: TrainSettings) -> list[object]:
    return ["lora", training.lora_rate, training.lora_rank]
