"""Bring a study folder of an earlier format version to today's, as it is read.

A stored job is never rewritten. It is found under today's key if its result would be the same.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import fields
from itertools import product
from typing import Any

from promptgraft.prompts.provenance import Provenance
from promptgraft.studies import job_files
from promptgraft.studies.manifest import FORMAT_VERSION, Cell
from promptgraft.studies.needs import Need
from promptgraft.studies.store import Store
from promptgraft.training.keys import key_of

# A key left these out where they had this value, or had not met them yet.
_ANSWERING = {
    "prompt_place": "first",
    "rank_by": "total",
    "scoring": "squad",
    "copy_spelling": False,
}
_TRAINING = {"shuffle_options": False, "compare_options": False, "batch_by_context": False}


def earlier_names(store: Store) -> dict[str, str]:
    """From today's name of each such job to the name of its folder."""
    return {
        key_of(name.partition("-")[0], inputs).name: name
        for name, stored in store.job_inputs()
        for inputs in _as_keyed_today(store, name, stored)
    }


def redo_notices(store: Store, left: Sequence[Need]) -> list[str]:
    earlier = store.find_manifest()
    if not earlier or earlier.format_version == FORMAT_VERSION:
        return []

    def coordinates(cell: Cell) -> tuple[object, ...]:
        return tuple(getattr(cell, axis.name) for axis in fields(Cell))

    finished = {coordinates(cell) for cell in earlier.cells if cell.scoring}
    counts = Counter(need.verb for need in left if coordinates(need.cell) in finished)
    names = {"train": "training", "score": "scoring", "race": "race", "signature": "signature"}
    listed = ", ".join(f"{count:,} {names[verb]}(s)" for verb, count in counts.items())
    notice = (
        f"{counts.total():,} job(s) of an earlier release will be redone ({listed}), because they "
        "would now give other results. The others are reused, and no stored job is deleted."
    )
    return [notice] if counts else []


def _as_keyed_today(store: Store, name: str, stored: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The inputs under which today's code gives this job's result."""
    settings = stored.get("settings", {})
    if "copy_spelling" in settings or not settings:  # Today's, or a signature.
        return
    transfers = any(stored.get(key) for key in ("source", "sources"))
    if "micro_batch_size" in settings and transfers and settings["relative_rate"]:
        return  # Version 1 trained a transfer at the wrong rate.
    if "keep_by" in settings and "folds" in stored:
        return  # Its folds only chose the steps of a separate run.
    stored.pop("correction", None)
    if "keep_by" not in settings:  # It only scored.
        yield _with_settings(stored, {})
        return
    record = None
    if name.startswith("train") and store.has(name):
        record = job_files.read_provenance(store.job_folder(name))
    keep_start = [False, True] if record and not _start_would_win(record) else [False]
    # Where only losses chose, it does not matter how answers were spelt and scored.
    by_loss = settings["keep_by"] == "loss" and "known_weight" not in settings
    has_no_answers = name.startswith("race") or (record and record.abstain_below is None)
    answering: list[dict[str, Any]] = [{}]
    if by_loss and has_no_answers and settings.get("scoring") == "unicode":
        answering.append({"scoring": "values", "copy_spelling": True})
    for keeps, changes in product(keep_start, answering):
        yield _with_settings(stored, changes, {"keep_start": keeps})


def _with_settings(
    stored: dict[str, Any], answering: dict[str, Any], training: dict[str, Any] | None = None
) -> dict[str, Any]:
    inputs = deepcopy(stored)
    for part in (inputs, inputs.get("test"), *inputs.get("tasks", ())):
        if isinstance(part, dict):
            settings = _ANSWERING | part["settings"] | answering
            settings.pop("micro_batch_size", None)
            trains = "keep_by" in settings
            part["settings"] = _TRAINING | settings | (training or {}) if trains else settings
    return inputs


def _start_would_win(record: Provenance) -> bool:
    start, kept = record.history[0], next(p for p in record.history if p.step == record.kept_step)
    if record.settings["keep_by"] == "f1":
        return start.f1 > kept.f1
    return kept.step > 0 and start.loss <= kept.loss
