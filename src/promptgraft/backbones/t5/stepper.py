"""T5's side of decoding: the encoder's states and the answers' keys and values."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

from promptgraft.backbones.fast.layout import upload
from promptgraft.backbones.t5.model import T5, Memory
from promptgraft.data.tokens import Tokens


class T5Stepper:
    def __init__(self, model: T5, states: torch.Tensor, lengths: Sequence[int]) -> None:
        self.start: Tokens = (model.start_token,)
        self._model, self._states, self._lengths = model, states, lengths
        self._starts = [0, *accumulate(lengths)]
        self._past: list[torch.Tensor] = []
        self._readers: dict[int, int] = {}
        self._memory: Memory | None = None

    def logits(
        self, readers: dict[int, int], prefixes: Sequence[Tokens], parents: Sequence[int]
    ) -> torch.Tensor:
        device = self._states.device
        if self._memory is None or readers != self._readers:
            rows = np.concatenate(
                [np.arange(self._starts[i], self._starts[i + 1]) for i in readers]
            )
            states = self._states.index_select(0, upload(rows, device))
            self._memory = Memory(
                states, [self._lengths[i] for i in readers], list(readers.values())
            )
            self._readers = readers
        if self._past and list(parents) != list(range(len(self._past[0]))):
            order = upload(parents, device)
            self._past = [layer.index_select(0, order) for layer in self._past]
        last = upload([(self.start + prefix)[-1] for prefix in prefixes], device)
        logits, self._past = self._model.decode_step(last, self._past, self._memory)
        return logits
