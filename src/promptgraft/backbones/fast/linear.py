"""Products with weights that never change, so the backward pass needs nothing saved."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.nn import functional

_FEW_TOKENS = 64  # Up to here, as in decoding, BLAS is faster with the weight on the left.
_PACKED_TOKENS = 128  # Up to here, much of a product's time goes on rearranging its weight.
_PACKED_NUMBERS = 2**22  # No larger weight is held twice, so a large model's memory does not grow.
_LOOPED_WORK = 2**21  # Multiplications that repay a call of oneDNN.

# oneDNN and torch each keep up to 1,024 compiled kernels, one for each shape. Packed batches
# seldom repeat a token count, so memory would grow with the steps. A pass needs a few dozen.
# Both variables are read when the first kernel is made.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

_TINY = 1e-30
_ZERO_POINT = 128

# From [tokens, inputs] to [tokens, outputs], differentiable in its input.
Linear = Callable[[torch.Tensor], torch.Tensor]


def fold(weight: torch.Tensor, norm: torch.Tensor | None) -> torch.Tensor:
    """A weight [outputs, inputs] that also does the work of the norm's weight before it."""
    return weight if norm is None else weight * norm


class FloatLinear:
    def __init__(
        self,
        weight: torch.Tensor,
        norm: torch.Tensor | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.weight = fold(weight, norm).to(device, dtype)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self.weight.dtype)
        if len(x) <= _FEW_TOKENS and x.device.type == "cpu":
            return (self.weight @ x.T).T.contiguous()
        return functional.linear(x, self.weight)


class OneDnnLinear(FloatLinear):
    """For float32 with AVX-512, which torch's own BLAS leaves unused on AMD's processors."""

    @staticmethod
    def usable(device: torch.device, dtype: torch.dtype) -> bool:
        wide = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_f")
        return bool(wide and dtype == torch.float32 and torch.backends.mkldnn.enabled)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        small = len(x) <= _PACKED_TOKENS and self.weight.numel() <= _PACKED_NUMBERS
        if small and not torch.is_grad_enabled():
            return _times_transposed(x, self._packed)
        return frozen_product(x, self)

    @cached_property
    def _packed(self) -> torch.Tensor:
        """In the kernel's own order. Only forward passes can read it."""
        packed: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight, _PACKED_TOKENS)
        return packed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if len(x) <= _FEW_TOKENS:
            return _times_transposed(self.weight, x).T.contiguous()
        return _times_transposed(x, self.weight)

    def backward(self, grad: torch.Tensor) -> torch.Tensor:
        return _times_transposed(grad, self.weight.T)


def products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`torch.bmm` with no gradient. It is for shapes that recur: oneDNN compiles each new one."""
    large = left.shape[1] * right.shape[1] * right.shape[2] >= _LOOPED_WORK
    if not (large and OneDnnLinear.usable(left.device, left.dtype)):
        return torch.bmm(left, right)
    return torch.stack([_times_transposed(a, b.T) for a, b in zip(left, right, strict=True)])


def _times_transposed(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    y: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return y


def frozen_product(x: torch.Tensor, linear: "OneDnnLinear | Int8Linear") -> torch.Tensor:
    """For kernels that autograd does not know."""
    if not x.requires_grad:
        return linear.forward(x)
    y: torch.Tensor = _Product.apply(x, linear)  # type: ignore[no-untyped-call]
    return y


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, linear: "OneDnnLinear | Int8Linear") -> torch.Tensor:
        ctx.linear = linear
        return linear.forward(x)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.linear.backward(grad), None


def _weight_levels() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow."""
    return 127 if torch.cpu.get_capabilities().get("avx512_vnni") else 63


class Int8Linear:
    """Approximate 8-bit products on x86 CPUs, forward and backward. Weights are scaled for each
    output, and activations for each token.

    The norm's weight is applied to the input and not folded in, because it is what tames the few
    huge channels of the residual stream. Left as they are, they would round the others to zero.
    """

    def __init__(self, weight: torch.Tensor, norm: torch.Tensor | None) -> None:
        self._norm = None if norm is None else norm.clone()
        self._scales = weight.abs().amax(1).clamp(min=_TINY) / _weight_levels()
        self._whole = (weight / self._scales[:, None]).round().to(torch.int8)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return frozen_product(x, self)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._ahead(x if self._norm is None else x * self._norm)

    def backward(self, grad: torch.Tensor) -> torch.Tensor:
        return self._back(grad * self._scales)

    # Packed on first use: scoring never goes backward, and sparse blocks rarely go dense.
    @cached_property
    def _ahead(self) -> "_Int8Kernel":
        return _Int8Kernel(self._whole, self._scales)

    @cached_property
    def _back(self) -> "_Int8Kernel":
        ones = torch.ones(self._whole.shape[1])
        return _Int8Kernel(self._whole.T, ones if self._norm is None else self._norm)


class _Int8Kernel:
    """oneDNN's kernel. `torch._int_mm` falls back to a scalar loop on CPUs without VNNI."""

    def __init__(self, whole: torch.Tensor, scales: torch.Tensor) -> None:
        self._weight = torch.ops.onednn.qlinear_prepack(whole.contiguous(), None)
        self._scales, self._zero_points = scales, torch.zeros(len(scales), dtype=torch.int64)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        step = torch.maximum(x.amax(1, True), -x.amin(1, True)).clamp_(min=_TINY).div_(127)
        # The cast rounds down, so a half is added first.
        whole = torch.addcdiv(torch.tensor(_ZERO_POINT + 0.5), x, step).to(torch.uint8)
        y: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            whole,
            1.0,  # The input's scale.
            _ZERO_POINT,
            self._weight,
            self._scales,
            self._zero_points,
            None,  # No bias.
            1.0,  # The output's scale, then its zero point and type.
            0,
            torch.float32,
            "none",  # No fused activation, and so no arguments for one.
            [],
            "",
        )
        return y.mul_(step)


@dataclass(frozen=True)
class Builder:
    """Turns a checkpoint's tensors into an engine's. An engine copies every tensor: a view would
    keep the whole checkpoint file in memory."""

    config: Any
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def decoding_dtype(self) -> torch.dtype:
        """For attention while decoding. Under int8, float32 would take most of the time."""
        rough = self.precision == "int8" and torch.cpu.get_capabilities().get("avx512_bf16")
        return torch.bfloat16 if rough else self.dtype

    def linear(self, weight: torch.Tensor, norm: torch.Tensor | None = None) -> Linear:
        """Without a norm to fold in, it may hold `weight` itself."""
        if self.precision == "int8":
            return Int8Linear(weight, norm)
        kind = OneDnnLinear if OneDnnLinear.usable(self.device, self.dtype) else FloatLinear
        return kind(weight, norm, self.device, self.dtype)
