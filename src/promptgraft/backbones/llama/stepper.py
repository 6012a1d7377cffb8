"""The keys and values of decoding: one copy of the trunk that inputs share, and each one's branch.

An input's beams write into the same block, and a mask says which entries each one sees. So
nothing is copied when beams change places. Shapes: B inputs, R beams, and those of `model.py`.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from promptgraft.backbones.fast.packing import Padded, upload
from promptgraft.backbones.llama.model import Llama
from promptgraft.backbones.llama.tree import Tree
from promptgraft.text.tokens import Tokens

_ROOM_STEPS = 16  # The blocks grow by this many steps at a time.
_LEAST_LIVE = 0.6  # Copying the blocks costs a few steps' attention, so it waits for this share.


class LlamaStepper:
    start: Tokens = ()

    def __init__(
        self, model: Llama, tree: Tree, states: torch.Tensor, kept: list[torch.Tensor], beams: int
    ) -> None:
        """`states` are the inputs' last. `kept`, each layer's keys and values, is emptied."""
        self._model, self._states, self._room = model, states, _ROOM_STEPS * beams
        self._lengths = [len(path) for path in tree.paths]
        self._inputs = list(range(len(tree.paths)))  # Those that the blocks hold.
        branch_lengths = np.array(self._lengths) - tree.trunk
        real = np.arange(branch_lengths.max()) < branch_lengths[:, None]
        self._mask = np.where(real, 0, -np.inf).astype(np.float32)  # [prefixes, entries in use]
        nodes = np.zeros(real.shape, dtype=np.int64)
        nodes[real] = np.concatenate([path[tree.trunk :] for path in tree.paths])
        index = upload(nodes, states.device)
        self._trunk: list[torch.Tensor] = []  # [2, H, length, K]
        self._blocks: list[torch.Tensor] = []  # [2, H, B, entries, K]
        while kept:
            kv = kept.pop(0)
            self._trunk.append(kv[: tree.trunk].permute(1, 2, 0, 3).clone())
            branch_kv = kv.index_select(0, index.flatten()).unflatten(0, index.shape)
            self._blocks.append(self._with_room(branch_kv.permute(2, 3, 0, 1, 4)))

    def logits(
        self, readers: dict[int, int], prefixes: Sequence[Tokens], parents: Sequence[int]
    ) -> torch.Tensor:
        if not parents:
            return self._model.logits(self._states)
        device, used, width = self._states.device, self._mask.shape[1], max(readers.values())
        if (
            len(readers) < _LEAST_LIVE * len(self._inputs)
            or used + width > self._blocks[0].shape[3]
        ):
            live = upload([row for row, i in enumerate(self._inputs) if i in readers], device)
            for number, block in enumerate(self._blocks):
                self._blocks[number] = self._with_room(block[:, :, :, :used].index_select(2, live))
            self._inputs = list(readers)
        beams = np.concatenate([np.arange(count) for count in readers.values()])
        newest = np.where(np.arange(width) == beams[:, None], 0, -np.inf)
        self._mask = np.hstack([self._mask[list(parents)], newest], dtype=np.float32)
        packing = Padded([readers.get(i, 0) for i in self._inputs], device)
        mask = packing.split(upload(self._mask, device))[0].repeat_interleave(self._model.group, 1)
        x = self._model.embeddings[upload([prefix[-1] for prefix in prefixes], device)].float()
        lengths = np.repeat([self._lengths[i] for i in readers], list(readers.values()))
        positions = upload(lengths + len(prefixes[0]) - 1, device)
        return self._model.logits(
            self._model.run(x, positions, partial(self._attend, packing, mask))
        )

    def _with_room(self, entries: torch.Tensor) -> torch.Tensor:
        *shape, used, width = entries.shape
        block = entries.new_empty(*shape, used + self._room, width)
        block[:, :, :, :used] = entries
        return block

    def _attend(
        self, packing: Padded, mask: torch.Tensor, number: int, q: torch.Tensor, kv: torch.Tensor
    ) -> torch.Tensor:
        (q,), (kv,) = packing.split(q), packing.split(kv)  # [B, R, ...]
        (trunk_k, trunk_v), block = self._trunk[number], self._blocks[number]
        block = block[:, :, :, : mask.shape[2]]
        block[:, :, :, -kv.shape[1] :] = kv.permute(2, 3, 0, 1, 4)
        rows = q.permute(2, 0, 1, 3, 4).flatten(2, 3)  # [H, B, R G, K]
        on_trunk = torch.bmm(rows.flatten(1, 2), trunk_k.mT).unflatten(1, rows.shape[1:3])
        weights = torch.cat([on_trunk, (rows @ block[0].mT).add_(mask)], -1).softmax(-1)
        on_trunk, on_branch = weights.split([trunk_k.shape[1], mask.shape[2]], -1)
        mixed = torch.baddbmm((on_branch @ block[1]).flatten(1, 2), on_trunk.flatten(1, 2), trunk_v)
        return packing.join([mixed.unflatten(1, (*q.shape[:2], -1)).permute(1, 2, 0, 3, 4)])
