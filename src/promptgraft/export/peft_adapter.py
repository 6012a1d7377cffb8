"""Write a prompt as an adapter that stock PEFT loads."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.export.card_text import CardScores, render_card
from promptgraft.export.cards import adapter_card
from promptgraft.export.model_folder import CARD
from promptgraft.inference.predictor import embedded
from promptgraft.outputs import write_atomically
from promptgraft.progress import announce
from promptgraft.prompts.files import ADAPTER_RECORD, prompt_bytes
from promptgraft.prompts.foreign import ADAPTER_CONFIG, ADAPTER_KEY, ADAPTER_WEIGHTS
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.prompts.sharing import hub_id


def _adapter_files(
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


def write_adapter(
    prompt: Prompt, backbone: Backbone, scored: Task | None, scores: CardScores | None, folder: Path
) -> None:
    if scores is None:
        announce(["The card has no scores, since the prompt records none. Pass --task."])
    card = adapter_card(prompt, backbone, scores, scored)
    opening = embedded(backbone, card.opening)
    files = _adapter_files(prompt, opening, backbone.identity, card.encoder_decoder)
    for name, content in {**files, CARD: render_card(card).encode()}.items():
        write_atomically(folder / name, content)
