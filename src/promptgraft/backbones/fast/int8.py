"""8-bit products on x86 CPUs, forward and backward. They are approximate."""

from functools import cached_property

import torch

from promptgraft.backbones.fast.linear import frozen_product

_TINY = 1e-30
_ZERO_POINT = 128


def weight_levels() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow."""
    return 127 if torch.cpu.get_capabilities().get("avx512_vnni") else 63


class Int8Linear:
    """Weights are scaled for each output, and activations for each token.

    The norm's weight is applied to the input and not folded in, because it is what tames the few
    huge channels of the residual stream. Left as they are, they would round the others to zero.
    """

    def __init__(self, weight: torch.Tensor, norm: torch.Tensor | None) -> None:
        self._norm = None if norm is None else norm.clone()
        self._scales = weight.abs().amax(1).clamp(min=_TINY) / weight_levels()
        self._whole = (weight / self._scales[:, None]).round().to(torch.int8)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return frozen_product(x, self)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._ahead(x if self._norm is None else x * self._norm)

    def backward(self, grad: torch.Tensor) -> torch.Tensor:
        return self._back(grad * self._scales)

    # Packed on first use: scoring never goes backward, and sparse blocks rarely go dense.
    @cached_property
    def _ahead(self) -> "_Packed":
        return _Packed(self._whole, self._scales)

    @cached_property
    def _back(self) -> "_Packed":
        ones = torch.ones(self._whole.shape[1])
        return _Packed(self._whole.T, ones if self._norm is None else self._norm)


class _Packed:
    """oneDNN's kernel. `torch._int_mm` falls back to a scalar loop on CPUs without VNNI."""

    def __init__(self, whole: torch.Tensor, scales: torch.Tensor) -> None:
        self._weight = torch.ops.onednn.qlinear_prepack(whole.contiguous(), None)
        self._scales, self._zero_points = scales, torch.zeros(len(scales), dtype=torch.int64)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        step = torch.maximum(x.amax(1, True), -x.amin(1, True)).clamp_(min=_TINY).div_(127)
        # The cast rounds down, so a half is added first.
        whole = torch.addcdiv(torch.tensor(_ZERO_POINT + 0.5), x, step).to(torch.uint8)
        y: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            *(whole, 1.0, _ZERO_POINT),
            *(self._weight, self._scales, self._zero_points, None),
            *(1.0, 0, torch.float32),  # The output's scale, zero point and type.
            *("none", [], ""),  # No fused activation.
        )
        return y.mul_(step)
