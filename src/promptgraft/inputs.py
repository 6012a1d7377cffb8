"""Say what is wrong with a path that a caller gave."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptgraft.errors import InputError

_BAD_PATH = (errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def check_file(path: Path, kind: str = "file") -> None:
    """It is not opened, since a pipe can be read only once."""
    with naming_bad_paths():
        try:
            path.stat()
        except FileNotFoundError:
            raise InputError(f"{path}: no such {kind}. Check the path.") from None
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    check_readable(path)


def check_readable(path: Path, *patterns: str) -> None:
    """In a folder, also the files that match. Ask before a library does: several take a file that
    they may not read for a missing or a damaged one."""
    mode = os.R_OK | os.X_OK if path.is_dir() else os.R_OK
    if not os.access(path, mode):
        raise InputError(f"You have no permission to read {path}. Change that, or give a copy.")
    for pattern in patterns:
        for file in filter(Path.exists, path.glob(pattern)):
            check_readable(file)


@contextmanager
def naming_bad_paths() -> Iterator[None]:
    """The system's refusal of a path is the caller's to mend, wherever it comes up."""
    try:
        yield
    except OSError as error:
        if error.errno not in _BAD_PATH or not error.filename:
            raise
        raise InputError(
            f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None
