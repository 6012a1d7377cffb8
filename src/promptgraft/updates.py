"""What a run tells whoever watches it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Update:
    """After a step it has `train_loss`. After a validation it has `loss`, `em` or `f1`."""

    start: str | None  # The run's, or None for a fresh prompt.
    step: int
    total_steps: int  # The most that the run can take.
    folds: bool = False  # From the folds that choose the steps, and not from the final run.
    train_loss: float | None = None
    loss: float | None = None
    em: float | None = None
    f1: float | None = None


Callback = Callable[[Update], object]

_callbacks: ContextVar[tuple[Callback, ...]] = ContextVar("callbacks", default=())


@contextmanager
def watching(*callbacks: Callback) -> Iterator[None]:
    token = _callbacks.set(callbacks)
    try:
        yield
    finally:
        _callbacks.reset(token)


def is_watched() -> bool:
    return bool(_callbacks.get())


def notify(update: Update) -> None:
    callbacks = _callbacks.get()
    with watching():  # A callback may train too, and must not be told of that.
        for callback in callbacks:
            callback(update)
