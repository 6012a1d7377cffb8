"""A small whole study on synthetic tasks."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import Model
from promptgraft.api.studies import run_study
from promptgraft.api.tasks import PathLike
from promptgraft.data.synthetic import synthetic_tasks
from promptgraft.errors import InputError
from promptgraft.outputs import check_writable, write_atomically
from promptgraft.studies.results import Study
from promptgraft.studies.store import Store

_STUDY = """\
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
    """Write three synthetic tasks and a study file into `out`, and run that study there."""
    folder = Path(out).expanduser()
    Store(folder).check_usable()
    files = {"demo.toml": _STUDY}
    for name, splits in synthetic_tasks().items():
        files["demo.toml"] += f'\n[tasks.{name}]\ndata = "data/{name}"\nevidence = "single"\n'
        for split, rows in splits.items():
            files[f"data/{name}/{split}.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)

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
    return run_study(
        folder / "demo.toml",
        folder,
        model=model,
        settings={"few_rows": None, **(settings or {})},
        seed=seed,
        limit=limit,
        device=device,
        precision=precision,
        engine=engine,
        progress=progress,
    )
