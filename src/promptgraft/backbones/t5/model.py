"""T5 over packed tokens. It needs only torch; `weights.py` fills it from a checkpoint.

Shapes: N encoder tokens, M decoder tokens, B sequences, H heads, K head width, D model width.
The residual stream is float32 in every precision.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from promptgraft.backbones.fast.linear import Linear, products
from promptgraft.backbones.fast.ops import NO_DROPOUT, Dropout, attend, normalize
from promptgraft.backbones.fast.packing import Packing, Padded, make_packing
from promptgraft.backbones.t5.feed_forward import FeedForward, SparseFeedForward


class PositionBias:
    """Built once for the longest sequence so far. A shorter one's bias is its top left corner."""

    def __init__(self, table: torch.Tensor, max_distance: int, causal: bool) -> None:
        self._table, self._max_distance, self._causal = table, max_distance, causal  # [buckets, H]
        self._bias = table.new_empty(1, table.shape[1], 0, 0)

    def __call__(self, length: int) -> torch.Tensor:
        """[1, H, length, length]"""
        bias = self._bias  # Read once: another thread may put a shorter one there.
        if length > bias.shape[-1]:
            bias = self._bias = self._build(64 * math.ceil(length / 64))
        return bias[..., :length, :length]

    def _build(self, length: int) -> torch.Tensor:
        # On the CPU whatever the device: a logarithm that rounds otherwise would move a bucket.
        offset = torch.arange(length) - torch.arange(length)[:, None]  # Key minus query.
        side = len(self._table) if self._causal else len(self._table) // 2
        exact, distance = side // 2, offset.abs()
        spread = (distance.clamp(min=1) / exact).log() / math.log(self._max_distance / exact)
        far = (exact + (spread * (side - exact)).long()).clamp(max=side - 1)
        buckets = torch.where(distance < exact, distance, far)
        ahead = (offset > 0).to(self._table.device)
        buckets = buckets.to(self._table.device)
        if self._causal:
            bias = self._table[buckets].masked_fill(ahead[..., None], -math.inf)
        else:
            bias = self._table[buckets + side * ahead]
        return bias.permute(2, 0, 1).contiguous()[None]


