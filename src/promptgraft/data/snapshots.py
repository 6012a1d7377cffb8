"""Download part of a hub repository, and never take a folder that lacks files for whole."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import get_cached_repo_tree, snapshot_download


def download_files(
    repository: str,
    kind: str,
    revision: str | None,
    wanted: Sequence[str],
    unwanted: Sequence[str] = (),
    *,
    caller_counts: bool = False,
) -> Path:
    """`caller_counts` is for one that can tell by itself whether a file is missing."""
    folder = Path(
        snapshot_download(
            repository,
            repo_type=kind,
            revision=revision,
            allow_patterns=list(wanted),
            ignore_patterns=list(unwanted),
        )
    )
    # Offline, the folder is checked against the cached list of files, if there is one. An older
    # huggingface_hub, or a tool that fetches single files, leaves none. This call then raises.
    if not caller_counts:
        get_cached_repo_tree(repository, repo_type=kind, revision=folder.name)
    return folder
