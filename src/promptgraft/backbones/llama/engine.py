"""The engine behind the `Backbone` protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from promptgraft.backbones.fast.packing import upload
from promptgraft.backbones.fast.search import search
from promptgraft.backbones.llama.attention import make_tiles
from promptgraft.backbones.llama.model import Llama, LlamaLayer
from promptgraft.backbones.llama.stepper import LlamaStepper
from promptgraft.backbones.llama.tree import Tree
from promptgraft.backbones.protocol import Decoding, Query, Written, require_positions
from promptgraft.backbones.tokenizer import CausalText
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.text.tokens import Tokens

_CPU_TRAINING_TOKENS = 1536  # Held for a backward pass. Each further part redoes the prompt.
_CPU_BATCH_NUMBERS = 2**28  # Keys, values and logits in one scoring batch: 1 GB.
_GPU_BATCH_NUMBERS = 2**30
_ANSWER_TOKENS = 16  # Allowed for in that, for each beam or option.
_LEAST_KEPT_TOKENS = 8  # A shorter opening is not worth a pass of its own.


class _Batch(NamedTuple):
    tree: Tree
    x: torch.Tensor  # [nodes, D]
    opening: int  # The nodes up to the end of the prompt, if every query begins with those.


class _Opening(NamedTuple):
    x: torch.Tensor
    kv: list[torch.Tensor]


@dataclass
class LlamaEngine:
    model: Llama
    tokenizer: CausalText
    identity: ModelIdentity
    configuration: str
    device: torch.device
    precision: str
    engine: str = "fast"
    shares_prefix: bool = True
    answer_start: Tokens = ()
    _opening: _Opening | None = field(default=None, init=False, repr=False)

    @property
    def training_tokens(self) -> int | None:
        return _CPU_TRAINING_TOKENS if self.device.type == "cpu" else None

    def token_embeddings(self) -> torch.Tensor:
        return self.model.embeddings

    def batch_rows(self, input_tokens: int, answers: int, logit_rows: int) -> int:
        model = self.model
        for_a_token = len(model.layers) * 2 * model.key_heads * 2 * len(model.frequencies)
        for_a_token += 8 * model.embeddings.shape[1]  # One layer's work in progress.
        tokens = input_tokens + answers * _ANSWER_TOKENS
        budget = _CPU_BATCH_NUMBERS if self.device.type == "cpu" else _GPU_BATCH_NUMBERS
        return budget // (tokens * for_a_token + 3 * logit_rows * len(model.embeddings))

    def answer_logits(
        self,
        queries: Sequence[Query],
        answers: Sequence[Sequence[Tokens]],
        dropout: torch.Generator | None = None,  # A model that has any is not given to this engine.
    ) -> torch.Tensor:
        pairs = [(q, answer) for q, group in zip(queries, answers, strict=True) for answer in group]
        batch = self._pack([q._replace(tokens=q.tokens + answer[:-1]) for q, answer in pairs])
        nodes = [
            node
            for path, (_, answer) in zip(batch.tree.paths, pairs, strict=True)
            for node in path[len(path) - len(answer) :].tolist()
        ]
        rows = {node: row for row, node in enumerate(dict.fromkeys(nodes))}
        logits = self.model.logits(self._states(batch, list(rows)))
        if len(rows) == len(nodes):
            return logits
        return logits.index_select(0, upload([rows[node] for node in nodes], self.device))

    @torch.no_grad()
    def write(self, queries: Sequence[Query], decoding: Decoding) -> list[Written]:
        batch = self._pack(queries, room=decoding.max_new_tokens - 1)
        kept: list[torch.Tensor] = []
        states = self._states(batch, [path[-1] for path in batch.tree.paths], kept)
        stepper = LlamaStepper(self.model, batch.tree, states, kept, decoding.beams)
        stops = {*self.tokenizer.stop_tokens, *decoding.stop_tokens}
        return search(stepper, len(queries), decoding, stops)

    @torch.no_grad()
    def decoder_activations(self, queries: Sequence[Query]) -> torch.Tensor:
        tree, x, _ = self._pack(queries)
        last, found = upload([path[-1] for path in tree.paths], self.device), []

        def watch(layer: LlamaLayer, states: torch.Tensor) -> None:
            found.append(self.model.gates(layer, states[last]))

        self._run(tree, x, watch=watch)
        return torch.stack(found, dim=1)

    def _pack(self, queries: Sequence[Query], room: int = 0) -> _Batch:
        """A prompt's vectors count as tokens of their own, numbered after the vocabulary."""
        table = self.model.embeddings
        numbers: dict[int, Tokens] = {}
        prompts: list[torch.Tensor] = []
        sequences = []
        for prompt, tokens, place in queries:
            if id(prompt) not in numbers:
                first = len(table) + sum(map(len, prompts))
                numbers[id(prompt)] = tuple(range(first, first + len(prompt)))
                prompts.append(prompt.to(self.device, torch.float32))
            sequences.append(tokens[:place] + numbers[id(prompt)] + tokens[place:])
        require_positions(self.identity.name, self.model.positions, max(map(len, sequences)) + room)
        tree = Tree(sequences)
        is_text = tree.tokens < len(table)
        text = table[upload(tree.tokens[is_text], self.device)].float()
        rows = np.where(is_text, is_text.cumsum() - 1, tree.tokens - len(table) + len(text))
        x = torch.cat([text, *prompts]).index_select(0, upload(rows, self.device))
        opening = queries[0].place + len(queries[0].prompt)
        return _Batch(tree, x, opening if opening <= tree.trunk else 0)

    def _states(
        self, batch: _Batch, wanted: Sequence[int], kept: list[torch.Tensor] | None = None
    ) -> torch.Tensor:
        """In scoring, the opening always has a pass of its own, whether or not the batch before
        left that behind. So no result depends, even in its rounding, on what came before."""
        tree, x, size = batch
        if torch.is_grad_enabled() or not _LEAST_KEPT_TOKENS <= size <= min(wanted):
            return self._run(tree, x, wanted, kept)
        opening = self._opening  # Read once, and replaced whole: other threads use it too.
        if opening is None or not torch.equal(opening.x, x[:size]):  # A prompt changes in place.
            opening = _Opening(x[:size].clone(), [])
            self._run(Tree([tuple(range(size))]), opening.x, [size - 1], opening.kv)
            self._opening = opening
        return self._run(tree, x[size:], wanted, kept, opening.kv)

    def _run(
        self,
        tree: Tree,
        x: torch.Tensor,
        wanted: Sequence[int] | None = None,
        kept: list[torch.Tensor] | None = None,
        past: Sequence[torch.Tensor] = (),
        watch: Callable[[LlamaLayer, torch.Tensor], None] | None = None,
    ) -> torch.Tensor:
        """`x` is the tree's last nodes, and `past` each layer's keys and values for the others."""
        first, model = len(tree) - len(x), self.model
        tiles = make_tiles(tree, first, model.group, self.device, model.embeddings.dtype)

        def attend(number: int, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
            kv = torch.cat([past[number], kv]) if past else kv
            if kept is not None:
                kept.append(kv)
            return tiles(q, kv)

        rows = None if wanted is None else upload(np.array(wanted) - first, self.device)
        return model.run(x, upload(tree.depths[first:], self.device), attend, rows, watch)
