"""Read and write prompt files. docs/formats.md describes the format."""

import hashlib
import json
import os
import re
from dataclasses import replace
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from promptgraft.data.snapshots import download_files
from promptgraft.errors import InputError
from promptgraft.inputs import check_readable
from promptgraft.outputs import check_writable, write_atomically
from promptgraft.prompts.builtin import built_in_file, is_built_in
from promptgraft.prompts.foreign import (
    ADAPTER_CONFIG,
    ADAPTER_FILES,
    read_adapter,
    read_array,
    read_checkpoint,
)
from promptgraft.prompts.migration import read_record
from promptgraft.prompts.prompt import AdamState, Prompt, check_shape
from promptgraft.prompts.sharing import alias_for, folder_behind, for_sharing, with_model_names

FORMAT_VERSION = 3
SUFFIX = ".safetensors"
ADAPTER_RECORD = "promptgraft.safetensors"

_WHOLE_NUMBERS = {"seen_rows", "optimizer.step"}


def write_prompt(prompt: Prompt, path: Path) -> None:
    write_atomically(path, prompt_bytes(prompt))


def prompt_bytes(prompt: Prompt) -> bytes:
    tensors = {
        "prompt": prompt.tensor,
        "seen_rows": torch.tensor(sorted(prompt.seen_rows), dtype=torch.int64),
    }
    if prompt.start is not None:
        tensors["start"] = prompt.start
    if prompt.optimizer is not None:
        tensors["optimizer.step"] = torch.tensor(prompt.optimizer.step)
        tensors["optimizer.exp_avg"] = prompt.optimizer.exp_avg
        tensors["optimizer.exp_avg_sq"] = prompt.optimizer.exp_avg_sq
    metadata = {"format": "promptgraft", "format_version": str(FORMAT_VERSION)}
    if prompt.provenance is not None:
        metadata["provenance"] = for_sharing(prompt.provenance).model_dump_json()
    elif prompt.model_name:
        metadata["model_name"] = alias_for(prompt.model_name)
        if prompt.model_revision:
            metadata["model_revision"] = prompt.model_revision
    metadata["digest"] = _digest(tensors, metadata)
    # safetensors refuses tensors that share memory, as an untrained prompt and its start do.
    separate = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(separate, metadata)


def prompt_destination(out: Path, overwrite: bool) -> Path:
    path = out.expanduser()
    check_writable(path, overwrite)
    if path.suffix != SUFFIX:
        raise InputError(f"{path}: a prompt file's name ends in {SUFFIX}. Add that ending.")
    return path


def is_prompt(path: Path) -> bool:
    """By its name alone."""
    return (path / ADAPTER_CONFIG).is_file() if path.is_dir() else path.suffix.lower() in _READERS


def find_prompt(place: str | os.PathLike[str]) -> Prompt:
    """A path, a built-in source, or the hub id of an adapter."""
    if is_built_in(place):
        return replace(read_prompt(built_in_file(str(place))), name=str(place))
    path = Path(place).expanduser()
    if not isinstance(place, str) or path.exists() or not is_hub_id(place):
        return read_prompt(path)
    try:
        folder = download_files(place, "model", None, [*ADAPTER_FILES, ADAPTER_RECORD])
    except Exception as error:  # The hub and HTTP libraries share no base class.
        raise InputError(
            f"{place}: no such prompt file, and no adapter of that name could be downloaded whole "
            f"({type(error).__name__}). Check the name and your connection."
        ) from error
    if not is_prompt(folder):
        raise InputError(f"{place} is not a PEFT adapter. If it is the backbone, use --model.")
    return replace(read_prompt(folder), name=place)


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and Path(name).suffix not in _READERS


def read_prompt(path: Path) -> Prompt:
    if not path.exists():
        raise InputError(f"{path}: no such prompt file. Check the path.")
    if path.name in ADAPTER_FILES:
        path = path.parent
    check_readable(path, *ADAPTER_FILES, ADAPTER_RECORD)
    if not is_prompt(path):
        raise InputError(
            f"{path} is not a prompt file. Give a {', '.join(_READERS)} file, or a PEFT adapter's "
            "folder."
        )
    prompt = _read_adapter(path) if path.is_dir() else _READERS[path.suffix.lower()](path)
    check_shape(prompt)
    shape = prompt.tensor.shape
    state = prompt.optimizer
    if state is not None and not shape == state.exp_avg.shape == state.exp_avg_sq.shape:
        raise InputError(f"{path}: its optimizer state does not fit its prompt. Give another file.")
    return prompt


def _read_adapter(folder: Path) -> Prompt:
    """With the record that an export left there, unless the adapter was trained further since."""
    prompt = read_adapter(folder)
    kept = (
        _read_safetensors(folder / ADAPTER_RECORD) if (folder / ADAPTER_RECORD).exists() else None
    )
    # An export's first rows may be the text that stands before the prompt.
    same = kept and kept.tensor.equal(prompt.tensor[len(prompt.tensor) - len(kept.tensor) :])
    return replace(kept, name=prompt.name) if kept and same else prompt


def _read_safetensors(path: Path) -> Prompt:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        # In version 1 the digest covers the bytes, and not the header's word on how to read them.
        whole = {name for name, tensor in tensors.items() if not tensor.is_floating_point()}
        saved = metadata.pop("digest")
        if saved != _digest(tensors, metadata) or whole != tensors.keys() & _WHOLE_NUMBERS:
            raise ValueError("its numbers or its record are not those that were saved")
        text, version = metadata.get("provenance"), int(metadata["format_version"])
        return Prompt(
            name=str(path),
            tensor=tensors["prompt"].float(),
            provenance=with_model_names(read_record(text, version), folder_behind)
            if text
            else None,
            start=tensors.get("start"),
            optimizer=AdamState(
                int(tensors["optimizer.step"]),
                tensors["optimizer.exp_avg"],
                tensors["optimizer.exp_avg_sq"],
            )
            if "optimizer.step" in tensors
            else None,
            seen_rows=frozenset(tensors["seen_rows"].tolist()),
            model_name=folder_behind(metadata.get("model_name", "")) or None,
            model_revision=metadata.get("model_revision"),
        )
    except (
        safetensors.SafetensorError,
        OSError,
        KeyError,
        ValueError,
        RuntimeError,
        TypeError,
    ) as error:
        if isinstance(error, InputError):
            raise
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is damaged ({cause}). Copy or train it again.") from None


def _digest(tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> str:
    """Each version has its own digest, so a version that is damaged into another fails too."""
    arrays = {name: tensors[name].detach().numpy() for name in sorted(tensors)}
    digest = hashlib.sha256()
    if metadata["format_version"] != "1":
        layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
        digest.update(json.dumps([metadata, layout], sort_keys=True).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()


def _check_format(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "promptgraft":
        raise InputError(f"{path} is not a promptgraft prompt. Give a file that `train` wrote.")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata['format_version']}, newer than this release "
            f"reads ({FORMAT_VERSION}). Upgrade promptgraft."
        )


_READERS = {SUFFIX: _read_safetensors, ".pkl": read_checkpoint, ".npy": read_array}
