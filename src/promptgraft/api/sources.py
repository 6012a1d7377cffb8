"""Gather source prompts from files, folders and studies."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from promptgraft.api.models import as_prompt, several
from promptgraft.api.tasks import PathLike
from promptgraft.errors import InputError
from promptgraft.prompts.files import is_prompt, read_prompt
from promptgraft.prompts.prompt import Prompt, check_same_backbone, tensor_digest
from promptgraft.studies.results import read_study
from promptgraft.studies.store import MANIFEST

Sources = Prompt | PathLike | Sequence[Prompt | PathLike]


def gather_sources(given: Sources) -> tuple[list[Prompt], dict[str, str], list[str]]:
    """Each different prompt once, the files of those that are not named by them, and warnings."""
    files: dict[str, str] = {}
    found: list[Prompt] = []
    warnings: list[str] = []
    for one in several(given):
        folder = Path(one).expanduser() if isinstance(one, str | os.PathLike) else None
        if folder is None or not folder.is_dir() or is_prompt(folder):
            found.append(as_prompt(one))
            continue
        if (folder / MANIFEST).exists():
            files |= (of_study := _of_study(folder, warnings))
            inside = [
                replace(read_prompt(Path(file)), name=name) for name, file in of_study.items()
            ]
        else:
            inside = _of_folder(folder)
        if not inside:
            raise InputError(
                f"{folder} holds no prompt. Give prompt files, a folder of them, or the folder of "
                "a study that has trained some."
            )
        found += inside
    if not found:
        raise InputError("There is no source to choose from. Give one or more with --source.")
    check_same_backbone(found)
    distinct: dict[str, Prompt] = {}
    for prompt in found:
        twin = distinct.setdefault(tensor_digest(prompt.tensor), prompt)
        if twin.name != prompt.name:
            warnings.append(f"{prompt.name} is the same prompt as {twin.name}, so it runs once.")
    return list(distinct.values()), files, warnings


def named_apart(prompts: Sequence[Prompt]) -> list[Prompt]:
    """A prompt that was never saved has its task's name, as may another. Starts go by name."""
    digests = [tensor_digest(prompt.tensor) for prompt in prompts]
    sharing: dict[str, list[str]] = {}
    for name, digest in dict.fromkeys(zip((one.name for one in prompts), digests, strict=True)):
        sharing.setdefault(name, []).append(digest)
    return [
        replace(one, name=f"{one.name} ({sharing[one.name].index(digest) + 1})")
        if len(sharing[one.name]) > 1
        else one
        for one, digest in zip(prompts, digests, strict=True)
    ]


def _of_folder(folder: Path) -> list[Prompt]:
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [read_prompt(path) for path in paths if is_prompt(path)]


def _of_study(folder: Path, warnings: list[str]) -> dict[str, str]:
    """The file of each task's vanilla prompt, from the first seed that has one."""
    study, files = read_study(folder), {}
    for score in reversed(study.scores):
        # A vanilla prompt of one of several sizes serves only a task that is no source.
        sized = score.kind == "vanilla" and score.train_rows and score.target in files
        if score.prompt and score.kind in ("vanilla", "zero_shot") and not sized:
            files[score.source or score.target] = score.prompt
    if absent := [name for name in study.manifest.tasks if name not in files]:
        warnings.append(f"The study in {folder} has no prompt for {', '.join(absent)} yet.")
    if given := [
        name for name in study.manifest.sources if name not in {*study.manifest.tasks, *files}
    ]:
        warnings.append(
            f"The study in {folder} holds no copy of the prompts or starts that it was given "
            f"({', '.join(given)}). Add their files to race them."
        )
    return {f"{name} in {folder}": str(files[name]) for name in sorted(files)}
