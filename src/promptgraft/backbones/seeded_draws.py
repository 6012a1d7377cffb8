"""Make a `transformers` model draw its random numbers from a given generator."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class SeededDraws(TorchFunctionMode):
    """Inside it, and in this thread alone, torch's global generator is left untouched."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout:
            return self._dropout(*args, **kwargs)
        if func is functional.scaled_dot_product_attention:
            return self._attention(*args, **kwargs)
        if func is torch.rand:  # Whether to skip a layer.
            kwargs = {**kwargs, "generator": self._generator, "device": self._generator.device}
        if func is torch.Tensor.uniform_:  # The noise before a choice of experts.
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)

    def _dropout(
        self, x: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        if not (training and p):
            return x
        kept = torch.empty_like(x).bernoulli_(1 - p, generator=self._generator).div_(1 - p or 1)
        return x.mul_(kept) if inplace else x * kept

    def _attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        if not dropout_p:
            return functional.scaled_dot_product_attention(
                query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa
            )
        if enable_gqa:
            group = query.shape[-3] // key.shape[-3]
            key, value = (part.repeat_interleave(group, -3) for part in (key, value))
        root = math.sqrt(query.shape[-1] ** -0.5 if scale is None else scale)
        scores = (query.float() * root) @ (key.float().mT * root)
        if is_causal:
            attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
        elif attn_mask is not None:
            scores = scores + attn_mask
        return (self._dropout(scores.softmax(-1), dropout_p) @ value.float()).to(value.dtype)
