"""Save long work at a bounded interval, so that it can go on after an interruption."""

import hashlib
import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch

from promptgraft.errors import InputError, TrainingError
from promptgraft.outputs import noting_kept_work, write_atomically
from promptgraft.progress import logger

DEFAULT_SECONDS = 30.0

# Part of the checksum. Change it with the saved classes, and older checkpoints are passed over.
_LAYOUT = b"6"
_CHECKSUM_BYTES = 32


class Resumable(Protocol):
    checkpoints: "Checkpoints"

    @property
    def saved_classes(self) -> Sequence[type]:
        """A state may be built of these, and of nothing else."""

    def state(self) -> object: ...

    def restore(self, state: Any) -> None: ...


class Checkpoints:
    def __init__(
        self, earlier: bytes | None, save: Callable[[bytes], None], seconds: float
    ) -> None:
        self._earlier, self._save, self._seconds = earlier, save, seconds
        self._saved_at = time.monotonic()

    @classmethod
    def none(cls) -> "Checkpoints":
        return cls(None, lambda _: None, math.inf)

    def follow(self, work: Resumable) -> None:
        """Put the work where its last checkpoint left it, and from now on save its state."""
        self._state, self._saved_at = work.state, time.monotonic()
        work.checkpoints = self
        if self._earlier is None:
            return
        checksum, content = self._earlier[:_CHECKSUM_BYTES], self._earlier[_CHECKSUM_BYTES:]
        if checksum != _checksum(content):
            logger.warning("A checkpoint is damaged or of another release, so its run starts over.")
            return
        with torch.serialization.safe_globals(list(work.saved_classes)):
            work.restore(torch.load(io.BytesIO(content), weights_only=True))

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds

    def offer(self) -> None:
        if self.due:
            content = io.BytesIO()
            torch.save(self._state(), content)
            self._save(_checksum(content.getvalue()) + content.getvalue())
            self._saved_at = time.monotonic()


def check_interval(seconds: float) -> None:
    if not seconds >= 0:
        raise InputError(f"The time between checkpoints is {seconds}. Give 0 seconds or more.")


@contextmanager
def resuming(work: Resumable, key: str, out: Path | None, seconds: float) -> Iterator[None]:
    """With a checkpoint beside `out`, which its key keeps from any other run. Write the result
    inside this block, since the checkpoint goes at its end."""
    if out is None:
        yield
        return
    path = out.with_name(f".{key}.checkpoint")
    file_checkpoints(path, seconds).follow(work)
    try:
        yield
    except TrainingError:
        path.unlink(missing_ok=True)  # It would lead to the same end.
        raise
    path.unlink(missing_ok=True)


def file_checkpoints(path: Path, seconds: float) -> Checkpoints:
    earlier = path.read_bytes() if path.is_file() else None
    if earlier is not None:
        logger.info("Going on from a checkpoint.")

    def save(content: bytes) -> None:
        with noting_kept_work(path.is_file):
            write_atomically(path, content)

    return Checkpoints(earlier, save, seconds)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(_LAYOUT + content).digest()
