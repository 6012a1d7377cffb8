"""Choose where, and in what number format, the model runs."""

from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

from promptgraft.backbones.fitness import model_class
from promptgraft.backbones.llama import weights as llama_weights
from promptgraft.backbones.llama.engine import LlamaEngine
from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.backbones.t5 import weights as t5_weights
from promptgraft.backbones.t5.engine import T5Engine
from promptgraft.errors import InputError, first_line, suggest
from promptgraft.progress import announce
from promptgraft.prompts.provenance import ModelIdentity

PRECISIONS = ("fp32", "bf16", "int8")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # It holds "max" where there is none.

_FIRST_WITH_BF16 = (8, 0)  # Earlier GPUs emulate it.
_WIDTH = 32
_TOLERANCE = 0.02  # Of a norm. It allows for TF32, which a caller may have turned on.
_T5_BLOCKS = ("relu", "gated-gelu")
_INPUTS, _ANSWERS = [(2, 3, 4, 5, 6), (2, 7, 8)], [(9, 10, 1), (11, 1)]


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


def training_precision(device: str, recipe: str) -> str:
    """Where the caller names none. The paper's protocol is in fp32."""
    if recipe != "default" or (place := choose_device(device)).type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.get_device_capability(place) >= _FIRST_WITH_BF16 else "fp32"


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
        return [
            "This CPU has no bf16 instructions, so its own work is slower in bf16 than in fp32."
        ]
    return []


@cache
def device_fault(device: torch.device) -> str | None:
    """Why not to trust it: a driver may not start, and a kernel may be silently wrong. The engines
    themselves run, since a kernel can be right on a plain tensor and wrong on a strided one."""
    for model in _tiny_models():
        expected = _losses_and_gradient(model, torch.device("cpu"))
        try:
            found = _losses_and_gradient(model, device)
        except Exception as error:  # torch asserts, too, where it was built without the device.
            return f"it fails on a tiny model ({type(error).__name__}: {first_line(error)})"
        for name, on_device, on_cpu in zip(("loss", "gradient"), found, expected, strict=True):
            if not (on_device - on_cpu).norm() <= _TOLERANCE * on_cpu.norm():  # NaN fails too.
                return f"a tiny model's {name} there differs from the CPU's"
    return None


def _tiny_models() -> list[Any]:
    t5: dict[str, Any] = {"d_model": _WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    llama: dict[str, Any] = {"hidden_size": _WIDTH, "intermediate_size": 48, "num_hidden_layers": 2}
    llama |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    kinds = [("llama", llama), *(("t5", t5 | {"feed_forward_proj": f}) for f in _T5_BLOCKS)]
    generator, models = torch.Generator().manual_seed(0), []
    for kind, shape in kinds:
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=16, decoder_start_token_id=0, **shape
        )
        with torch.device("meta"):  # So that nothing is drawn from the caller's random numbers.
            model = model_class(kind, config).from_config(config)
        model.to_empty(device="cpu").requires_grad_(False)
        for tensor in chain(model.parameters(), model.buffers()):
            # At this scale every block has a large share in the gradient.
            mean, spread = (0.0, _WIDTH**-0.5) if tensor.dim() > 1 else (1.0, 0.1)
            tensor.normal_(mean, spread, generator=generator)
        models.append(model)
    return models


@torch.enable_grad()
def _losses_and_gradient(model: Any, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    no_tokenizer: Any = None
    identity = ModelIdentity(name="a tiny model", revision=None, weights="", width=_WIDTH)
    engine: Backbone
    if model.config.is_encoder_decoder:
        t5 = t5_weights.convert(model, device, "fp32")
        engine = T5Engine(t5, no_tokenizer, identity, "", device, "fp32")
    else:
        llama = llama_weights.convert(model, device, "fp32")
        engine = LlamaEngine(llama, no_tokenizer, identity, "", device, "fp32")
    prompt = torch.linspace(0, 99, 3 * _WIDTH).sin().view(3, _WIDTH).to(device).requires_grad_()
    logits = engine.answer_logits([Query(prompt, t) for t in _INPUTS], [[a] for a in _ANSWERS])
    targets = torch.tensor([*chain(*_ANSWERS)], device=device)
    losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    (gradient,) = torch.autograd.grad(losses.sum(), prompt)
    return losses.detach().cpu(), gradient.cpu()
