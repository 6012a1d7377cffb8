"""Write a prompt as an adapter that stock PEFT loads."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from promptgraft.backbones.fitness import class_name
from promptgraft.export.card_scores import unlike_card_code
from promptgraft.export.card_text import AdapterCard, CardScores, render_card
from promptgraft.export.description import Answering
from promptgraft.export.model_folder import CARD
from promptgraft.inference.predictor import embedded
from promptgraft.outputs import write_atomically
from promptgraft.progress import announce
from promptgraft.prompts.files import ADAPTER_RECORD, prompt_bytes
from promptgraft.prompts.foreign import ADAPTER_CONFIG, ADAPTER_KEY, ADAPTER_WEIGHTS
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.prompts.sharing import hub_id

_DESCRIPTION = "prompt.json"
ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, ADAPTER_RECORD, _DESCRIPTION, CARD)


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


def write_adapter(answering: Answering, scores: CardScores | None, folder: Path) -> None:
    prompt, backbone, usual = answering.prompt, answering.backbone, answering.kinds[0]
    record, identity, tokenizer = prompt.provenance, backbone.identity, backbone.tokenizer
    if scores is None:
        announce(["The card has no scores, since the prompt records none. Pass --task."])
    announce(unlike_card_code(answering) if scores is None or scores.is_recorded else [])
    announce([*answering.decoding_warnings, *(record.privacy if record else [])])
    opening = usual.row.pairs[0].input[: usual.encoder.place]
    description = answering.description(usual.head, "", -len(opening))
    description["warnings"] = answering.decoding_warnings
    card = AdapterCard(
        model=hub_id(identity.name),
        revision=identity.revision,
        model_class=class_name(backbone),
        answer_start=backbone.answer_start,
        prompts={"": description},
        length=len(prompt.tensor),
        record=record,
        input_start=() if usual.encoder.wording.chat else tokenizer.input_start,
        input_end=tokenizer.input_end,
        opening=len(opening),
        scores=scores,
    )
    vectors = embedded(backbone, opening)
    files = _adapter_files(prompt, vectors, identity, bool(backbone.answer_start))
    files[_DESCRIPTION] = (json.dumps(description, indent=2) + "\n").encode()
    files[CARD] = render_card(card).encode()
    for name, content in files.items():
        write_atomically(folder / name, content)
