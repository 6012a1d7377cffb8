"""What a prompt file records beside its tensors. Every field here is part of the file format."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from promptgraft.data.example import AnswerFormat, Evidence
from promptgraft.settings import ScoringRule

HOLDS_ROWS = (
    "The prompt holds training rows, which were written into its start or into an ancestor's. "
    "Anyone who has its vectors can read them."
)


@dataclass(frozen=True)
class Score:
    """Means from 0 to 100, with 95% intervals that cover the choice of examples."""

    em: float
    f1: float
    em_interval: tuple[float, float]
    f1_interval: tuple[float, float]


class ModelIdentity(BaseModel, frozen=True):
    name: str  # A hub id, or a folder's absolute path. A prompt's file has an alias for that.
    revision: str | None  # The hub's commit.
    weights: str  # A digest of the weights, which is the same under any name.
    width: int


class TaskRecord(BaseModel, frozen=True):
    name: str
    answer_format: AnswerFormat
    evidence: Evidence | None
    labels: tuple[str, ...]
    template: str | None  # A layout's name or a custom text. None is `paper` or `completion`.
    has_contexts: bool
    has_choices: bool
    has_candidates: bool
    data_seed: int
    train_rows: int
    valid_rows: int
    answer_tokens: int  # The answer length that fitted the data.
    has_long_contexts: bool = False  # Some validation rows were read in windows.
    has_copied_spelling: bool = False  # Some answers need characters that the model cannot write.
    question: str | None = None  # Asked of every text, where the file had no question column.
    columns: dict[str, str | list[str]] = {}  # Those without their usual names, by role.
    no_answer_markers: tuple[str, ...] = ()


class Ancestor(BaseModel, frozen=True):
    name: str
    digest: str


class Parent(Ancestor, frozen=True):
    weight: float  # In the mix, when training ended. A lone source has 1.


class WrittenRecord(BaseModel, frozen=True):
    """The text that the prompt's last `tokens` began as."""

    instruction: str | None
    examples: int  # Training rows.
    tokens: int


class TaskScore(BaseModel, frozen=True):
    """One of several tasks, and the prompt's score on its validation rows."""

    task: TaskRecord
    score: Score


class Validation(BaseModel, frozen=True):
    """One point of a training history. Step 0 is the starting prompt."""

    step: int
    epoch: float
    train_loss: float | None  # The mean over the steps since the last point.
    loss: float
    em: float
    f1: float
    seconds: float  # Spent on training steps so far.


class Generating(BaseModel, frozen=True):
    """The score on the validation rows, for a model card."""

    score: Score
    baselines: dict[str, Score]
    rows: int
    as_asked: bool = False  # Otherwise options that `ask` ranks were generated, where they can be.


class SearchPlan(BaseModel, frozen=True, extra="allow"):
    """With the same inputs, it decides a search's result. Earlier versions had further fields."""

    minutes: float
    minutes_needed: float | None = None  # For the whole recipe, if the time cut that short.
    steps: int
    batch_size: int
    train_rows: int
    scored_rows: int
    examples: int  # The most that the baseline of examples in the input tries.
    inputs: str = ""  # A digest of its rows, model, sources, settings and seed.


class Provenance(BaseModel, frozen=True):
    backbone: ModelIdentity
    task: TaskRecord
    recipe: str
    settings: dict[str, Any]
    seed: int
    engine: str
    precision: str
    lineage: tuple[Ancestor, ...]  # The first prompt of the line comes first, the source last.
    history: tuple[Validation, ...]
    scoring: ScoringRule  # The rule of every score in this record.
    kept_step: int
    warnings: tuple[str, ...]  # A file keeps only the alarms.
    diverged_at: int | None = None  # The step by which the loss was no longer finite.
    generating: Generating | None = None  # A study does not measure it.
    abstain_below: float | None = None  # The confidence under which there is no answer.
    rate_share: float | None = None  # Of a fresh start's rate, if that is on record.
    parents: tuple[Parent, ...] = ()  # The sources of its own start.
    written: WrittenRecord | None = None
    tasks: tuple[TaskScore, ...] = ()  # Of a prompt for several, which `task` then sums up.
    folds: int | None = None  # With a number, its history and its scores are cross-validated.
    seconds: float  # Spent on all training steps, those of the folds included.
    search: SearchPlan | None = None  # Of the search that chose it.
    other_layouts: tuple[str, ...] = ()  # That it was trained in, beside its task's.
    holds_rows: bool = False  # It, or a prompt that it descends from, began as training rows.

    @property
    def task_records(self) -> list[TaskRecord]:
        return [one.task for one in self.tasks] or [self.task]

    @property
    def privacy(self) -> list[str]:
        return [HOLDS_ROWS] * self.holds_rows

    @property
    def caveats(self) -> list[str]:
        """Where the tensor is not simply the best of a finished training."""
        if self.diverged_at is None:
            return []
        return [
            f"Its training diverged by step {self.diverged_at}. This is the prompt of step "
            f"{self.kept_step}."
        ]
