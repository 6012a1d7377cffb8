"""A Llama-family model over packed tokens. It needs only torch; `weights.py` fills it.

Shapes: N tokens, H key heads, G query heads for each of those, K head width, D model width.
The residual stream, the queries, the keys and the values are float32 in every precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from promptgraft.backbones.fast.linear import Linear
from promptgraft.backbones.fast.ops import normalize

_CPU_CHUNK_TOKENS = 512  # Keeps the wide hidden layer near the cache.

# From a layer's number, queries [N, H, G, K] and keys and values [N, 2, H, K], to [N, H, G, K].
# It alone knows which tokens see which, and what to keep.
Attention = Callable[[int, torch.Tensor, torch.Tensor], torch.Tensor]


class _Gate(torch.autograd.Function):
    """silu(gate) * value. It keeps only its input, and writes both gradients into one tensor."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(hidden)
        gate, value = hidden.chunk(2, -1)
        return functional.silu(gate).mul_(value)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        (hidden,) = ctx.saved_tensors
        both = torch.empty_like(hidden)
        (gate, value), (of_gate, of_value) = hidden.chunk(2, -1), both.chunk(2, -1)
        torch.mul(grad, value, out=of_gate)
        torch.ops.aten.silu_backward(of_gate, gate, grad_input=of_gate)
        torch.mul(grad, functional.silu(gate), out=of_value)
        return both


@dataclass(frozen=True)
class LlamaLayer:
    qkv: Linear
    qk_norm: torch.Tensor | None  # [H G + H, K]: each query head's weight, then each key head's.
    out: Linear
    up: Linear  # The gate's weights and then the values'.
    down: Linear


@dataclass(frozen=True)
class Llama:
    embeddings: torch.Tensor  # [vocabulary, D]
    layers: list[LlamaLayer]
    norm: torch.Tensor  # Not folded into the head, which can then be the embeddings themselves.
    head: Linear
    frequencies: torch.Tensor  # [K / 2]
    rotary_scale: float
    key_heads: int
    group: int
    eps: float
    positions: int

    def run(
        self,
        x: torch.Tensor,
        positions: torch.Tensor,
        attention: Attention,
        wanted: torch.Tensor | None = None,
        watch: Callable[[LlamaLayer, torch.Tensor], None] | None = None,
    ) -> torch.Tensor:
        """[N, D] embeddings to the states of the `wanted` tokens, or of all. `watch` is shown
        what enters each feed-forward block."""
        angles = positions[:, None, None] * self.frequencies
        turns = torch.complex(angles.cos() * self.rotary_scale, angles.sin() * self.rotary_scale)
        for number, layer in enumerate(self.layers):
            mixed = attention(number, *self._project(layer, x, turns))
            if wanted is not None and layer is self.layers[-1]:  # Nothing reads the others now.
                x, mixed = x.index_select(0, wanted), mixed.index_select(0, wanted)
            x = x + layer.out(mixed.flatten(1))
            if watch:
                watch(layer, x)
            if x.device.type == "cpu" and len(x) > _CPU_CHUNK_TOKENS:
                parts = x.chunk(len(x) // _CPU_CHUNK_TOKENS + 1)
                x = torch.cat([self._feed_forward(layer, part) for part in parts])
            else:
                x = self._feed_forward(layer, x)
        return x

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        return self.head(normalize(states, self.eps) * self.norm).float()

    def gates(self, layer: LlamaLayer, x: torch.Tensor) -> torch.Tensor:
        return layer.up(normalize(x, self.eps)).chunk(2, -1)[0].float()

    def _project(
        self, layer: LlamaLayer, x: torch.Tensor, turns: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        heads, group = self.key_heads, self.group
        qkv = layer.qkv(normalize(x, self.eps)).float().unflatten(1, (heads * (group + 2), -1))
        qk, v = qkv.split([heads * (group + 1), heads], 1)
        if layer.qk_norm is not None:
            qk = normalize(qk, self.eps) * layer.qk_norm
        # The two numbers that turn together are neighbours here, so a turn is a complex product.
        qk = torch.view_as_real(torch.view_as_complex(qk.unflatten(2, (-1, 2))) * turns).flatten(2)
        q, k = qk.split([heads * group, heads], 1)
        return q.unflatten(1, (heads, group)), torch.stack([k, v], 1)

    def _feed_forward(self, layer: LlamaLayer, x: torch.Tensor) -> torch.Tensor:
        hidden = layer.up(normalize(x, self.eps))
        return x + layer.down(_Gate.apply(hidden))  # type: ignore[no-untyped-call]
