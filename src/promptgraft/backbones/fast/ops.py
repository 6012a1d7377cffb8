"""Normalisation, dropout and attention, each keeping little for the backward pass."""

from typing import Any

import torch
from torch.nn import functional

_LEVELS = 2**16


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, eps: float) -> torch.Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = length.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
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
    y: torch.Tensor = _Normalize.apply(x, eps)  # type: ignore[no-untyped-call]
    return y


def dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    if not rate:
        return x
    if x.device.type != "cpu":
        return functional.dropout(x, rate)
    return x.masked_fill(dropped_places(x, rate), 0).mul_(1 / (1 - rate))


def dropped_places(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Random numbers cost a CPU more than the arithmetic, so each one decides four places."""
    words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    return draws < round(rate * _LEVELS) - _LEVELS // 2


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor, rate: float
) -> torch.Tensor:
    """q, k, v and the result: [sequences, heads, length, head width]. T5 does not scale scores."""
    if rate and q.device.type == "cpu":  # The fused CPU kernel has no dropout.
        return dropout((q @ k.mT).add_(bias).softmax(-1), rate) @ v
    return functional.scaled_dot_product_attention(q, k, v, bias, dropout_p=rate, scale=1.0)
