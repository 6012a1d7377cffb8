"""Normalisation, dropout and attention, each keeping little for the backward pass."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch.nn import functional

_NEXT_PLACE = 0x2C9277B5  # Any odd number with well-mixed bits.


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
    """At one place in the model. A number is dropped where its row's random key times its column's,
    wrapped to 32 bits, is low: a multiply-shift hash. So a token's draws are the same in any batch
    and on any device, and no generator is called inside a pass."""

    rate: float = 0.0
    keys: torch.Tensor = field(default_factory=lambda: torch.empty(0))  # Odd, and [rows...].

    def __call__(self, x: torch.Tensor, columns: torch.Tensor | None = None) -> torch.Tensor:
        """`x` is [rows..., columns], or else each row is one number in the column given."""
        if not self.rate:
            return x
        return x.masked_fill(self.places(x, columns), 0).mul_(1 / (1 - self.rate))

    def places(self, x: torch.Tensor, columns: torch.Tensor | None) -> torch.Tensor:
        of_columns = _fixed_keys(x.device)
        if columns is None:
            hashed = self.keys[..., None] * of_columns[: x.shape[-1]]
        else:
            hashed = self.keys * of_columns[columns]
        return hashed < round(self.rate * 2**32) - 2**31

    def by_head(self, heads: int) -> "Dropout":
        """From [tokens] to [tokens, heads]."""
        return self.arranged(lambda keys: keys[:, None] * _fixed_keys(keys.device)[-heads:])

    def arranged(self, like: Callable[[torch.Tensor], torch.Tensor]) -> "Dropout":
        return Dropout(self.rate, like(self.keys)) if self.rate else self

    def parts(self, split: Callable[[torch.Tensor], Iterable[torch.Tensor]]) -> Iterator["Dropout"]:
        return (Dropout(self.rate, k) for k in split(self.keys)) if self.rate else repeat(self)

    def at_each_place(self) -> Iterator["Dropout"]:
        drop = self
        while True:
            yield drop
            drop = drop.arranged(lambda keys: keys * _NEXT_PLACE)


def odd_keys(draws: np.random.Generator, count: int) -> np.ndarray:
    return draws.integers(-(2**31), 2**31, count, dtype=np.int32) | 1


@cache
def _fixed_keys(device: torch.device) -> torch.Tensor:
    """Columns take theirs from the start, and heads from the end."""
    return torch.from_numpy(odd_keys(np.random.default_rng(0), 2**17)).to(device)


NO_DROPOUT = Dropout()


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor, drop: Dropout
) -> torch.Tensor:
    """q, k, v and the result: [sequences, heads, length, head width]. Scores are not scaled."""
    if drop.rate:  # The fused kernels make their own draws.
        return drop((q @ k.mT).add_(bias).softmax(-1)) @ v
    if q.requires_grad and q.device.type == "cpu" and q.dtype != torch.float32:
        # There the kernel's backward pass takes four times as long in bf16.
        return attend(q.float(), k.float(), v.float(), bias.float(), drop).to(q.dtype)
    return functional.scaled_dot_product_attention(q, k, v, bias, scale=1.0)
