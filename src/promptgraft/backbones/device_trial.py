"""Try a device before it is trusted: a driver may not start, and a kernel may be silently wrong."""

from functools import cache
from itertools import chain
from typing import Any

import torch
import transformers

from promptgraft.backbones.llama import weights as llama_weights
from promptgraft.backbones.llama.engine import LlamaEngine
from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.backbones.t5 import weights as t5_weights
from promptgraft.backbones.t5.engine import T5Engine
from promptgraft.errors import first_line
from promptgraft.prompts.provenance import ModelIdentity

_WIDTH = 32
_TOLERANCE = 0.02  # Of a norm. It allows for TF32, which a caller may have turned on.
_T5_BLOCKS = ("relu", "gated-gelu")
_INPUTS, _ANSWERS = [(2, 3, 4, 5, 6), (2, 7, 8)], [(9, 10, 1), (11, 1)]


@cache
def device_fault(device: torch.device) -> str | None:
    """Why not to use it. The engines themselves run, since a kernel can be right on a plain tensor
    and wrong on their strided ones."""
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
        auto: Any = (
            transformers.AutoModelForSeq2SeqLM
            if config.is_encoder_decoder
            else transformers.AutoModelForCausalLM
        )
        with torch.device("meta"):  # So that nothing is drawn from the caller's random numbers.
            model = auto.from_config(config)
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
