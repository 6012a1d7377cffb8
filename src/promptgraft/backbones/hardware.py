"""Choose where, and in what number format, the model runs."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from promptgraft.errors import InputError, suggest

PRECISIONS = ("fp32", "bf16", "int8")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # It holds "max" where there is none.


def choose_device(name: str) -> torch.device:
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    usable = [kind for kind, count in present.items() if count]
    if name == "auto":
        return torch.device(usable[0])
    kind, colon, index = name.partition(":")
    if kind not in usable or (colon and index not in map(str, range(present[kind]))):
        raise InputError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(usable)}."
        )
    return torch.device(name)


def memory_bytes(device: torch.device) -> int:
    """All of it and not what is free, so that a search that is resumed finds the same."""
    sizes = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        sizes.append(int(_CONTAINER_LIMIT.read_text()))
    if device.type == "cuda":
        sizes.append(torch.cuda.get_device_properties(device).total_memory)
    return int(min(sizes))


def device_is_full(error: RuntimeError) -> bool:
    """Whether a smaller batch may fit. On MPS, torch raises no error class of its own."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def check_precision(precision: str, device: torch.device) -> list[str]:
    """Refuse a precision that cannot work here. Return a warning for one that will be slow."""
    if precision == "fp16":
        raise InputError(
            "The activations of T5 and of many other models overflow in fp16. Use --precision bf16 "
            "or fp32."
        )
    if precision not in PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}. {suggest(precision, PRECISIONS)}")
    cpu = torch.cpu.get_capabilities()
    if precision == "int8" and not (device.type == "cpu" and cpu.get("avx2")):
        raise InputError(
            "int8 runs on x86 CPUs with AVX2. Use --precision bf16 on a GPU, else fp32."
        )
    native_bf16 = any(cpu.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    if precision == "bf16" and device.type == "cpu" and not native_bf16:
        return ["This CPU has no bf16 instructions, so bf16 is slower here than fp32."]
    return []
