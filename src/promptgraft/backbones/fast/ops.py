"""Normalisation, dropout and attention, each keeping little for the backward pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

_LEVELS = 2**16


def _inverse_rms(x: torch.Tensor, eps: float) -> torch.Tensor:
    length: torch.Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return length.square_().div_(x.shape[-1]).add_(eps).rsqrt_()


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, eps: float) -> torch.Tensor:
        scale = _inverse_rms(x, eps)
        y: torch.Tensor = x * scale
        ctx.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        y, scale = ctx.saved_tensors
        along = (grad * y).mean(-1, keepdim=True)
        return torch.addcmul(grad, y, along, value=-1).mul_(scale), None


def normalize(x: torch.Tensor, eps: float) -> torch.Tensor:
    """RMS norm without its weight, which is folded into the next product."""
    if not x.requires_grad:
        return x * _inverse_rms(x, eps)
    y: torch.Tensor = _Normalize.apply(x, eps)  # type: ignore[no-untyped-call]
    return y


@dataclass(frozen=True)
class Dropout:
    """It draws from its own generator, so that runs in other threads are not disturbed."""

    rate: float = 0.0
    generator: torch.Generator | None = None

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if not self.rate:
            return x
        return x.masked_fill(self.places(x), 0).mul_(1 / (1 - self.rate))

    def places(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu":
            return torch.rand(x.shape, generator=self.generator, device=x.device) < self.rate
        # Random numbers cost a CPU more than the arithmetic, so each one decides four places.
        words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64)
        words.random_(-(2**63), None, generator=self.generator)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        return draws < round(self.rate * _LEVELS) - _LEVELS // 2


NO_DROPOUT = Dropout()


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor, drop: Dropout
) -> torch.Tensor:
    """q, k, v and the result: [sequences, heads, length, head width]. Scores are not scaled."""
    if drop.rate:  # The fused kernels take no generator.
        return drop((q @ k.mT).add_(bias).softmax(-1)) @ v
    return functional.scaled_dot_product_attention(q, k, v, bias, scale=1.0)
