"""What a prompt's file may say. It gets passed on, so it holds no row's text and no local path."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from promptgraft.data.audit import ALARM
from promptgraft.outputs import write_atomically
from promptgraft.prompts.provenance import Provenance

_ALIAS = re.compile(r"local-folder:([0-9a-f]{16})")
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def for_sharing(record: Provenance) -> Provenance:
    """An alarm stays with its prompt, and quotes nothing. Any other warning may quote the data."""
    alarms = tuple(warning for warning in record.warnings if warning.startswith(ALARM))
    return with_model_names(record, alias_for).model_copy(update={"warnings": alarms})


def with_model_names(record: Provenance, rename: Callable[[str], str]) -> Provenance:
    backbone = record.backbone.model_copy(update={"name": rename(record.backbone.name)})
    return record.model_copy(update={"backbone": backbone})


def hub_id(model: str) -> str | None:
    """None for a local folder, under its path or its alias."""
    return model if _HUB_ID.fullmatch(model) else None


def is_alias(model: str) -> bool:
    return bool(_ALIAS.fullmatch(model))


def alias_for(model: str) -> str:
    """A folder's path goes into the user's cache, so that on this machine the alias finds it."""
    if hub_id(model) or is_alias(model):
        return model
    digest = hashlib.sha256(path := os.fsencode(model)).hexdigest()[:16]
    with suppress(OSError):  # The prompt must still be saved. Its user then passes --model.
        write_atomically(_note(digest), path)
    return f"local-folder:{digest}"


def folder_behind(model: str) -> str:
    """The alias itself, if it was made on another machine."""
    with suppress(OSError):
        if alias := _ALIAS.fullmatch(model):
            return os.fsdecode(_note(alias[1]).read_bytes())
    return model


def _note(digest: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "promptgraft", "model-folders", digest)
