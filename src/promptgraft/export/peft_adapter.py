"""Write a prompt as an adapter that stock PEFT loads."""

import json
from dataclasses import replace

import safetensors.torch
import torch

from promptgraft.prompts.files import ADAPTER_RECORD, prompt_bytes
from promptgraft.prompts.foreign import ADAPTER_CONFIG, ADAPTER_KEY, ADAPTER_WEIGHTS
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.prompts.sharing import hub_id


def adapter_files(
    prompt: Prompt, opening: torch.Tensor, model: ModelIdentity, encoder_decoder: bool
) -> dict[str, bytes]:
    """PEFT puts its tokens before everything. So they begin with `opening`, the embeddings of the
    text that stands before the prompt, and the input leaves that text out."""
    tokens = torch.cat([opening, prompt.tensor])
    config = {
        "peft_type": "PROMPT_TUNING",
        "task_type": "SEQ_2_SEQ_LM" if encoder_decoder else "CAUSAL_LM",
        "base_model_name_or_path": hub_id(model.name),
        "revision": model.revision,
        "num_virtual_tokens": len(tokens),
        "token_dim": prompt.tensor.shape[1],
        "num_transformer_submodules": 1,  # Or PEFT expects twice the rows for an encoder-decoder.
        "prompt_tuning_init": "RANDOM",
        "inference_mode": True,
    }
    weights = {ADAPTER_KEY: tokens}
    return {
        ADAPTER_CONFIG: json.dumps(config, indent=2).encode(),
        ADAPTER_WEIGHTS: safetensors.torch.save(weights, {"format": "pt"}),
        ADAPTER_RECORD: prompt_bytes(replace(prompt, optimizer=None)),
    }
