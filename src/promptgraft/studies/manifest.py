"""`study.json`: what the study is now, and which stored job holds each of its results."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from promptgraft.data.example import AnswerFormat, Evidence
from promptgraft.data.groups import Groups
from promptgraft.prompts.provenance import ModelIdentity, Score
from promptgraft.settings import AnswerMode, ScoringRule

FORMAT_VERSION = 3

JobKey = Annotated[str, Field(pattern="^[a-z]+-[0-9a-f]+$")]  # It names a folder.
Rival = Literal["in_context", "lora"]
Kind = Literal["no_prompt", "random", "vanilla", "zero_shot", "transfer", Rival]
RIVALS: tuple[Rival, ...] = ("in_context", "lora")


@dataclass(frozen=True)
class Cell:
    """One score's coordinates. A new axis is one more field, with a default."""

    kind: Kind
    source: str | None  # Only for zero_shot and transfer.
    target: str
    seed: int
    # How many of the target's rows it learns from, in a study of sizes.
    train_rows: int | None = field(default=None, kw_only=True)


class StoredCell(BaseModel, Cell, frozen=True):
    training: JobKey | None  # The job that holds the prompt, if the study trained it.
    scoring: JobKey | None  # None until the cell is done.
    failure: str | None  # Why its job, or one that it waits for, failed in the last run.


class StoredJob(BaseModel, frozen=True):
    name: str
    seed: int
    job: JobKey
    train_rows: int | None = None


class TaskSummary(BaseModel, frozen=True):
    answer_format: AnswerFormat
    evidence: Evidence | None
    rows: dict[str, int]
    test_digest: str  # The same in any study that scores the same test rows.
    mode: AnswerMode
    changed_settings: dict[str, Any]  # Where its settings depart from the named recipe.
    baselines: dict[str, Score]  # The trivial ones, on the test rows. Empty for a mere source.
    scoring: ScoringRule = "squad"
    layout: str | None = None  # If it is on record.
    # Each test row's group, parted by spaces. Empty if all stand alone.
    test_groups: str = ""

    @property
    def groups(self) -> Groups:
        return [*map(int, self.test_groups.split())] or None


class StudyLayout(BaseModel, frozen=True):
    """For the tasks that name none."""

    template: str | None
    settings: dict[str, Any] = {}  # Those that came with the given prompts' layout.


class Manifest(BaseModel, frozen=True):
    format: Literal["promptgraft study"] = "promptgraft study"
    format_version: int = FORMAT_VERSION
    model: ModelIdentity
    recipe: str
    engine: str
    precision: str
    seeds: list[int]
    data_seed: int
    sources: list[str]
    targets: list[str]
    tasks: dict[str, TaskSummary]
    warnings: list[str]
    cells: list[StoredCell]
    signatures: list[StoredJob]  # The finished ones, by the name of the vanilla or given prompt.
    races: list[StoredJob]  # The finished ones, by target.
    failures: list[str]
    layout: StudyLayout | None = None  # Kept, so that a new task or source does not redo the rest.
    train_rows: list[int] = []
    written_only: list[str] = []  # Sources that are text or examples, with no prompt in them.

    @property
    def caveats(self) -> list[str]:
        """Format version 1 scaled a transfer's rate by its source's size."""
        changes = [
            self.tasks[c.target].changed_settings
            for c in self.cells
            if c.kind == "transfer" and c.scoring
        ]
        relative = any(one.get("relative_rate", self.recipe == "default") for one in changes)
        if self.format_version > 1 or not relative:
            return []
        return [
            "An earlier release trained these transfers at other rates than their vanilla prompts, "
            "so a gain has two causes. Run the study again to redo them."
        ]
