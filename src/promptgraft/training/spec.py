"""The one description of a run, and what a kind of start must offer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.prompts.prompt import AdamState, Prompt
from promptgraft.settings import DecodeSettings, TrainSettings
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.text.written import Writing


class Parameter(NamedTuple):
    """A tensor to train, as it is before the first step."""

    tensor: torch.Tensor
    scale: float  # Adam moves each number by about the rate, so `relative_rate` multiplies by this.
    adam: AdamState | None = None
    share: float = 1.0  # Of the rate, relative or not.


class Start(Protocol):
    """What is trained, and how that makes a prompt. The loop knows nothing else of it."""

    @property
    def sources(self) -> Sequence[Prompt]: ...

    @property
    def writing(self) -> Writing | None: ...

    def parameters(self, spec: "RunSpec", backbone: Backbone) -> list[Parameter]:
        """If the first has the prompt's shape, a later transfer may inherit its Adam state."""

    def prompt(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """[length, width], differentiable in the parameters' tensors."""

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        """Each source's. They sum to 1."""

    def key(self, training: TrainSettings) -> list[object]:
        """Its part of a job's key."""


@dataclass(frozen=True, eq=False)
class RunSpec:
    """With the model, all that decides a trained prompt, and nothing else."""

    start: Start
    data: TaskData
    training: TrainSettings
    decoding: DecodeSettings  # Validation by F1 and the guard depend on it.
    seed: int
    more_data: tuple[TaskData, ...] = ()  # The further tasks of a prompt for several.
    name: str | None = None  # Of its start, in a race. None is the fresh prompt.

    @property
    def tasks(self) -> tuple[TaskData, ...]:
        return self.data, *self.more_data

    @property
    def task_name(self) -> str:
        return " + ".join(data.task.name for data in self.tasks)

    @property
    def abstains(self) -> bool:
        return any(data.task.abstain for data in self.tasks)

    @property
    def epoch_rows(self) -> list[int]:
        """What each task gives to one epoch."""
        sizes = [len(data.rows["train"]) for data in self.tasks]
        return [min(n, self.training.max_task_rows) for n in sizes] if self.more_data else sizes

    def compares_options(self, data: TaskData) -> bool:
        wanted, wording = self.training.compare_options, data.encoder.wording
        usual = wording.layout.compares and not wording.labels
        return wording.ranks and (usual if wanted is None else wanted)

    def shuffles_options(self, data: TaskData) -> bool:
        return self.training.shuffle_options and bool(data.task.splits["train"][0].choices)

    def by_task(self, predictions: Sequence[ScoredAnswer]) -> list[list[ScoredAnswer]]:
        """From those on every task's validation rows."""
        if not self.more_data:
            return [list(predictions)]
        left = iter(predictions)
        return [[next(left) for _ in data.rows["valid"]] for data in self.tasks]

    def first_prompt(self, backbone: Backbone) -> torch.Tensor:
        return self.start.prompt([one.tensor for one in self.start.parameters(self, backbone)])


def common_rows(specs: Sequence[RunSpec], split: str) -> list[Encoded]:
    """The rows that all the starts are judged on: none that one of them has written out. Nor is a
    training row whose context stands solved in a start, unless that is so of most rows."""
    written = [e for spec in specs if spec.start.writing for e in spec.start.writing.examples]
    marks, contexts = {e.fingerprint for e in written}, {e.context for e in written} - {""}
    rows = [row for row in specs[0].data.rows[split] if row.example.fingerprint not in marks]
    apart = [row for row in rows if row.example.context not in contexts]
    return apart if split == "train" and 2 * len(apart) >= len(rows) else rows
