"""Sequences lie packed end to end in one matrix. Only attention needs to see them apart."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch


class Unpadded:
    """A block for each run of sequences with one length: no padding, but a loop. Best on a CPU."""

    key_mask = None

    def __init__(self, lengths: Sequence[int], partner_lengths: Sequence[int]) -> None:
        # A run also ends where the partner's length changes, so the two sides' blocks pair up.
        pairs = groupby(zip(lengths, partner_lengths, strict=True))
        self._shapes = [(len(list(run)), length) for (length, _), run in pairs]

    def split(self, packed: torch.Tensor) -> list[torch.Tensor]:
        """[tokens, ...] to blocks of [sequences, length, ...]. `join` is the reverse."""
        # One split, not a slice for each block: a slice's gradient is as large as the whole.
        parts = packed.split([count * length for count, length in self._shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def join(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        flat = [block.flatten(0, 1) for block in blocks]
        return torch.cat(flat) if len(flat) > 1 else flat[0]


class Padded:
    """One padded block: a few launches whatever the batch size. Best on a GPU."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        real = np.arange(max(lengths)) < np.array(lengths)[:, None]
        self._shape = real.shape
        self._places = upload(np.flatnonzero(real), device)
        mask = np.where(real, 0, -np.inf).astype(np.float32)[:, None]
        self.key_mask = upload(mask, device)  # [sequences, 1, length]: -inf on padding.

    def split(self, packed: torch.Tensor) -> list[torch.Tensor]:
        block = packed.new_zeros(self._shape[0] * self._shape[1], *packed.shape[1:])
        return [block.index_copy_(0, self._places, packed).unflatten(0, self._shape)]

    def join(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        return blocks[0].flatten(0, 1).index_select(0, self._places)


Packing = Unpadded | Padded


def make_packing(
    lengths: Sequence[int], partner_lengths: Sequence[int], device: torch.device
) -> Packing:
    return Unpadded(lengths, partner_lengths) if device.type == "cpu" else Padded(lengths, device)


def upload(values: np.ndarray | Sequence[int], device: torch.device) -> torch.Tensor:
    """Indices are worked out on the host, so that the host never waits for a CUDA GPU."""
    # CUDA takes its own copy before it returns. MPS may read `values` later, once they are freed.
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")
