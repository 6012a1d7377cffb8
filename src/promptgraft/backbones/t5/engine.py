"""The engine behind the `Backbone` protocol."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from promptgraft.backbones.fast.ops import NO_DROPOUT, Dropout, odd_keys
from promptgraft.backbones.fast.packing import Padded, Unpadded, upload
from promptgraft.backbones.fast.search import search
from promptgraft.backbones.protocol import Decoding, LoadedModel, Query, Written
from promptgraft.backbones.t5.model import T5, Block, Memory
from promptgraft.text.tokens import Tokens

_CPU_ENCODER_TOKENS = 2048  # Encoded at once. More leave the cache and gain nothing.
_BATCH_NUMBERS = 2**26  # Encoder states and logits in one scoring batch: 256 MB in float32.
_GPU_BYTES_FOR_A_NUMBER = 64  # Of the whole memory, so that those take a sixteenth of it.


class T5Engine(LoadedModel):
    model: T5
    engine = "fast"
    shares_prefix = False
    cpu_training_tokens = 1280  # More take memory and are no faster.

    @property
    def answer_start(self) -> Tokens:
        return (self.model.start_token,)

    def token_embeddings(self) -> torch.Tensor:
        return self.model.embeddings

    def batch_rows(self, input_tokens: int, answers: int, logit_rows: int) -> int:
        vocabulary, width = self.model.embeddings.shape
        # The states exist about four times over while decoding, and the logits twice.
        numbers = 4 * input_tokens * width + 2 * logit_rows * vocabulary
        if self.device.type != "cuda":
            return _BATCH_NUMBERS // numbers
        numbers += self.model.encoder[0].attention.heads * input_tokens**2  # Its padded bias.
        memory: int = torch.cuda.get_device_properties(self.device).total_memory
        return memory // _GPU_BYTES_FOR_A_NUMBER // numbers

    def answer_logits(
        self, queries: Sequence[Query], answers: Sequence[Sequence[Tokens]]
    ) -> torch.Tensor:
        readers = [sum(map(len, group)) for group in answers]
        draws = [query.draws() for query in queries if query.dropout is not None]
        memory = Memory(*self._encode(queries, draws), readers)
        drop = self._dropout(draws, readers)
        flat = [answer for group in answers for answer in group]
        shifted = [token for answer in flat for token in (self.model.start_token, *answer[:-1])]
        return self.model.decode(upload(shifted, self.device), list(map(len, flat)), memory, drop)

    @torch.no_grad()
    def write(self, queries: Sequence[Query], decoding: Decoding) -> list[Written]:
        stepper = T5Stepper(self.model, *self._encode(queries))
        return search(stepper, len(queries), decoding, {self.tokenizer.end_token})

    @torch.no_grad()
    def decoder_activations(self, queries: Sequence[Query]) -> torch.Tensor:
        memory = Memory(*self._encode(queries), [1] * len(queries))
        return self.model.first_activations(len(queries), memory)

    def _dropout(self, draws: Sequence[np.random.Generator], lengths: Sequence[int]) -> Dropout:
        if not draws:
            return NO_DROPOUT
        keys = np.concatenate([*map(odd_keys, draws, lengths)])
        return Dropout(self.model.dropout_rate, upload(keys, self.device))

    def _encode(
        self, queries: Sequence[Query], draws: Sequence[np.random.Generator] = ()
    ) -> tuple[torch.Tensor, list[int]]:
        lengths = [len(query.prompt) + len(query.tokens) for query in queries]
        parts = math.ceil(sum(lengths) / _CPU_ENCODER_TOKENS) if self.device.type == "cpu" else 1
        size = math.ceil(len(queries) / parts)
        states = [
            self.model.encode(
                self._embed(queries[part]), lengths[part], self._dropout(draws[part], lengths[part])
            )
            for part in (slice(i, i + size) for i in range(0, len(queries), size))
        ]
        return torch.cat(states), lengths

    def _embed(self, queries: Sequence[Query]) -> torch.Tensor:
        """Each query's text with its prompt, packed: one gather, however many queries."""
        tokens = upload([token for query in queries for token in query.tokens], self.device)
        sources, rows = [self.model.embeddings[tokens].float()], []
        prompt_starts: dict[int, int] = {}
        text_start = 0
        for prompt, text, place, _ in queries:
            if id(prompt) not in prompt_starts:
                prompt_starts[id(prompt)] = sum(map(len, sources))
                sources.append(prompt.to(self.device))
            text_rows = text_start + np.arange(len(text))
            prompt_rows = prompt_starts[id(prompt)] + np.arange(len(prompt))
            rows += [text_rows[:place], prompt_rows, text_rows[place:]]
            text_start += len(text)
        return torch.cat(sources).index_select(0, upload(np.concatenate(rows), self.device))


class T5Stepper:
    """T5's side of decoding: the encoder's states and the answers' keys and values."""

    def __init__(self, model: T5, states: torch.Tensor, lengths: Sequence[int]) -> None:
        self.start: Tokens = (model.start_token,)
        self._model = model
        self._past: list[torch.Tensor] = []
        packing = Padded(lengths, states.device)
        (self._states,) = packing.split(states.to(model.decoding_dtype))
        self._mask = packing.key_mask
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
        packing = Unpadded(counts, counts) if len(set(counts)) == 1 else Padded(counts, device)
        block = Block(self._states, self._mask, packing)
        if self._past and list(parents) != list(range(len(self._past[0]))):
            order = upload(parents, device)
            self._past = [layer.index_select(0, order) for layer in self._past]
        last = upload([(self.start + prefix)[-1] for prefix in prefixes], device)
        logits, self._past = self._model.decode_step(last, self._past, block)
        return logits
