"""From a path to its bytes, its text and its lines, whatever the file's kind."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from promptgraft.data.options import ReadOptions
from promptgraft.errors import InputError

_MAX_UNPACKED_BYTES = 2_000_000_000  # Of a gzip file or a workbook.
_MAX_PACKING_RATIO = 200  # Prose packs about 4 to 1, and one repeated byte 1,000 to 1.
_FREELY_UNPACKED_BYTES = 64_000_000  # Up to here the ratio does not matter.


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield _open_gzip(file, str(path)) if path.suffix.lower() == ".gz" else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check the file, or copy it again."
        ) from None


def decode_text(content: bytes, path: Path, options: ReadOptions) -> str:
    try:
        return content.decode(options.encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not {error.encoding.upper()} text. Save the file as UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None


def _open_gzip(packed: BinaryIO, name: str) -> gzip.GzipFile:
    """Measured by unpacking it once: the size that it states can be false, and wraps at 4 GB."""
    file = gzip.GzipFile(fileobj=packed)
    while file.read(2**20):
        check_unpacked_size(file.tell(), packed.tell(), name)
    file.seek(0)
    return file


def check_unpacked_size(unpacked: int, packed: int, name: str) -> None:
    """Refuse a packed file that would fill the memory, before any of it is kept."""
    if unpacked > _MAX_UNPACKED_BYTES:
        limit = f"{_MAX_UNPACKED_BYTES / 1e9:g} GB"
    elif unpacked > max(_FREELY_UNPACKED_BYTES, _MAX_PACKING_RATIO * packed):
        limit = f"{_FREELY_UNPACKED_BYTES / 1e6:g} MB at over {_MAX_PACKING_RATIO} times its size"
    else:
        return
    raise InputError(
        f"{name} unpacks past the limit of {limit}. If it is sound, unpack it yourself, or save "
        "it as a plain .csv or .jsonl file."
    )


def lines_of(text: str) -> Iterator[str]:
    """Each with its LF, CRLF or CR.

    `io.StringIO` would copy the text at four bytes a character, a regular expression is many times
    slower, and `str.splitlines` also splits at U+2028, which a cell may hold.
    """
    start = after_feed = 0
    while start < len(text):
        if after_feed <= start:
            after_feed = text.find("\n", start) + 1 or len(text)
        after_return = text.find("\r", start, after_feed) + 1
        end = (
            after_return if after_return and not text.startswith("\n", after_return) else after_feed
        )
        yield text[start:end]
        start = end
