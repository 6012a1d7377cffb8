"""Say whether the engine knows a model, and build its model from a loaded `transformers` one."""

from collections.abc import Callable
from typing import Any

import torch

from promptgraft.backbones.fast.linear import Builder, Linear
from promptgraft.backbones.llama.model import Llama, LlamaLayer

_FAMILY = ("llama", "mistral", "qwen2", "qwen3")
_STATIC_ROTATIONS = ("default", "linear", "llama3", "yarn")  # The others follow a batch's length.


def obstacle(config: Any) -> str | None:
    """Why the engine cannot run this model, if it cannot."""
    if config.model_type not in _FAMILY:
        return f"it is a {config.model_type} model, and not of the T5 or Llama family"
    if (rotation := config.rope_parameters["rope_type"]) not in _STATIC_ROTATIONS:
        return f"its rotary positions are of the type {rotation}"
    window, kinds = (getattr(config, name, None) for name in ("sliding_window", "layer_types"))
    slides = window and (not kinds or "sliding_attention" in kinds)
    if slides and window < config.max_position_embeddings:
        return f"a row could exceed its sliding window of {window:,} tokens"
    if config.attention_dropout:
        return "it has attention dropout"
    if config.hidden_act not in ("silu", "swish"):
        return f"its activation is {config.hidden_act}"
    if not getattr(config, "is_causal", True):
        return "its attention is not causal"
    if getattr(config, "quantization_config", None):
        return "its weights are quantised"
    return None


def convert(source: Any, device: torch.device, precision: str) -> Llama:
    config, body = source.requires_grad_(False).config, source.model
    build = _LlamaBuilder(config, device, precision)
    table, head = body.embed_tokens.weight, source.lm_head.weight
    embeddings = table.to(device, build.dtype, copy=True)
    return Llama(
        embeddings=embeddings,
        layers=[build.layer(layer) for layer in body.layers],
        norm=body.norm.weight.to(device, copy=True),
        head=build.linear(embeddings if head is table else head.clone()),
        frequencies=body.rotary_emb.inv_freq.to(device, torch.float32, copy=True),
        rotary_scale=body.rotary_emb.attention_scaling,
        key_heads=config.num_key_value_heads,
        group=config.num_attention_heads // config.num_key_value_heads,
        eps=config.rms_norm_eps,
        positions=config.max_position_embeddings,
    )


class _LlamaBuilder(Builder):
    def layer(self, source: Any) -> LlamaLayer:
        attention, mlp = source.self_attn, source.mlp
        width, scale = attention.head_dim, attention.scaling
        normed = hasattr(attention, "q_norm")

        def paired(rows: torch.Tensor) -> torch.Tensor:
            """In each head, row i turns with row i + K / 2. Make those two neighbours."""
            return torch.unflatten(rows, 0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)

        def fuse(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            # The scores' scale goes into the queries, and after their norm if they have one.
            return torch.cat([paired(q if normed else q * scale), paired(k), v])

        qk_norm = None
        if normed:
            q = paired(attention.q_norm.weight * scale).expand(self.config.num_attention_heads, -1)
            k = paired(attention.k_norm.weight).expand(self.config.num_key_value_heads, -1)
            qk_norm = torch.cat([q, k]).to(self.device)
        qkv = [attention.q_proj, attention.k_proj, attention.v_proj]
        return LlamaLayer(
            qkv=self._fused(qkv, source.input_layernorm.weight, fuse),
            qk_norm=qk_norm,
            out=self._fused([attention.o_proj]),
            up=self._fused([mlp.gate_proj, mlp.up_proj], source.post_attention_layernorm.weight),
            down=self._fused([mlp.down_proj]),
        )

    def _fused(
        self,
        parts: list[Any],
        norm: torch.Tensor | None = None,
        join: Callable[..., torch.Tensor] = lambda *rows: torch.cat(rows),
    ) -> Linear:
        linear = self.linear(join(*(part.weight for part in parts)), norm)
        if parts[0].bias is None:
            return linear
        bias = join(*(part.bias for part in parts)).to(self.device, self.dtype)
        return lambda x: linear(x) + bias
