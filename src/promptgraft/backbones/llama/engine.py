"""The engine behind the `Backbone` protocol."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from promptgraft.backbones.fast.packing import Padded, upload
from promptgraft.backbones.fast.search import search
from promptgraft.backbones.llama.attention import Tree, make_tiles
from promptgraft.backbones.llama.model import Llama, LlamaLayer
from promptgraft.backbones.protocol import Decoding, LoadedModel, Query, Written, require_positions
from promptgraft.backbones.tokenizer import CausalText
from promptgraft.text.tokens import Tokens

_CPU_BATCH_NUMBERS = 2**28  # Keys, values and logits in one scoring batch: 1 GB.
_GPU_BATCH_NUMBERS = 2**30
_ANSWER_TOKENS = 16  # Allowed for in that, for each beam or option.
_LEAST_KEPT_TOKENS = 8  # A shorter opening is not worth a pass of its own.

_ROOM_STEPS = 16  # The blocks grow by this many steps at a time.
_LEAST_LIVE = 0.6  # Copying the blocks costs a few steps' attention, so it waits for this share.


class _Batch(NamedTuple):
    tree: Tree
    x: torch.Tensor  # [nodes, D]
    opening: int  # The nodes up to the end of the prompt, if every query begins with those.


class _Opening(NamedTuple):
    x: torch.Tensor
    kv: list[torch.Tensor]


class LlamaEngine(LoadedModel):
    model: Llama
    tokenizer: CausalText
    engine = "fast"
    shares_prefix = True
    answer_start: Tokens = ()
    cpu_training_tokens = 1536  # Each further part redoes the prompt.
    _opening: _Opening | None = None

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
        self, queries: Sequence[Query], answers: Sequence[Sequence[Tokens]]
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
        for prompt, tokens, place, _ in queries:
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


class LlamaStepper:
    """The keys and values of decoding: one copy of the inputs' trunk, and each one's branch.

    An input's beams write into the same block, and a mask says which entries each one sees. So
    nothing is copied when beams change places. Shapes: B inputs, R beams, and those of `model.py`.
    """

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
