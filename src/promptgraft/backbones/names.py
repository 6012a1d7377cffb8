"""What `--model` says: a folder, a hub id, or NAME@REVISION."""

from collections.abc import Iterable
from pathlib import Path

from promptgraft.errors import InputError


def split_revision(model: str) -> tuple[str, str | None]:
    """A hub id never holds an @, and a folder's name may."""
    name, at, revision = model.partition("@")
    if not at or Path(model).is_dir():
        return model, None
    if not name or not revision or Path(name).is_dir():
        raise InputError(
            f"There is no folder {model}, and only a model on the hub has revisions. Give a "
            "folder, or NAME@REVISION with a commit, a branch or a tag."
        )
    return name, revision


def is_unpinned(model: str) -> bool:
    return "@" not in model and not Path(model).is_dir()


def recorded_revision(model: str, records: Iterable[tuple[str | None, str | None]]) -> str | None:
    """The first that any (name, revision) gives for this model."""
    found = (revision for name, revision in records if name and _same_hub_id(name, model))
    return next(filter(None, found), None)


def _same_hub_id(one: str, other: str) -> bool:
    """Old hub ids lack their owner, as in `t5-base`."""
    return one in (other, other.partition("/")[2]) or other == one.partition("/")[2]
