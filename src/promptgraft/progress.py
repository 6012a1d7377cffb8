"""What a run tells whoever watches it: bars and messages on standard error, and callbacks."""

import html
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

logger = logging.getLogger("promptgraft")
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)

_NOTEBOOK_SECONDS = 0.25  # Between two redrawings.
_LOG_SECONDS = 30.0  # Between two lines.
_SPEED_SECONDS = 3600  # One job of a study can outlast the 30 seconds that Rich looks back.


class _LoggedProgress(Progress):
    """For a pipe or a file: now and then, a line on the outermost bar."""

    def __init__(self) -> None:
        super().__init__(disable=True, speed_estimate_period=_SPEED_SECONDS)
        self._written_at = time.monotonic()

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        bar = self.tasks[0]
        if time.monotonic() - self._written_at >= _LOG_SECONDS and bar.time_remaining:
            done = f"{bar.completed:,.0f} of {bar.total:,.0f}"
            left = timedelta(seconds=bar.time_remaining)
            stderr.print(f"{bar.description}: {done}, about {left} left", soft_wrap=True)
            self._written_at = time.monotonic()


class _NotebookProgress(Progress):
    """It keeps to one output of the cell. Rich's own needs ipywidgets, and leaves one behind for
    each time that it starts."""

    def __init__(self) -> None:
        super().__init__(disable=True)
        self._output: Any = None
        self._drawn_at = -math.inf

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        if time.monotonic() - self._drawn_at >= _NOTEBOOK_SECONDS:
            self._draw()

    def stop(self) -> None:
        if self._output:
            self._draw()

    def _draw(self) -> None:
        bars = "".join(
            f'<div><progress value="{bar.completed}" max="{bar.total}"></progress> '
            f"{html.escape(bar.description)} {bar.completed:,.0f}/{bar.total:,.0f}</div>"
            for bar in self.tasks
        )
        content = {"text/html": bars, "text/plain": ""}
        if self._output:
            self._output.update(content, raw=True)
        else:
            display = import_module("IPython.display").display
            self._output = display(content, raw=True, display_id=True)
        self._drawn_at = time.monotonic()


_display: ContextVar[Progress | None] = ContextVar("display", default=None)


def announce(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logger.warning("%s", warning)


# Whether it applies, the flags or settings that then do nothing, and the reason.
UnusedRule = tuple[bool, Collection[str], str]


def announce_unused(given: Iterable[str], rules: Iterable[UnusedRule]) -> None:
    """Warn once of each given name that has no effect, by the first rule that says so."""
    left = [*given]
    for applies, names, reason in rules:
        if applies and (unused := [name for name in left if name in names]):
            left = [name for name in left if name not in names]
            *others, last = unused
            subject = f"{', '.join(others)} and {last} have" if others else f"{last} has"
            announce([f"{subject} no effect: {reason}."])


@contextmanager
def show_progress(enabled: bool) -> Iterator[None]:
    """Draw every `progress_bar` opened inside this block."""
    display = Progress(disable=True)
    if enabled and stderr.is_jupyter:
        display = _NotebookProgress()
    elif enabled and stderr.is_terminal:
        display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=stderr,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=_SPEED_SECONDS,
        )
    elif enabled:
        display = _LoggedProgress()
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a new bar."""
    display = _display.get() or Progress(disable=True)
    bar = display.add_task(description, total=total, completed=done)
    try:
        yield lambda amount: display.advance(bar, amount)
    finally:
        display.remove_task(bar)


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
