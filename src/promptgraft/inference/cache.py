"""Compute no loss and no answer twice.

A search meets the same prompt on the same rows when it screens, when it races and when it
reports. What it has found is also part of its checkpoint.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.prompt import tensor_digest

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Memo(NamedTuple):
    found: dict[str, Any]
    grown: Callable[[], None]


_memo: ContextVar[_Memo | None] = ContextVar("memo", default=None)


@contextmanager
def _using(memo: _Memo | None) -> Iterator[None]:
    token = _memo.set(memo)
    try:
        yield
    finally:
        _memo.reset(token)


def remembering(found: dict[str, Any], grown: Callable[[], None]) -> AbstractContextManager[None]:
    """Only for frozen models: a LoRA's identity does not change as it trains."""
    return _using(_Memo(found, grown))


def unremembered() -> AbstractContextManager[None]:
    """For work inside a training step, in the middle of which no checkpoint may be saved."""
    return _using(None)


def recalled(
    backbone: Backbone,
    prompt: torch.Tensor,
    how: object,
    items: Sequence[_Item],
    compute: Callable[[Sequence[_Item]], list[_Result]],
) -> list[_Result]:
    """`how` and each item must show in their `repr` all else that the result depends on."""
    if (memo := _memo.get()) is None:
        return compute(items)
    shared = repr([backbone.identity.weights, tensor_digest(prompt), how])
    keys = [hashlib.sha256(f"{shared}{item!r}".encode()).hexdigest() for item in items]
    if new := {key: item for key, item in zip(keys, items, strict=True) if key not in memo.found}:
        memo.found.update(zip(new, compute([*new.values()]), strict=True))
        memo.grown()
    return [memo.found[key] for key in keys]