@dataclass(frozen=True)
class SelfAttention:
    qkv: Linear
    out: Linear
    heads: int

    def __call__(
        self, x: torch.Tensor, packing: Packing, biases: Sequence[torch.Tensor], drop: Dropout
    ) -> torch.Tensor:
        blocks, drops = [], drop.by_head(self.heads).parts(packing.split)
        for block, bias in zip(packing.split(self.qkv(x)), biases, strict=True):
            drop = next(drops).arranged(lambda keys: keys.mT)
            q, k, v = block.unflatten(-1, (3, self.heads, -1)).unbind(2)  # [B, length, H, K]
            mixed = attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), bias, drop)
            blocks.append(mixed.transpose(1, 2).flatten(2))
        return self.out(packing.join(blocks))

    def step(
        self, x: torch.Tensor, past: torch.Tensor | None, bias: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One new token for each sequence. `past` holds keys and values: [B, 2, H, length, K]."""
        qkv = self.qkv(x).view(len(x), 3, self.heads, 1, -1)
        past = qkv[:, 1:] if past is None else torch.cat([past, qkv[:, 1:]], dim=3)
        return self.out(
            attend(qkv[:, 0], past[:, 0], past[:, 1], bias, NO_DROPOUT).flatten(1)
        ), past


class Memory:
    """The encoder's output, laid out for decoder tokens that lie packed in the same order."""

    def __init__(
        self, states: torch.Tensor, lengths: Sequence[int], readers: Sequence[int]
    ) -> None:
        packing = make_packing(lengths, readers, states.device)
        self.blocks = packing.split(states)  # [B, length, D]
        self.key_mask = packing.key_mask
        self.readers = make_packing(readers, lengths, states.device)


class Block(NamedTuple):
    """The encoder's output in decoding: padded, so that every step's products have one shape."""

    states: torch.Tensor  # [B, length, D]
    key_mask: torch.Tensor  # [B, 1, length]
    readers: Packing  # One block too.


@dataclass(frozen=True)
class CrossAttention:
    """Answers are short, so the key and value projections are applied on the answer's side.

    q . (Wk e) = (Wk' q) . e, and the weighted sum of Wv e is Wv times the weighted sum of e. No
    encoder token is projected, and every beam, option and layer reads the same states.
    """

    query: Linear
    key: torch.Tensor  # [H, K, D]
    value: torch.Tensor  # [H, D, K]
    out: Linear
    stepping: tuple[torch.Tensor, torch.Tensor]  # `key` and `value`, in decoding's type.

    def __call__(self, x: torch.Tensor, memory: Memory, drop: Dropout) -> torch.Tensor:
        heads = len(self.key)
        q = self.query(x).unflatten(1, (heads, -1)).transpose(0, 1)  # [H, M, K]
        q = (q @ self.key).transpose(0, 1).contiguous()  # [M, H, D]
        blocks, drops = [], drop.by_head(heads).parts(memory.readers.split)
        for block, states in zip(memory.readers.split(q), memory.blocks, strict=True):
            scores = torch.bmm(block.flatten(1, 2), states.mT)  # [B, readers x H, length]
            if memory.key_mask is not None:
                scores = scores + memory.key_mask
            drop = next(drops).arranged(lambda keys: keys.flatten(1))
            weights = drop(scores.softmax(-1)).to(states.dtype)
            blocks.append(torch.bmm(weights, states).unflatten(1, (-1, heads)))
        mixed = memory.readers.join(blocks).transpose(0, 1) @ self.value  # [H, M, K]
        return self.out(mixed.transpose(0, 1).flatten(1))

    def step(self, x: torch.Tensor, block: Block) -> torch.Tensor:
        (key, value), heads = self.stepping, len(self.key)
        q = self.query(x).unflatten(1, (heads, -1)).transpose(0, 1).to(key.dtype).contiguous()
        (q,) = block.readers.split(products(q, key).transpose(0, 1))  # [B, readers, H, D]
        scores = products(q.flatten(1, 2), block.states.mT) + block.key_mask
        mixed = products(scores.softmax(-1).to(key.dtype), block.states)
        mixed = block.readers.join([mixed.unflatten(1, (-1, heads))]).transpose(0, 1)
        return self.out(products(mixed.contiguous(), value).transpose(0, 1).flatten(1).float())


@dataclass(frozen=True)
class T5Layer:
    attention: SelfAttention
    cross_attention: CrossAttention | None
    feed_forward: FeedForward | SparseFeedForward


@dataclass(frozen=True)
class T5:
    embeddings: torch.Tensor  # [vocabulary, D]
    encoder: list[T5Layer]
    encoder_bias: PositionBias
    encoder_norm: torch.Tensor
    decoder: list[T5Layer]
    decoder_bias: PositionBias
    head: Linear
    eps: float
    dropout_rate: float
    start_token: int
    decoding_dtype: torch.dtype

    def encode(self, x: torch.Tensor, lengths: Sequence[int], drop: Dropout) -> torch.Tensor:
        """[N, D] embeddings to [N, D] states."""
        packing = make_packing(lengths, lengths, x.device)
        biases = [self.encoder_bias(block.shape[1]) for block in packing.split(x.detach()[:, :0])]
        if packing.key_mask is not None:
            biases = [bias + packing.key_mask[:, None].to(bias.dtype) for bias in biases]
        new = drop.at_each_place().__next__
        x = new()(x)
        for layer in self.encoder:
            x = x + new()(layer.attention(normalize(x, self.eps), packing, biases, new()))
            x = x + new()(layer.feed_forward(normalize(x, self.eps), new()))
        return new()(normalize(x, self.eps) * self.encoder_norm).to(self.embeddings.dtype)

    def decode(
        self, tokens: torch.Tensor, lengths: Sequence[int], memory: Memory, drop: Dropout
    ) -> torch.Tensor:
        """[M] packed answers, each after its start token, to [M, vocabulary] logits."""
        packing = Padded(lengths, tokens.device)  # The causal bias already hides the padding.
        biases = [self.decoder_bias(max(lengths))]
        new = drop.at_each_place().__next__
        x = new()(self.embeddings[tokens].float())
        for layer in self.decoder:
            x = x + new()(layer.attention(normalize(x, self.eps), packing, biases, new()))
            assert layer.cross_attention is not None
            x = x + new()(layer.cross_attention(normalize(x, self.eps), memory, new()))
            x = x + new()(layer.feed_forward(normalize(x, self.eps), new()))
        return self.head(new()(normalize(x, self.eps))).float()

    def decode_step(
        self, tokens: torch.Tensor, past: Sequence[torch.Tensor], block: Block
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The logits after one more token for each sequence, and each layer's longer past."""
        bias = self.decoder_bias(past[0].shape[3] + 1 if past else 1)[:, :, -1:]
        x, present = self.embeddings[tokens].float(), []
        for index, layer in enumerate(self.decoder):
            mixed, keys_and_values = layer.attention.step(
                normalize(x, self.eps), past[index] if past else None, bias
            )
            present.append(keys_and_values)
            assert layer.cross_attention is not None
            x = x + mixed
            x = x + layer.cross_attention.step(normalize(x, self.eps), block)
            x = x + layer.feed_forward(normalize(x, self.eps), NO_DROPOUT)
        return self.head(normalize(x, self.eps)).float(), present

    def first_activations(self, count: int, memory: Memory) -> torch.Tensor:
        """[B, layers, neurons]: the feed-forward pre-activations at the start token."""
        x, found = self.embeddings[self.start_token].float().expand(count, -1), []
        for layer in self.decoder:
            assert layer.cross_attention is not None
            x = x + layer.attention.step(normalize(x, self.eps), None, self.decoder_bias(1))[0]
            x = x + layer.cross_attention(normalize(x, self.eps), memory, NO_DROPOUT)
            found.append(layer.feed_forward.pre_activations(normalize(x, self.eps)))
            x = x + layer.feed_forward(normalize(x, self.eps), NO_DROPOUT)
        return torch.stack(found, dim=1).float()
