"""Refuse a packed file that would fill the memory, before any of it is kept."""

import gzip
from typing import BinaryIO

from promptgraft.data.limits import FREELY_UNPACKED_BYTES, MAX_PACKING_RATIO, MAX_UNPACKED_BYTES
from promptgraft.errors import InputError


def open_gzip(packed: BinaryIO, name: str) -> gzip.GzipFile:
    """Measured by unpacking it once: the size that it states can be false, and wraps at 4 GB."""
    file = gzip.GzipFile(fileobj=packed)
    while file.read(2**20):
        check_unpacked_size(file.tell(), packed.tell(), name)
    file.seek(0)
    return file


def check_unpacked_size(unpacked: int, packed: int, name: str) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES / 1e9:g} GB"
    elif unpacked > max(FREELY_UNPACKED_BYTES, MAX_PACKING_RATIO * packed):
        limit = f"{FREELY_UNPACKED_BYTES / 1e6:g} MB at over {MAX_PACKING_RATIO} times its size"
    else:
        return
    raise InputError(
        f"{name} unpacks past the limit of {limit}. If it is sound, unpack it yourself, or save "
        "it as a plain .csv or .jsonl file."
    )
