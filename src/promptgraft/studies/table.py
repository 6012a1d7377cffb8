"""The result table that every analysis reads. It comes from a study's folder or a scores file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from promptgraft.data.example import AnswerFormat, Evidence
from promptgraft.data.groups import Groups, by_group
from promptgraft.errors import InputError
from promptgraft.evaluation.metrics import METRICS, Metric
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.prompts.provenance import Validation
from promptgraft.prompts.similarity import Signature
from promptgraft.settings import ScoringRule
from promptgraft.studies import job_files
from promptgraft.studies.manifest import RIVALS, Kind, StoredJob, TaskSummary
from promptgraft.studies.results import Cost, Study
from promptgraft.studies.store import Store
from promptgraft.training.choosing import Standing

_T = TypeVar("_T")
Place = tuple[str, str | None, str]  # A `Kind` or a method's own name, the source and the target.
KINDS: tuple[str, ...] = get_args(Kind)


@dataclass(frozen=True, eq=False)
class SeedResult:
    """One seed's result. A scores file gives only the scores and the warnings."""

    scores: Mapping[str, float]  # "em" and "f1", from 0 to 100.
    warnings: Sequence[str] = ()
    rows: Mapping[str, np.ndarray] | None = None  # The same for each test row, from 0 to 1.
    history: Sequence[Validation] = ()
    predictions: Callable[[], list[ScoredAnswer]] | None = None
    cost: Cost | None = None


@dataclass(frozen=True)
class TaskFacts:
    answer_format: AnswerFormat | None = None
    evidence: Evidence | None = None
    rows: Mapping[str, int] = field(default_factory=dict)
    mode: str | None = None
    scoring: ScoringRule = "squad"  # Also of a scores file that does not say.
    layout: str | None = None
    test_digest: str | None = None
    groups: Groups = None  # Of the test rows.
    # For each metric, the name and the score of the best baseline that needs no model.
    trivial: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    changed_settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Results:
    name: str
    sources: list[str]
    targets: list[str]
    tasks: Mapping[str, TaskFacts]  # A source that is a given prompt has no entry.
    runs: Mapping[Place, Mapping[int, SeedResult]]  # By seed.
    seeds: list[int]
    metric: Metric = "em"
    setup: Mapping[str, str] = field(default_factory=dict)
    signatures: Mapping[tuple[str, int], Signature] = field(default_factory=dict)
    races: Mapping[tuple[str, int], Sequence[Standing]] = field(default_factory=dict)
    failed: Mapping[Place, str] = field(default_factory=dict)  # The cause, in any seed.
    missing: int = 0  # Scores still to come.
    warnings: Sequence[str] = ()
    has_rows: bool = False  # Whether it holds more than scores.
    train_rows: int | None = None  # In a study of sizes, the one that all of the above is for.
    sizes: Mapping[int, "Results"] = field(default_factory=dict)  # Each size's, this one's too.
    left_out: frozenset[tuple[str, str]] = frozenset()  # Sources that learned from their target.
    written_only: frozenset[str] = frozenset()  # Starts with no prompt in them.
    # The caller's own, each with a value for some pairs of a source and a target.
    predictors: Mapping[str, Mapping[tuple[str, str], float]] = field(default_factory=dict)

    @property
    def rivals(self) -> list[str]:
        """The kinds that are scored beside the prompts: ours, and then the caller's own."""
        every = (at_size.runs for at_size in (self, *self.sizes.values()))
        kinds = dict.fromkeys(kind for runs in every for kind, _, _ in runs)
        return [*filter(kinds.__contains__, RIVALS), *(k for k in kinds if k not in KINDS)]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [
            (s, t)
            for t in self.targets
            for s in self.sources
            if s != t and (s, t) not in self.left_out
        ]

    def vanilla_name(self, target: str) -> str:
        """The name of its vanilla prompt, which at a size is not the one that is a source."""
        return f"{target}, {self.train_rows} rows" if self.train_rows else target

    def at_size(self, train_rows: int) -> "Results":
        if train_rows not in self.sizes:
            known = ", ".join(map(str, self.sizes)) or "none, since it does not set train_rows"
            raise InputError(f"{self.name} has no size {train_rows}. Its sizes are: {known}.")
        return replace(self.sizes[train_rows], sizes=self.sizes)

    def at(self, kind: str, source: str | None, target: str) -> Mapping[int, SeedResult]:
        return self.runs.get((kind, source, target), {})

    def score(self, kind: str, source: str | None, target: str) -> float | None:
        """The mean over the finished seeds."""
        runs = self.at(kind, source, target).values()
        return float(np.mean([run.scores[self.metric] for run in runs])) if runs else None

    def row_scores(self, *cells: Mapping[int, SeedResult]) -> list[np.ndarray] | None:
        """Each cell's [seeds, rows], over the seeds that all of them have finished."""
        seeds = common_seeds(cells)
        if not (seeds and self.has_rows):
            return None
        return [np.array([(cell[s].rows or {})[self.metric] for s in seeds]) for cell in cells]

    def grouped(self, values: np.ndarray, target: str) -> np.ndarray:
        """[seeds, rows] to [seeds, groups of rows], which an interval may treat as independent."""
        return by_group(values, self.facts(target).groups)

    def facts(self, name: str) -> TaskFacts:
        return self.tasks.get(name) or TaskFacts()


