"""Refuse a model that cannot take a soft prompt: by trial, never by its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from promptgraft.backbones.plain import PlainModel
from promptgraft.backbones.protocol import Backbone, Decoding, Query
from promptgraft.errors import InputError, first_line, memory_advice

_TOKENS = [[5, 6, 7, 8], [5, 6, 7, 9]]


def model_class(name: str, config: Any) -> Any:
    kind = type(config)
    if config.is_encoder_decoder:
        if kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForSeq2SeqLM
    # An encoder such as BERT has a text-writing class too, but was never trained as one.
    elif kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM
        if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:  # It is given text alone.
            return transformers.AutoModelForImageTextToText
    raise refusal(name, config, "it does not write text in answer to text")


def class_name(backbone: Backbone) -> str:
    """Of the class in `transformers` that loads its model."""
    if isinstance(backbone, PlainModel):
        return str(model_class(backbone.identity.name, backbone.model.config).__name__)
    return "AutoModelForSeq2SeqLM" if backbone.answer_start else "AutoModelForCausalLM"


def check_fit(name: str, backbone: PlainModel) -> None:
    """It must learn and write as a training will ask it to. Give it in fp32 on the CPU."""
    model = backbone.model
    if model.config.is_encoder_decoder:
        if reason := _embeddings_fault(model):
            raise refusal(name, model.config, reason)
    else:
        _check_order(name, model)
    prompt = _foreign_vectors(model)[0].requires_grad_()
    query = Query(prompt, tuple(_TOKENS[0]), place=1)
    with _trying(name, model, "to learn"), torch.enable_grad():
        logits = backbone.answer_logits([query._replace(dropout=0)], [[(6, 7)]])
        (gradient,) = torch.autograd.grad(logits.log_softmax(-1)[:, 6].sum(), prompt)
    if not gradient.any():
        raise refusal(name, model.config, "a prompt has no effect on its answers")
    with _trying(name, model, "to write"):
        backbone.write([query], Decoding(2))


def check_peft_can_run(backbone: Backbone) -> None:
    if isinstance(backbone, PlainModel) and (reason := _embeddings_fault(backbone.model)):
        raise InputError(
            f"PEFT gives a model its input as embeddings, and so cannot run a prompt on "
            f"{backbone.identity.name}: {reason}. Export with --to model instead."
        )


@torch.no_grad()
def _embeddings_fault(model: Any) -> str | None:
    """Any vectors must be accepted, and its own embeddings must act as the tokens do."""
    tokens = torch.tensor(_TOKENS, device=model.device)
    reader = model.eval().get_encoder() if model.config.is_encoder_decoder else model
    try:
        reader(inputs_embeds=_foreign_vectors(model))
        expected = reader(input_ids=tokens)[0]
        found = reader(inputs_embeds=model.get_input_embeddings()(tokens))[0]
    except Exception as error:
        if memory_advice(error):
            raise
        return "it does not accept embeddings as input"
    return None if _close(found, expected) else "it treats given embeddings otherwise than its own"


@torch.no_grad()
def _check_order(name: str, model: Any) -> None:
    tokens = torch.tensor(_TOKENS)
    # Backwards, the two rows differ only in their first token, which is masked as padding.
    with _trying(name, model, "to read text"):
        plain = model(input_ids=tokens)[0]
        padded = model(input_ids=tokens.flip(1), attention_mask=torch.tensor([[0, 1, 1, 1]] * 2))[0]
    if not _close(*plain[:, :-1]):
        raise refusal(name, model.config, "it would see each answer while it learns to write it")
    if not _close(*padded[:, 1:]):
        raise refusal(name, model.config, "its answers would depend on the rest of their batch")


@torch.no_grad()
def _foreign_vectors(model: Any) -> torch.Tensor:
    """[1, 2, width], and no token's. Some models look a given vector up in their table."""
    rows: torch.Tensor = model.get_input_embeddings()(torch.tensor(_TOKENS, device=model.device))
    return rows.mean(1)[None]


@contextmanager
def _trying(name: str, model: Any, task: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A model's own code can raise anything.
        if memory_advice(error):
            raise
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise refusal(name, model.config, f"it fails {task} ({cause})") from error


def _close(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.allclose(one, other, atol=1e-3, rtol=1e-3)


def refusal(name: str, config: Any, reason: str) -> InputError:
    return InputError(
        f"{name} is a {config.model_type} model, which cannot take a soft prompt here: {reason}. "
        "Use a model such as google-t5/t5-base or HuggingFaceTB/SmolLM2-135M-Instruct."
    )
