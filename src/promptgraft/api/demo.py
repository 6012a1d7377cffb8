"""A small whole study on synthetic data."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.studies import run_study
from promptgraft.api.tasks import PathLike
from promptgraft.backbones.for_prompts import Model, loaded_model
from promptgraft.data.synthetic import repair_notes, synthetic_tasks
from promptgraft.errors import InputError
from promptgraft.outputs import check_writable, csv_text, write_atomically
from promptgraft.studies.results import Study
from promptgraft.studies.store import Store

_MODEL = "google/flan-t5-base"
_TRANSFER = f"""\
# Does a built-in source beat a fresh start on 8 rows? The repair notes are synthetic, made up by
# promptgraft, and no source has trained on them. Copy this file to start your own study.
model = "{_MODEL}"
seeds = [0]
sources = ["built-in"]

[settings]
prompt_length = 16  # As long as the source.
steps = 80  # Twice the usual for 8 rows, so that the fresh prompt has learned all that it can.
folds = 2

[tasks.synthetic-repairs]
data = "repairs"

[prompts]
built-in = "builtin:flan-t5-base-values"
"""
# For a model that the built-in source does not fit.
_THREE_TASKS = """\
# The demo: three synthetic tasks, made up by promptgraft. Copy this file to start your own study.
model = "google-t5/t5-small"
seeds = [0]

[settings]
prompt_length = 10
batch_size = 8
steps = 16
max_answer_tokens = 8
"""


@public()
def demo(
    out: PathLike = "demo-study",
    *,
    model: Model | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    limit: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    engine: str | None = None,
    progress: bool = True,
) -> Study:
    """Write a synthetic task and a study file into `out`, and run that study there. It sets a
    built-in source against a fresh start.

    With another `model`, the study trains its own sources, on three synthetic tasks.
    """
    folder = Path(out).expanduser()
    Store(folder).check_usable()
    given = model or _MODEL
    name = given if isinstance(given, str | os.PathLike) else loaded_model(given).identity.name
    with_built_in = name == _MODEL
    _write(_transfer_files() if with_built_in else _three_task_files(), folder)
    return run_study(
        folder / "demo.toml",
        folder,
        model=model,
        settings=settings if with_built_in else {"few_rows": None, **(settings or {})},
        seed=seed,
        limit=limit,
        device=device,
        precision=precision,
        engine=engine,
        progress=progress,
    )


def _transfer_files() -> dict[str, str]:
    return {"demo.toml": _TRANSFER} | {
        f"repairs/{split}.csv": csv_text([rows[0], *(row.values() for row in rows)], 0)
        for split, rows in repair_notes().items()
    }


def _three_task_files() -> dict[str, str]:
    files = {"demo.toml": _THREE_TASKS}
    for name, splits in synthetic_tasks().items():
        files["demo.toml"] += f'\n[tasks.{name}]\ndata = "data/{name}"\nevidence = "single"\n'
        for split, rows in splits.items():
            files[f"data/{name}/{split}.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    return files


def _write(files: Mapping[str, str], folder: Path) -> None:
    missing = {}
    for name, text in files.items():
        path = folder / name
        if not path.is_file():
            check_writable(path, overwrite=False)
            missing[path] = text.encode()
        elif path.read_bytes() != text.encode():
            raise InputError(
                f"{path} exists and is not the demo's own. Name another folder with --out."
            )
    if (folder / "study.json").exists() and folder / "demo.toml" in missing:
        raise InputError(f"{folder} holds another study. Name another folder with --out.")
    for path, content in missing.items():
        write_atomically(path, content)
