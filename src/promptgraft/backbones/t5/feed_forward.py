"""T5's feed-forward blocks. Their input is normalised already."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from promptgraft.backbones.fast.linear import Linear
from promptgraft.backbones.fast.ops import Dropout

_CHUNK_TOKENS = 1024  # Keeps the wide hidden layer near the cache.
_MAX_SPARSE_SHARE = 0.2  # With more neurons firing, the dense product is faster.


@dataclass(frozen=True)
class FeedForward:
    up: Linear  # For a gated block, the gate's weights and then the values'.
    down: Linear
    activation: Callable[[torch.Tensor], torch.Tensor]
    gated: bool

    def __call__(self, x: torch.Tensor, drop: Dropout) -> torch.Tensor:
        return self.finish(self.up(x), drop)

    def pre_activations(self, x: torch.Tensor) -> torch.Tensor:
        return self.up(x).chunk(2 if self.gated else 1, dim=-1)[0]

    def finish(self, hidden: torch.Tensor, drop: Dropout) -> torch.Tensor:
        if self.gated:
            gate, value = hidden.chunk(2, dim=-1)
            return self.down(drop(self.activation(gate) * value))
        return self.down(drop(self.activation(hidden)))


@dataclass(frozen=True)
class SparseFeedForward:
    """A ReLU block on the CPU. In a trained T5 only a few neurons in a hundred fire for a token.

    The others add exactly nothing to the output or to the gradient. So three of the block's four
    products (down, and both backward ones) read only the rows of the neurons that fired.
    """

    dense: FeedForward
    up_rows: torch.Tensor  # [neurons, width], with the norm folded in
    down_rows: torch.Tensor  # [neurons, width]

    def __call__(self, x: torch.Tensor, drop: Dropout) -> torch.Tensor:
        if len(x) <= _CHUNK_TOKENS:
            return self._chunk(x, drop)
        split = partial(torch.chunk, chunks=len(x) // _CHUNK_TOKENS + 1)
        return torch.cat([*map(self._chunk, split(x), drop.parts(split))])

    def pre_activations(self, x: torch.Tensor) -> torch.Tensor:
        return self.dense.pre_activations(x)

    def _chunk(self, x: torch.Tensor, drop: Dropout) -> torch.Tensor:
        hidden = self.dense.up(x)
        flat = hidden.detach().numpy().ravel()
        fired = np.flatnonzero(flat > 0)  # NumPy skips runs of zeros far faster than torch.
        if not 0 < len(fired) <= _MAX_SPARSE_SHARE * flat.size:
            return self.dense.finish(hidden, drop)
        count = len(self.up_rows)
        starts = np.searchsorted(fired, np.arange(len(x) + 1) * count)
        tokens = np.repeat(np.arange(len(x)), np.diff(starts))
        neurons = torch.from_numpy(fired - tokens * count)
        offsets = torch.from_numpy(starts)
        values = _Fired.apply(  # type: ignore[no-untyped-call]
            x, torch.from_numpy(flat[fired]), neurons, offsets, self.up_rows
        )
        values = drop.arranged(lambda keys: keys[torch.from_numpy(tokens)])(values, neurons)
        return _weighted_rows(self.down_rows, neurons, offsets, values)


class _Fired(torch.autograd.Function):
    """Ties the firing neurons' values to the input that they were computed from."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        values: torch.Tensor,
        neurons: torch.Tensor,
        offsets: torch.Tensor,
        up_rows: torch.Tensor,
    ) -> torch.Tensor:
        ctx.save_for_backward(up_rows, neurons, offsets)
        return values

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None, None, None]:
        up_rows, neurons, offsets = ctx.saved_tensors
        return _weighted_rows(up_rows, neurons, offsets, grad), None, None, None, None


def _weighted_rows(
    rows: torch.Tensor, neurons: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """For each token, the weighted sum of its neurons' rows: a sparse product."""
    return embedding_bag(
        neurons, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )
