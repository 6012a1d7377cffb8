"""Download data files from the Hugging Face hub into its own cache."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import pyarrow
import pyarrow.parquet
from huggingface_hub import errors, parse_hf_uri

from promptgraft.data.catalog import CatalogTask
from promptgraft.data.readers import SUFFIXES, data_suffix
from promptgraft.data.snapshots import download_files
from promptgraft.data.split_files import SplitFiles, group_by_split
from promptgraft.data.splits import splits_named_in
from promptgraft.errors import InputError, first_line


def catalog_files(task: CatalogTask) -> SplitFiles:
    patterns = {split: task.files.format(split=split) + ".parquet" for split in task.hub_rows}
    root = _download(task.repository, task.commit, list(patterns.values()), counted=True)
    files = {}
    for split, expected in task.hub_rows.items():
        paths = sorted(root.glob(patterns[split]))
        if (found := sum(map(_row_count, paths))) != expected:
            raise InputError(
                f"{task.repository} should have {expected:,} rows in {patterns[split]}, and has "
                f"{found:,}. Delete {root.parents[1]} to download it again."
            )
        files[splits_named_in(split).pop()] = paths
    return files


def hub_files(address: str) -> tuple[SplitFiles, list[str]]:
    """The files of `hf://datasets/OWNER/NAME[@REVISION][/FOLDER, FILE or PATTERN]`."""
    try:
        place = parse_hf_uri(address.rstrip("/"))
    except ValueError:
        place = None
    if place is None or place.type != "dataset":
        raise InputError(
            f"{address} is not the address of a data set. Write hf://datasets/OWNER/NAME, "
            "and after it the folder or the file if there are several."
        )
    inside = place.path_in_repo
    if data_suffix(Path(inside)) in SUFFIXES:
        attempts: list[tuple[list[str], list[str]]] = [([inside], [])]
    else:
        # In these patterns a * also matches slashes. Left unbounded, the top of a repository
        # would bring every one of its configurations.
        folders = [f"{inside}/"] if inside else ["data/", ""]
        attempts = [
            (
                [f"{folder}*{suffix}{zipped}" for suffix in SUFFIXES for zipped in ("", ".gz")],
                [f"{folder}*/*/*" if folder else "*/*"],
            )
            for folder in folders
        ]
    for wanted, unwanted in attempts:
        root = _download(place.id, place.revision, wanted, unwanted)
        cached = sorted(path.relative_to(root).as_posix() for path in root.rglob("*"))
        if names := [n for n in cached if _fits(n, wanted) and not _fits(n, unwanted)]:
            return group_by_split([root / name for name in names], address)
    raise InputError(
        f"{address} holds no data file ({', '.join(SUFFIXES)}). Add the folder that does, as "
        f"listed at https://huggingface.co/datasets/{place.id}/tree/main. Where there is only a "
        f"loading script, try hf://datasets/{place.id}@refs/convert/parquet/default."
    )


def _fits(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _download(
    repository: str,
    revision: str | None,
    wanted: list[str],
    unwanted: Sequence[str] = (),
    counted: bool = False,
) -> Path:
    try:
        return download_files(
            repository, "dataset", revision, wanted, unwanted, caller_counts=counted
        )
    except Exception as error:  # The hub and HTTP libraries share no base class.
        missing = isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError)
        check = "its name and revision, and log in if it is private" if missing else "the network"
        cause = first_line(error)[:200]
        raise InputError(
            f"Cannot download the data set {repository}. Check {check}. To use a local copy, "
            f"get its data files from https://huggingface.co/datasets/{repository}/tree/"
            f"{revision or 'main'}, put them in one folder with train, valid or test in their "
            "names, and give that folder as the task (in a study file, as the task's `data`). "
            f"({type(error).__name__}: {cause})"
        ) from error


def _row_count(path: Path) -> int:
    try:
        return int(pyarrow.parquet.read_metadata(path).num_rows)
    except (pyarrow.ArrowException, OSError):
        return 0  # The count then fails, with the same remedy.
