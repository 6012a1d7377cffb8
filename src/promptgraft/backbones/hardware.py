"""Choose where, and in what number format, the model runs."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch

from promptgraft.backbones.device_trial import device_fault
from promptgraft.errors import InputError, first_line, suggest
from promptgraft.progress import announce

PRECISIONS = ("fp32", "bf16", "int8")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # It holds "max" where there is none.


def choose_device(name: str) -> torch.device:
    """`auto` is the first that passes a trial. One that is named need only start."""
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    usable = [kind for kind, count in present.items() if count]
    if name == "auto":
        return next(device for device in map(torch.device, usable) if _passes(device))
    kind, colon, index = name.partition(":")
    if kind not in usable or (colon and index not in map(str, range(present[kind]))):
        raise InputError(
            f"There is no device {name!r} here. Choose from: auto, {', '.join(usable)}."
        )
    device = torch.device(name)
    if kind != "cpu" and (fault := device_fault(device)):
        try:
            torch.zeros(1, device=device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{name} cannot start ({first_line(error)}). Check its driver, or use --device cpu."
            ) from None
        announce([f"Results on {name} may be wrong: {fault}. Upgrade torch, or use --device cpu."])
    return device


@cache  # So that it is said once.
def _passes(device: torch.device) -> bool:
    if fault := device.type != "cpu" and device_fault(device):
        announce([f"Not using {device}: {fault}. Check its driver, or upgrade torch."])
    return not fault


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
