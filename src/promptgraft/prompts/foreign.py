"""Read the prompts of other tools. None of these readers runs code from a file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from promptgraft.errors import InputError
from promptgraft.prompts.prompt import AdamState, Prompt

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_KEY = "prompt_embeddings"
_OLD_ADAPTER_WEIGHTS = "adapter_model.bin"
ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, _OLD_ADAPTER_WEIGHTS)


def read_adapter(folder: Path) -> Prompt:
    """A PEFT prompt-tuning adapter."""
    try:
        config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        kind, use = config["peft_type"], config.get("task_type")
        if kind == "PROMPT_TUNING" and use in ("SEQ_2_SEQ_LM", "CAUSAL_LM", None):
            return _adapter_prompt(folder, config)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{folder} is not a whole PEFT adapter of plain tensors ({type(error).__name__}). "
            f"It needs {ADAPTER_CONFIG} and {ADAPTER_WEIGHTS}."
        ) from None
    if kind == "PROMPT_TUNING":
        raise InputError(
            f"{folder} is an adapter for {use}, and was not trained to write text. "
            "Give one whose task_type is SEQ_2_SEQ_LM or CAUSAL_LM."
        )
    raise InputError(
        f"{folder} is a {kind} adapter, which is not a plain soft prompt. "
        "Give one whose peft_type is PROMPT_TUNING."
    )


def _adapter_prompt(folder: Path, config: dict[str, Any]) -> Prompt:
    if (folder / ADAPTER_WEIGHTS).exists():
        tensors = safetensors.torch.load_file(folder / ADAPTER_WEIGHTS)
    else:
        tensors = torch.load(folder / _OLD_ADAPTER_WEIGHTS, map_location="cpu", weights_only=True)
    rows, length = tensors[ADAPTER_KEY], config["num_virtual_tokens"]
    modules, others = config.get("modules_to_save"), sorted(tensors.keys() - {ADAPTER_KEY})
    if modules or others:
        what = f"modules_to_save: {', '.join(modules)}" if modules else others[0]
        raise InputError(
            f"{folder} holds weights beside its prompt ({what}), and would answer otherwise "
            "without them. Give an adapter that trained only its prompt."
        )
    if len(rows) not in (length, 2 * length):
        raise ValueError
    # For an encoder-decoder PEFT saves twice the rows, and uses only the first half.
    tensor = rows[:length].detach().to(torch.float32, copy=True)
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not all(isinstance(text, str | None) for text in (name, revision)):
        raise TypeError
    return Prompt(str(folder), tensor, model_name=name or None, model_revision=revision or None)


def read_array(path: Path) -> Prompt:
    try:
        array = np.load(path, allow_pickle=False)
        if array.dtype.kind != "f":
            raise ValueError
    except (OSError, ValueError, EOFError, AttributeError, MemoryError):
        raise InputError(
            f"{path} is not a NumPy array of floating-point numbers. It is damaged, or holds "
            "objects, which are never loaded. Give another file."
        ) from None
    return Prompt(str(path), torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32)))


def read_checkpoint(path: Path) -> Prompt:
    """A checkpoint of Jung et al. `weights_only` builds plain tensors and runs no code."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        states = list(checkpoint.get("optimizer", {}).get("state", {}).values())
        tensor = checkpoint["model"].detach().float()
        optimizer = None
        if states:
            adam = states[0]
            optimizer = AdamState(
                int(adam["step"]), adam["exp_avg"].float(), adam["exp_avg_sq"].float()
            )
        return Prompt(name=str(path), tensor=tensor, optimizer=optimizer)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} is not a checkpoint of plain tensors with the prompt under 'model' "
            f"({type(error).__name__}). It is damaged, or holds code, which is never run. "
            "Give another file."
        ) from None
