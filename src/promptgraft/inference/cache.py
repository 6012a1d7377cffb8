"""Compute no loss and no answer twice.

A search meets the same prompt on the same rows when it screens, when it races and when it
reports. What it has found is also part of its checkpoint.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.prompts.prompt import tensor_digest

_Work = TypeVar("_Work", bound=tuple[Query, object])
_Result = TypeVar("_Result")


class Cache(NamedTuple):
    found: dict[str, Any]
    grown: Callable[[], None]  # Called after each addition.


_cache: ContextVar[Cache | None] = ContextVar("cache", default=None)


@contextmanager
def caching(cache: Cache | None) -> Iterator[None]:
    """Only for frozen models: a LoRA's identity does not change as it trains."""
    token = _cache.set(cache)
    try:
        yield
    finally:
        _cache.reset(token)


def cached(
    backbone: Backbone, work: Sequence[_Work], compute: Callable[[Sequence[_Work]], list[_Result]]
) -> list[_Result]:
    """Beside each query stands all else that its result depends on, as its `repr` shows it."""
    if (cache := _cache.get()) is None:
        return compute(work)
    digests = {prompt: tensor_digest(prompt) for prompt in {query.prompt for query, _ in work}}
    texts = (repr([backbone.identity.weights, digests[q.prompt], q[1:], how]) for q, how in work)
    keys = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    if new := {key: item for key, item in zip(keys, work, strict=True) if key not in cache.found}:
        cache.found.update(zip(new, compute([*new.values()]), strict=True))
        cache.grown()
    return [cache.found[key] for key in keys]
