"""Turn a checkpoint's tensors into an engine's, for a device and a precision."""

from dataclasses import dataclass
from typing import Any

import torch

from promptgraft.backbones.fast.linear import FloatLinear, Int8Linear, Linear, OneDnnLinear


@dataclass(frozen=True)
class Builder:
    """An engine copies every tensor: a view would keep the whole checkpoint file in memory."""

    config: Any
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def decoding_dtype(self) -> torch.dtype:
        """For attention while decoding. Under int8, float32 would take most of the time."""
        rough = self.precision == "int8" and torch.cpu.get_capabilities().get("avx512_bf16")
        return torch.bfloat16 if rough else self.dtype

    def linear(self, weight: torch.Tensor, norm: torch.Tensor | None = None) -> Linear:
        """Without a norm to fold in, it may hold `weight` itself."""
        if self.precision == "int8":
            return Int8Linear(weight, norm)
        kind = OneDnnLinear if OneDnnLinear.usable(self.device, self.dtype) else FloatLinear
        return kind(weight, norm, self.device, self.dtype)
