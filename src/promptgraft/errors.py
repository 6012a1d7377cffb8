"""The two ways a call fails on purpose."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches

MEMORY_FIX = "Lower micro_batch_size or max_input_tokens."
# Outside CUDA's own allocator, torch raises a plain RuntimeError with one of these.
_FAILED_ALLOCATION = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
    r"|(CUDA|HIP)( driver)? error: out of memory|MPS backend out of memory|_STATUS_ALLOC_FAILED"
    r"|unable to mmap .*Cannot allocate memory"
)


class InputError(ValueError):
    """A mistake in what the caller gave. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """Training or scoring began and could not go on."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


def memory_advice(error: BaseException) -> str | None:
    """What to tell the user, if the error is a lack of memory."""
    cause = first_line(error)
    if (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # torch's, which this layer cannot import.
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and _FAILED_ALLOCATION.search(cause))
    ):
        return f"Out of memory. {MEMORY_FIX} {cause}".strip()
    return None


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the likely meaning, or else every choice."""
    names = list(known)
    close = get_close_matches(word, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."
