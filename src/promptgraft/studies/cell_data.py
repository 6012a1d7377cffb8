"""The rows that a cell learns from."""

from collections.abc import Callable
from dataclasses import dataclass

from promptgraft.data.splits import in_random_order, with_last_rows_validating, with_validation_rows
from promptgraft.errors import InputError
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.settings import Recipe
from promptgraft.text.task_data import TaskData, can_cross_validate
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Start

DataOf = Callable[[str], TaskData]


@dataclass(frozen=True)
class Part:
    """It names its data, which a cluster's worker is sent once and not with every job."""

    tasks: tuple[str, ...]  # More than one only for a prompt on several.
    recipe: Recipe
    seed: int
    train_rows: int | None = None

    def data(self, data_of: DataOf) -> TaskData:
        whole = data_of(self.tasks[0])
        return drawn(whole, self.train_rows, self.seed, self.recipe) if self.train_rows else whole

    def spec(self, start: Start, data_of: DataOf) -> RunSpec:
        tasks = [self.data(data_of), *map(data_of, self.tasks[1:])]
        if len(tasks) > 1:  # Several tasks are never cross-validated.
            tasks = [_with_one_split(data) if data.cross_validated else data for data in tasks]
        return start.spec(*tasks, recipe=self.recipe, seed=self.seed)


def drawn(whole: TaskData, size: int, seed: int, recipe: Recipe) -> TaskData:
    """A seed's smaller draw lies inside its larger one. The rows that choose the steps come out of
    the draw, or a size would have more labels than it says."""
    if size > (every := len(whole.rows["train"])):
        raise InputError(
            f"train_rows has {size:,}, and {whole.task.name} has {every:,} training rows. Lower "
            "it, or give the task more rows or a higher limit."
        )
    rows = in_random_order(whole.rows["train"], f"{whole.task.data_seed} draw {seed}")[:size]
    if can_cross_validate([row.example for row in rows], recipe):
        return whole.with_rows(train=rows, valid=())
    return whole.with_rows(**with_last_rows_validating(rows))  # Their order is random.


def _with_one_split(data: TaskData) -> TaskData:
    encoded = {row.example: row for row in data.rows["train"]}
    splits = with_validation_rows(data.task.splits["train"], data.task.data_seed)
    return data.with_rows(**{name: [*map(encoded.__getitem__, splits[name])] for name in splits})


def rows_to_score(data: TaskData, recipe: Recipe) -> HeldOut:
    return HeldOut.whole(data, recipe.decoding, data.rows["test"])
