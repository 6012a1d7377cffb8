"""Attention over a tree, in tiles: short runs of nodes, each with only the keys that it sees.

Shapes: N nodes, H key heads, G query heads for each of those, K head width. Queries are
[N, H, G, K] and scaled already; keys and values are one tensor, [N, 2, H, K]. A head's G queries
are treated as G rows, so keys are never repeated.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from promptgraft.backbones.fast.packing import upload
from promptgraft.text.tokens import Tokens, common_length

_CPU_TILE = 24  # Up to twice as many nodes. More would be masked work, and fewer, slow products.
_GPU_TILE = 128
_KEY_ALIGNMENT = 16  # A GPU's fused kernel would otherwise pad the mask anew in every layer.

# From the queries of the nodes from `first` on, and all nodes' keys and values, to [N, H, G, K].
Tiles = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Tree:
    """A batch of tokens, in which sequences that begin alike share the nodes of that beginning.

    Nodes are numbered depth first, so a node's descendants follow it in one unbroken run.
    Node i attends to node j exactly when j <= i < ends[j].
    """

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        tokens, depths, paths = [], [], {}
        last: Tokens = ()
        path = np.arange(0)
        size = 0
        for sequence in sorted(set(sequences)):  # Each now shares the most with the one before.
            current = np.array(sequence)
            kept = common_length(last, sequence)
            tokens.append(current[kept:])
            depths.append(np.arange(kept, len(current)))
            path = paths[sequence] = np.concatenate([path[:kept], size - kept + depths[-1]])
            last, size = sequence, size + len(current) - kept
        self.tokens, self.depths = np.concatenate(tokens), np.concatenate(depths)
        self.paths = [paths[sequence] for sequence in sequences]  # Each sequence's nodes.
        self.ends = np.empty(size, dtype=np.int64)
        for path in paths.values():
            self.ends[path] = path[-1] + 1
        # How many nodes every sequence begins with.
        self.trunk = common_length(next(iter(paths)), last)

    def __len__(self) -> int:
        return len(self.tokens)

    def seen_by(self, start: int, stop: int) -> np.ndarray:
        """All that a run of nodes attends to: the first one's ancestors, and the run itself."""
        return np.concatenate([np.flatnonzero(self.ends[:start] > start), np.arange(start, stop)])


def make_tiles(
    tree: Tree, first: int, group: int, device: torch.device, dtype: torch.dtype
) -> Tiles:
    if device.type == "cpu":
        return LoopedTiles(tree, first, group)
    return PaddedTiles(tree, first, group, device, dtype)


