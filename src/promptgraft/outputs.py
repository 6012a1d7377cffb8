"""Write files so that nothing is overwritten unasked and nothing is left half-written."""

import csv
import errno
import hashlib
import io
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from promptgraft.errors import InputError

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_KEPT = " The work saved so far is kept."
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def check_writable(path: Path, overwrite: bool) -> None:
    """Fail now, before the long work whose result goes to `path`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Name another file, or pass --overwrite.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder. Name another.")


@contextmanager
def claim(path: Path | None, *, is_folder: bool = False) -> Iterator[None]:
    """Keep other commands from this output. Claim it before checking whether it exists, or
    another command could finish in between."""
    if path is None:
        yield
        return
    real = path.resolve()
    if is_folder and real.is_file():
        raise InputError(f"{path} is a file. Name a folder.")
    folder = real if is_folder else real.parent
    name = "" if is_folder else f".{hashlib.sha256(os.fsencode(real.name)).hexdigest()[:16]}"
    made = [place for place in (folder, *folder.parents) if not place.exists()]
    lock = FileLock(folder / f"{name}.promptgraft.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing {path}. Wait, or name another.") from None
    except OSError as error:
        if error.errno in _FULL_DISK:
            raise
        raise InputError(
            f"Cannot write {path}: {folder} is not a writable folder. Name another."
        ) from None
    try:
        yield
    finally:
        # While it is held: filelock then tells a rival that opened it just now to open it anew.
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()
        with suppress(OSError):
            for place in made:
                place.rmdir()  # Only if nothing was written.


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        fix = " Free some space, and run the same command." if error.errno in _FULL_DISK else ""
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}.{fix}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def noting_kept_work(is_kept: Callable[[], bool]) -> Iterator[None]:
    """After a full disk, say so if the same command will find work to go on from."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL_DISK or not is_kept():
            raise
        cause = str(error.strerror).removesuffix(_KEPT).removesuffix(".")  # These may be nested.
        raise OSError(error.errno, f"{cause}.{_KEPT}") from None


def looks_like_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NEGATIVE_NUMBER.fullmatch(text)


def csv_text(rows: Iterable[Iterable[object]], digits: int) -> str:
    def safe(value: object) -> object:
        if isinstance(value, float):
            return f"{value:z.{digits}f}"
        if isinstance(value, str) and looks_like_formula(value):
            return f"'{value}"  # Or a spreadsheet would run it.
        return value

    def line(row: Iterable[object]) -> str:
        # The writer quotes only the characters of its own line ending, so it must have both.
        text = io.StringIO()
        csv.writer(text, lineterminator="\r\n").writerow(map(safe, row))
        return text.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(line, rows))
