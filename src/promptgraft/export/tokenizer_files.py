"""A saved tokenizer, made fit for tools that are older than `transformers` 5."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from transformers.utils.hub import cached_file

from promptgraft.backbones.loading import fetching
from promptgraft.export.model_folder import ADDED_TOKENS, SENTENCEPIECE, TOKENIZER_CONFIG
from promptgraft.prompts.provenance import ModelIdentity


def write_for_older_readers(model: ModelIdentity, added: Mapping[str, int], folder: Path) -> None:
    """llama.cpp's converter pins `transformers` 4, which crashes on two names of version 5.
    Version 5 reads the old ones too."""
    config = json.loads((folder / TOKENIZER_CONFIG).read_bytes())
    if isinstance(config.get("extra_special_tokens"), list):  # In version 4 it is a mapping.
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    # Where there is a SentencePiece model, llama.cpp reads that and its list of added tokens.
    for name in SENTENCEPIECE:
        if (source := _original_file(model, name)) and (pieces := _count_pieces(source)):
            shutil.copyfile(source, folder / name)
            beyond = {token: number for token, number in added.items() if number >= pieces}
            (folder / ADDED_TOKENS).write_text(json.dumps(beyond, indent=2))


def _count_pieces(file: str) -> int:
    try:
        return int(SentencePieceProcessor(model_file=file).vocab_size())
    except (OSError, RuntimeError):  # A tiktoken vocabulary has the same name.
        return 0


def _original_file(model: ModelIdentity, name: str) -> str | None:
    """Gemma's tokenizer neither loads nor saves its SentencePiece model, so it is looked up."""
    with fetching(model.name) as (place, _):
        return cached_file(
            place,
            name,
            revision=model.revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