def common_seeds(cells: Sequence[Mapping[int, SeedResult]]) -> list[int]:
    return [seed for seed in cells[0] if all(seed in cell for cell in cells)]


def by_size(sizes: Collection[int | None], at: Callable[[int | None], Results]) -> Results:
    """The smallest size's results, which hold the others'. No table mixes two sizes."""
    results = {size: at(size) for size in sorted(filter(None, sizes))}
    return replace(results[min(results)], sizes=results) if results else at(None)


def study_results(study: Study, metric: Metric = "em") -> Results:
    return by_size(study.manifest.train_rows, partial(_at_size, study, metric))


def _at_size(study: Study, metric: Metric, size: int | None) -> Results:
    manifest, store = study.manifest, Store(study.folder)
    cells = [cell for cell in manifest.cells if cell.train_rows == size]
    runs: dict[Place, dict[int, SeedResult]] = {}
    for cell in (score for score in study.scores if score.train_rows == size):
        runs.setdefault((cell.kind, cell.source, cell.target), {})[cell.seed] = SeedResult(
            scores={"em": cell.em, "f1": cell.f1},
            warnings=cell.warnings,
            rows=cell.row_scores,
            # A training that was reused from an earlier release was validated under its rule.
            history=cell.history
            if cell.history_rule == manifest.tasks[cell.target].scoring
            else (),
            predictions=partial(attrgetter("predictions"), cell),
            cost=cell.cost,
        )

    def read_jobs(
        jobs: Sequence[StoredJob], read: Callable[[Path], _T], rows: int | None
    ) -> dict[tuple[str, int], _T]:
        finished = [job for job in jobs if job.train_rows == rows and store.has(job.job)]
        return {(job.name, job.seed): read(store.job_folder(job.job)) for job in finished}

    few = ", ".join({s.target: 0 for s in study.scores if s.cost.folds and s.train_rows == size})
    planned = {(cell.source, cell.target) for cell in cells}
    results = Results(
        name=study.folder.resolve().name,
        sources=manifest.sources,
        targets=manifest.targets,
        tasks={name: task_facts(task) for name, task in manifest.tasks.items()},
        runs=runs,
        seeds=manifest.seeds,
        metric=metric,
        setup={
            "model": _without_path(manifest.model.name),
            "recipe": manifest.recipe + (f", and for {few} the few-row recipe" if few else ""),
            "engine": f"{manifest.engine}, {manifest.precision}",
            "data seed": str(manifest.data_seed),
        },
        races=read_jobs(manifest.races, job_files.read_standings, size),
        failed={(c.kind, c.source, c.target): c.failure for c in cells if c.failure},
        missing=study.missing,
        warnings=[*study.warnings, *manifest.caveats],
        has_rows=True,
        train_rows=size,
        written_only=frozenset(manifest.written_only),
        left_out=frozenset(set(product(manifest.sources, manifest.targets)) - planned),
    )
    signatures = read_jobs(manifest.signatures, job_files.read_signature, None)
    sized = read_jobs(manifest.signatures, job_files.read_signature, size) if size else {}
    signatures |= {(results.vanilla_name(name), seed): one for (name, seed), one in sized.items()}
    return replace(results, signatures=signatures)


def _without_path(model: str) -> str:
    """A report is passed on, and a local model's path is nobody else's business."""
    return Path(model).name if Path(model).is_absolute() else model


def task_facts(task: TaskSummary) -> TaskFacts:
    def best(metric: str) -> tuple[str, float]:
        scores = {name: getattr(score, metric) for name, score in task.baselines.items()}
        return max(scores.items(), key=lambda item: item[1])

    return TaskFacts(
        **task.model_dump(exclude={"baselines", "test_groups"}),
        groups=task.groups,
        trivial={metric: best(metric) for metric in METRICS} if task.baselines else {},
    )
