"""Give a rival the engine's matrix kernels, so that a lead is not just the kernels'."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from transformers import AutoModelForSeq2SeqLM

from promptgraft.backbones.fast.linear import Builder, Linear
from promptgraft.backbones.protocol import Backbone
from promptgraft.backbones.t5.weights import convert
from promptgraft.training.lora import Lora


def use_engine_kernels(model: torch.nn.Module) -> None:
    """Every product with a weight then runs as the engine's do, forward and backward."""

    def product(linear: Linear, x: torch.Tensor) -> torch.Tensor:
        # `generate` gives the head a slice, on which oneDNN would take its slow reference kernel.
        return linear(x.flatten(0, -2).contiguous()).unflatten(0, x.shape[:-1])

    build = Builder(None, torch.device("cpu"), "fp32")
    for module in model.modules():
        # An adapter's layers have no weight of their own, since each call gives them one.
        fixed = isinstance(module, torch.nn.Linear) and hasattr(module, "weight")
        if fixed and module.bias is None:
            module.forward = partial(product, build.linear(module.weight.detach()))


class LoraOnEngineKernels(Lora):
    """For fp32 on a CPU. It differs from `Lora` by rounding, and is faster on AMD's processors."""

    def __init__(self, frozen: Backbone, rank: int) -> None:
        super().__init__(frozen, rank)
        use_engine_kernels(self._backbone.model)

    def merged(self, tensors: Sequence[torch.Tensor], frozen: Backbone) -> Backbone:
        """The T5 engine with the adapter added into its weights, which answers far faster."""
        self.apply(tensors, frozen)
        identity = frozen.identity
        model = AutoModelForSeq2SeqLM.from_pretrained(identity.name, revision=identity.revision)
        for name, layer in self._backbone.model.named_modules():
            if hasattr(layer, "lora_A"):
                model.get_submodule(name).weight.data += layer.get_delta_weight("default")
        return replace(frozen, model=convert(model, frozen.device, "fp32"))
