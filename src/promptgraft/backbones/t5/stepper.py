"""T5's side of decoding: the encoder's states and the answers' keys and values."""

from collections.abc import Sequence

import torch

from promptgraft.backbones.fast.layout import Padded, Runs, upload
from promptgraft.backbones.t5.model import T5, Block
from promptgraft.text.tokens import Tokens


class T5Stepper:
    def __init__(self, model: T5, states: torch.Tensor, lengths: Sequence[int]) -> None:
        self.start: Tokens = (model.start_token,)
        self._model, self._past = model, list[torch.Tensor]()
        layout = Padded(lengths, states.device)
        assert layout.key_mask is not None
        (self._states,), self._mask = layout.split(states.to(model.decoding_dtype)), layout.key_mask
        self._inputs = list(range(len(lengths)))  # Those that the states hold.

    def logits(
        self, readers: dict[int, int], prefixes: Sequence[Tokens], parents: Sequence[int]
    ) -> torch.Tensor:
        device = self._states.device
        if len(readers) < len(self._inputs):
            live = upload([row for row, i in enumerate(self._inputs) if i in readers], device)
            self._states, self._mask = (t.index_select(0, live) for t in (self._states, self._mask))
            self._inputs = list(readers)
        counts = list(readers.values())
        layout = Runs(counts, counts) if len(set(counts)) == 1 else Padded(counts, device)
        block = Block(self._states, self._mask, layout)
        if self._past and list(parents) != list(range(len(self._past[0]))):
            order = upload(parents, device)
            self._past = [layer.index_select(0, order) for layer in self._past]
        last = upload([(self.start + prefix)[-1] for prefix in prefixes], device)
        logits, self._past = self._model.decode_step(last, self._past, block)
        return logits
