"""Build the engine's model from a loaded `transformers` T5."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from promptgraft.backbones.fast.linear import Builder, FloatLinear, fold
from promptgraft.backbones.t5.feed_forward import FeedForward, SparseFeedForward
from promptgraft.backbones.t5.model import T5, CrossAttention, PositionBias, SelfAttention, T5Layer

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": functional.relu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),  # The same curve, in one kernel.
}


def convert(source: Any, device: torch.device, precision: str) -> T5:
    config = source.requires_grad_(False).config
    build = _T5Builder(config, device, precision)
    # The original T5 shares its head with its embeddings and scales the states down first.
    head_scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
    return T5(
        embeddings=source.get_input_embeddings().weight.to(device, build.dtype, copy=True),
        encoder=[build.layer(block.layer) for block in source.encoder.block],
        encoder_bias=build.position_bias(source.encoder, causal=False),
        encoder_norm=source.encoder.final_layer_norm.weight.to(device, copy=True),
        decoder=[build.layer(block.layer) for block in source.decoder.block],
        decoder_bias=build.position_bias(source.decoder, causal=True),
        head=build.linear(
            source.lm_head.weight, source.decoder.final_layer_norm.weight * head_scale
        ),
        eps=config.layer_norm_epsilon,
        dropout_rate=config.dropout_rate,
        start_token=config.decoder_start_token_id,
        decoding_dtype=build.decoding_dtype,
    )


class _T5Builder(Builder):
    def position_bias(self, stack: Any, causal: bool) -> PositionBias:
        table = stack.block[0].layer[0].SelfAttention.relative_attention_bias.weight
        distance = self.config.relative_attention_max_distance
        return PositionBias(table.to(self.device, self.dtype, copy=True), distance, causal)

    def layer(self, parts: Any) -> T5Layer:
        attention = parts[0].SelfAttention
        fused = torch.cat([attention.q.weight, attention.k.weight, attention.v.weight])
        return T5Layer(
            attention=SelfAttention(
                qkv=self.linear(fused, parts[0].layer_norm.weight),
                out=self.linear(attention.o.weight.clone()),
                heads=self.config.num_heads,
            ),
            cross_attention=self._cross_attention(parts[1]) if len(parts) == 3 else None,
            feed_forward=self._feed_forward(parts[-1]),
        )

    def _cross_attention(self, part: Any) -> CrossAttention:
        def by_head(projection: Any) -> torch.Tensor:
            weight: torch.Tensor = projection.weight.to(self.device, self.dtype, copy=True)
            return weight.view(self.config.num_heads, -1, self.config.d_model)

        cross = part.EncDecAttention
        key, value = by_head(cross.k), by_head(cross.v).mT
        return CrossAttention(
            query=self.linear(cross.q.weight, part.layer_norm.weight),
            key=key,
            value=value,
            out=self.linear(cross.o.weight.clone()),
            stepping=(key.to(self.decoding_dtype), value.to(self.decoding_dtype)),
        )

    def _feed_forward(self, part: Any) -> FeedForward | SparseFeedForward:
        block, norm, gated = part.DenseReluDense, part.layer_norm.weight, self.config.is_gated_act
        up_weight = torch.cat([block.wi_0.weight, block.wi_1.weight]) if gated else block.wi.weight
        down_rows = block.wo.weight.T.contiguous()
        dense = FeedForward(
            up=self.linear(up_weight, norm),
            down=self.linear(down_rows.T),
            activation=_ACTIVATIONS.get(self.config.dense_act_fn, block.act),
            gated=gated,
        )
        plain_relu = self.config.dense_act_fn == "relu" and not gated
        if not (plain_relu and self.device.type == "cpu" and self.dtype == torch.float32):
            return dense
        up_rows = dense.up.weight if isinstance(dense.up, FloatLinear) else fold(up_weight, norm)
        return SparseFeedForward(dense, up_rows, down_rows)
