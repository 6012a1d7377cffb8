"""Refuse a model that cannot take a soft prompt. It is tried, and not judged by its name."""

from typing import Any

import torch
import transformers

from promptgraft.errors import InputError

_TOKENS = [[5, 6, 7, 8], [5, 6, 7, 9]]


def model_class(name: str, config: Any) -> Any:
    auto, known = (
        (transformers.AutoModelForSeq2SeqLM, transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING)
        if config.is_encoder_decoder
        else (transformers.AutoModelForCausalLM, transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    )
    # An encoder such as BERT has a text-writing class too, but was never trained as one.
    if type(config) not in known or (
        not config.is_encoder_decoder and type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    ):
        raise refusal(name, config, "it does not write text in answer to text")
    return auto


@torch.no_grad()
def check_takes_embeddings(name: str, model: Any) -> None:
    """Its own embeddings, given directly, must act as the tokens do."""
    tokens = torch.tensor(_TOKENS)
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    try:
        expected = reader(input_ids=tokens)[0]
        found = reader(inputs_embeds=model.get_input_embeddings()(tokens))[0]
    except (TypeError, ValueError, AttributeError, NotImplementedError, RuntimeError) as error:
        raise refusal(name, model.config, "it does not accept embeddings as input") from error
    if not _close(found, expected):
        raise refusal(name, model.config, "it treats given embeddings otherwise than its own")
    if model.config.is_encoder_decoder:
        return
    if not _close(*expected[:, :-1]):
        raise refusal(name, model.config, "it would see each answer while it learns to write it")
    # Backwards, the two rows differ only in their first token, which is masked as padding.
    padded = model(input_ids=tokens.flip(1), attention_mask=torch.tensor([[0, 1, 1, 1]] * 2))[0]
    if not _close(*padded[:, 1:]):
        raise refusal(name, model.config, "its answers would depend on the rest of their batch")


def _close(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.allclose(one, other, atol=1e-3, rtol=1e-3)


def refusal(name: str, config: Any, reason: str) -> InputError:
    return InputError(
        f"{name} is a {config.model_type} model, which cannot take a soft prompt here: {reason}. "
        "Use a model such as google-t5/t5-base or HuggingFaceTB/SmolLM2-135M-Instruct."
    )
