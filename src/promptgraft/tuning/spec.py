"""The one description of a run, and what a kind of start must offer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.prompt import AdamState, Prompt
from promptgraft.tuning.settings import DecodeSettings, TrainSettings
from promptgraft.tuning.task_data import TaskData


class Parameter(NamedTuple):
    """A tensor to train, as it is before the first step."""

    tensor: torch.Tensor
    scale: float  # Adam moves each number by about the rate, so `relative_rate` multiplies by this.
    adam: AdamState | None = None


class Start(Protocol):
    """What is trained, and how that makes a prompt. The loop knows nothing else of it."""

    @property
    def sources(self) -> Sequence[Prompt]: ...

    def parameters(self, spec: "RunSpec", backbone: Backbone) -> list[Parameter]:
        """The first has the prompt's shape, and a later transfer may inherit its Adam state."""

    def prompt(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """[length, width], differentiable in the parameters' tensors."""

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

    @property
    def compares_options(self) -> bool:
        wanted, wording = self.training.compare_options, self.data.encoder.wording
        usual = wording.layout.compares and not wording.labels
        return wording.ranks and (usual if wanted is None else wanted)

    @property
    def shuffles_options(self) -> bool:
        return self.training.shuffle_options and bool(self.data.task.splits["train"][0].choices)
