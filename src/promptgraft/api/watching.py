"""Hand a run's updates to the caller's function and to TensorBoard."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from promptgraft.api.tasks import PathLike
from promptgraft.errors import InputError
from promptgraft.outputs import check_writable
from promptgraft.progress import Callback, Update, watching

_TAGS = {
    "train_loss": "train/loss",
    "loss": "validation/loss",
    "em": "validation/em",
    "f1": "validation/f1",
}


def check_watchers(callback: Callback | None, log_dir: PathLike | None) -> None:
    if callback is not None and not callable(callback):
        raise InputError(f"callback is {callback!r:.80}. Give a function of one Update.")
    if log_dir is None:
        return
    if find_spec("tensorboard") is None:
        raise InputError(
            "--log-dir needs TensorBoard. Install promptgraft with its tensorboard extra, as in "
            "pip install '.[tensorboard]', or leave the flag out."
        )
    check_writable(Path(log_dir).expanduser() / "events", overwrite=True)


@contextmanager
def watched(callback: Callback | None, log_dir: PathLike | None) -> Iterator[None]:
    with ExitStack() as writers:
        log = None if log_dir is None else _logger(Path(log_dir).expanduser(), writers)
        with watching(*(watcher for watcher in (log, callback) if watcher is not None)):
            yield


def _logger(folder: Path, writers: ExitStack) -> Callback:
    """Each start, and its folds, is one of TensorBoard's runs."""
    from torch.utils.tensorboard import SummaryWriter

    taken: set[str] = set()

    @cache
    def writer(start: str | None, folds: bool) -> SummaryWriter:
        name = re.sub(r"\W+", "-", start or "fresh").strip("-")[-100:] + "-folds" * folds
        while name in taken or not name:
            name += "_"
        taken.add(name)
        opened: SummaryWriter = writers.enter_context(SummaryWriter(folder / name, flush_secs=10))
        return opened

    def log(update: Update) -> None:
        for name, tag in _TAGS.items():
            if (value := getattr(update, name)) is not None:
                writer(update.start, update.folds).add_scalar(tag, value, update.step)

    return log