def _mask(rows: torch.Tensor, keys: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """[..., rows, keys], from the nodes of each, and the end of each key's descendants."""
    rows, keys, ends = rows[..., None], keys[..., None, :], ends[..., None, :]
    return torch.where((keys <= rows) & (rows < ends), 0.0, -math.inf)


class _Tile(NamedTuple):
    rows: slice
    keys: torch.Tensor
    mask: torch.Tensor
    runs: list[tuple[slice, slice]]  # Each unbroken run of keys: its nodes, and its columns.

    def weigh(self, q: torch.Tensor, kv: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The attention weights, [H, rows, keys], then the keys and the values, [H, keys, K]."""
        k, v = kv.index_select(0, self.keys).permute(1, 2, 0, 3)
        return torch.baddbmm(self.mask, q[:, self.rows], k.mT).softmax(-1), k, v


class LoopedTiles:
    """No padding, but a loop. Best on a CPU."""

    def __init__(self, tree: Tree, first: int, group: int) -> None:
        self._tiles: list[_Tile] = []
        ends, start = torch.from_numpy(tree.ends), first
        while start < len(tree):
            # Cut at the shallowest node, so that a tile seldom holds two long branches' keys.
            window = tree.depths[start + _CPU_TILE : start + 2 * _CPU_TILE]
            stop = start + _CPU_TILE + int(window.argmin()) if len(window) else len(tree)
            seen = tree.seen_by(start, stop)
            edges = [0, *(np.flatnonzero(np.diff(seen) > 1) + 1), len(seen)]
            runs = [(slice(seen[a], seen[b - 1] + 1), slice(a, b)) for a, b in pairwise(edges)]
            keys = torch.from_numpy(seen)
            mask = _mask(torch.arange(start * group, stop * group) // group, keys, ends[keys])
            rows = slice((start - first) * group, (stop - first) * group)
            self._tiles.append(_Tile(rows, keys, mask, runs))
            start = stop

    def __call__(self, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
        mixed: torch.Tensor = _Looped.apply(  # type: ignore[no-untyped-call]
            q.transpose(0, 1).flatten(1, 2), kv, self._tiles
        )
        return torch.unflatten(mixed, 1, (len(q), -1)).transpose(0, 1)


class _Looped(torch.autograd.Function):
    """It keeps only its inputs. A tile's keys and weights are far larger, and quickly redone."""

    @staticmethod
    def forward(ctx: Any, q: torch.Tensor, kv: torch.Tensor, tiles: list[_Tile]) -> torch.Tensor:
        ctx.save_for_backward(q, kv)
        ctx.tiles, mixed = tiles, []
        for tile in tiles:
            weights, _, v = tile.weigh(q, kv)
            mixed.append(torch.bmm(weights, v))
        return torch.cat(mixed, 1)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        q, kv = ctx.saved_tensors
        of_q, of_kv = [], kv.new_zeros(2, len(q), len(kv), q.shape[2])
        for tile in ctx.tiles:
            (weights, k, v), of_mixed = tile.weigh(q, kv), grad[:, tile.rows]
            of_scores = torch._softmax_backward_data(
                torch.bmm(of_mixed, v.mT), weights, -1, weights.dtype
            )
            of_q.append(torch.bmm(of_scores, k))
            for whole, left, right in (
                (of_kv[0], of_scores, q[:, tile.rows]),
                (of_kv[1], weights, of_mixed),
            ):
                for nodes, columns in tile.runs:  # Far quicker than `index_add_`.
                    whole[:, nodes].baddbmm_(left[:, :, columns].mT, right)
        return torch.cat(of_q, 1), of_kv.permute(2, 0, 1, 3), None


class PaddedTiles:
    """All tiles in one padded block: a few launches whatever the batch size. Best on a GPU."""

    def __init__(
        self, tree: Tree, first: int, group: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        starts = range(first, len(tree), _GPU_TILE)
        seen = [tree.seen_by(start, min(start + _GPU_TILE, len(tree))) for start in starts]
        width = _KEY_ALIGNMENT * math.ceil(max(map(len, seen)) / _KEY_ALIGNMENT)
        keys, ends = np.zeros((2, len(seen), width), dtype=np.int64)  # No row is before end 0.
        for tile, nodes in enumerate(seen):
            keys[tile, : len(nodes)], ends[tile, : len(nodes)] = nodes, tree.ends[nodes]
        # The last tile is filled up with its last node, so that no row sees nothing.
        rows = np.minimum(first + np.arange(len(seen) * _GPU_TILE), len(tree) - 1).repeat(group)
        self._keys = upload(keys, device)
        mask = _mask(upload(rows, device).view(len(seen), -1), self._keys, upload(ends, device))
        self._mask = mask[:, None].to(dtype)

    def __call__(self, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
        tiles, dtype = len(self._keys), self._mask.dtype
        padded = torch.cat([q, q.new_zeros(tiles * _GPU_TILE - len(q), *q.shape[1:])]).to(dtype)
        rows = padded.unflatten(0, (tiles, -1)).transpose(1, 2).flatten(2, 3)
        # Cast after the gather, so that a shared key's gradient is summed in float32.
        seen = kv.index_select(0, self._keys.flatten()).to(dtype).unflatten(0, (tiles, -1))
        k, v = seen.permute(2, 0, 3, 1, 4).unbind()  # [tiles, H, keys, K]
        mixed = functional.scaled_dot_product_attention(rows, k, v, self._mask, scale=1.0)
        return torch.unflatten(mixed, 2, (_GPU_TILE, -1)).transpose(1, 2).flatten(0, 1)[: len(q)]
