"""The source prompts that ship in this folder, each beside a JSON record of it."""

from functools import cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from promptgraft.data.example import AnswerFormat
from promptgraft.errors import InputError, suggest

PREFIX = "builtin:"
FOLDER = Path(__file__).parent
MARKS = FOLDER / "marks"


class Credit(BaseModel, frozen=True):
    """A data set that a built-in source, or one that it started from, was trained on."""

    task: str
    title: str
    makers: str
    licence: str


class BuiltInSource(BaseModel, frozen=True):
    """Its scores are F1, which for a closed answer is accuracy, on held-out rows of its data."""

    name: str  # With "builtin:" before it.
    model: str
    layout: str
    purpose: str
    formats: tuple[AnswerFormat, ...]  # Of the tasks that `select` tries it on.
    abstains: bool
    data: tuple[Credit, ...]
    train_rows: int
    held_out_rows: int
    trivial_f1: float  # Of the best rule that needs no model, such as the commonest answer.
    bare_f1: float
    f1: float
    gain_interval: tuple[float, float]  # 95%, paired.
    # With more training rows than this, it did no better than a fresh start on trial tasks.
    most_rows: int | None = None
    for_reading: bool = True  # Whether it suits a task whose rows each ask a question of their own.
    digest: str  # Of its tensor, as a descendant's lineage has it.


@cache
def built_in_sources() -> dict[str, BuiltInSource]:
    records = (BuiltInSource.model_validate_json(p.read_bytes()) for p in FOLDER.glob("*.json"))
    return {one.name: one for one in sorted(records, key=lambda one: (one.model, one.name))}


def pays_with(name: str, rows: int) -> bool:
    return rows <= (built_in_sources()[name].most_rows or rows)


def is_built_in(name: object) -> bool:
    """A `Path` is always a file."""
    return isinstance(name, str) and name.startswith(PREFIX)


def built_in_file(name: str) -> Path:
    if name not in built_in_sources():
        raise InputError(f"There is no source {name!r}. {suggest(name, built_in_sources())}")
    return FOLDER / f"{name.removeprefix(PREFIX)}.safetensors"


@cache
def task_marks(task: str) -> frozenset[int]:
    """The fingerprints of a quarter of a data set's rows, held-out ones too: enough to know it."""
    return frozenset(np.load(MARKS / f"{task}.npy").tolist())
