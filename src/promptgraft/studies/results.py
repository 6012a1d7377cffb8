"""Read a study's results back from its folder. This needs neither the model nor torch."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from promptgraft.data.groups import Groups
from promptgraft.errors import InputError
from promptgraft.evaluation.metrics import METRICS
from promptgraft.evaluation.scored_answers import ScoredAnswer, score_of
from promptgraft.prompts.provenance import Score, Validation
from promptgraft.studies import job_files
from promptgraft.studies.manifest import Cell, Manifest, StoredCell
from promptgraft.studies.store import Store
from promptgraft.training.choosing import START_KEPT


@dataclass(frozen=True)
class Cost:
    """Of one score, on its target. A source's own training is not counted."""

    parameters: int = 0  # Trained.
    seconds: float | None = 0.0  # On training steps, or for in_context on choosing its examples.
    input_tokens: float | None = None  # For each test question, with the prompt or the examples.
    examples: int | None = None  # Written into the input.
    steps: int | None = None  # That the scored prompt or adapter was trained for.
    folds: int | None = None  # That chose those steps, under the few-row recipe.


@dataclass(frozen=True)
class CellScore(Cell, Score):
    prompt: Path | None  # The prompt's file, if the study trained it.
    warnings: list[str]
    cost: Cost
    history: tuple[Validation, ...] = field(repr=False)  # Of its training on this target.
    history_rule: str | None = field(repr=False)  # The scoring rule of that history.
    # Each test row's "em" and "f1", from 0 to 1.
    row_scores: dict[str, np.ndarray] = field(repr=False, compare=False)
    _folder: Path = field(repr=False, compare=False)

    @property
    def predictions(self) -> list[ScoredAnswer]:
        """Read from the folder on each use: a large study's would not fit in memory."""
        return job_files.read_predictions(self._folder)


@dataclass(frozen=True)
class Study:
    folder: Path
    manifest: Manifest = field(repr=False)
    scores: list[CellScore] = field(repr=False)  # The finished ones.
    warnings: list[str] = field(repr=False)  # The audit's, and any failed or damaged job.
    jobs_run: int = 0  # Trainings and scorings, by the call that returned this.

    @property
    def missing(self) -> int:
        """How many scores are still to come."""
        return len(self.manifest.cells) - len(self.scores)


def read_study(folder: str | os.PathLike[str]) -> Study:
    """Read the results in a study's folder, finished or not. A damaged one counts as missing."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"folder is {folder!r:.80}. Give a path.")
    store = Store(Path(folder).expanduser())
    manifest = store.read_manifest()
    groups = {name: task.groups for name, task in manifest.tasks.items()}
    scores = [
        _read_cell(store, cell, store.job_folder(cell.scoring), groups[cell.target])
        for cell in manifest.cells
        if cell.scoring
        and store.has(cell.scoring)
        and (not cell.training or store.has(cell.training))
    ]
    warnings = [*manifest.warnings, *manifest.failures]
    lost = sum(cell.scoring is not None for cell in manifest.cells) - len(scores)
    others = sum(not store.has(stored.job) for stored in (*manifest.signatures, *manifest.races))
    if lost or others:
        counts = {"finished score(s)": lost, "race(s) or similarity signature(s)": others}
        what = " and ".join(f"{count} {name}" for name, count in counts.items() if count)
        names = "".join(f" {path} is damaged." for path in store.damaged)
        warnings.append(
            f"{what} are left out, since their files are damaged or gone.{names} "
            "Run the study again to redo them."
        )
    return Study(store.folder, manifest, scores, warnings)


def _read_cell(store: Store, cell: StoredCell, folder: Path, groups: Groups) -> CellScore:
    predictions = job_files.read_predictions(folder)
    trained = store.job_folder(cell.training) if cell.training else None
    record = job_files.read_provenance(trained) if trained and cell.kind != "zero_shot" else None
    job = job_files.read_job(folder)
    warnings, cost = job["warnings"], Cost(**job.get("cost", {}))
    if record and record.rate_share not in (None, 1):
        warnings.append(
            f"Its source is small, so it trained at {record.rate_share:.2g} of vanilla's rate."
        )
    if trained and record:
        cost = replace(
            cost,
            parameters=math.prod(job_files.read_shape(trained)),
            seconds=record.seconds,
            examples=record.written.examples or None if record.written else None,
            steps=record.kept_step,
            folds=record.folds,
        )
    if cost.steps == 0:
        warnings.append(START_KEPT)
    return CellScore(
        **asdict(score_of(predictions, groups)),
        **{axis.name: getattr(cell, axis.name) for axis in fields(Cell)},
        prompt=trained / job_files.PROMPT if trained else None,
        warnings=warnings,
        cost=cost,
        history=record.history if record else (),
        history_rule=record.scoring if record else None,
        row_scores=scores_by_row(predictions),
        _folder=folder,
    )


def scores_by_row(predictions: Sequence[ScoredAnswer]) -> dict[str, np.ndarray]:
    return {metric: np.array([getattr(one, metric) for one in predictions]) for metric in METRICS}
