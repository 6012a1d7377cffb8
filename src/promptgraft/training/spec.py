"""The one description of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.predictor import Adapted
from promptgraft.settings import DecodeSettings, TrainSettings
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.training.adapters import Adapter, Parameter


@dataclass(frozen=True, eq=False)
class RunSpec:
    """With the model, all that decides a trained prompt, and nothing else."""

    adapter: Adapter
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

    def parameters(self, backbone: Backbone) -> list[Parameter]:
        return self.adapter.parameters(self.training, self.seed, backbone)

    def untrained(self, backbone: Backbone) -> Adapted:
        """Its start, as an `Adaptation`."""
        return self.adapter.apply([one.tensor for one in self.parameters(backbone)], backbone)


def common_rows(specs: Sequence[RunSpec], split: str) -> list[Encoded]:
    """The rows that all the starts are judged on: none that one of them has written out. Nor is a
    training row whose context stands solved in a start, unless that is so of most rows."""
    written = [e for spec in specs if spec.adapter.writing for e in spec.adapter.writing.examples]
    marks, contexts = {e.fingerprint for e in written}, {e.context for e in written} - {""}
    rows = [row for row in specs[0].data.rows[split] if row.example.fingerprint not in marks]
    apart = [row for row in rows if row.example.context not in contexts]
    return apart if split == "train" and 2 * len(apart) >= len(rows) else rows
