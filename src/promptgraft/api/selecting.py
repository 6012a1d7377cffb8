"""Choose a source by racing, and train it to the end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import Model, as_backbone
from promptgraft.api.sources import Sources, gather_sources
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.api.training import Training, finish_and_save, set_up
from promptgraft.data.example import Task
from promptgraft.data.seen_rows import was_seen
from promptgraft.data.splits import SPLITS
from promptgraft.progress import announce, show_progress
from promptgraft.prompts.files import prompt_destination
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies.keys import JobKeys
from promptgraft.tuning.checkpoints import DEFAULT_SECONDS, check_interval
from promptgraft.tuning.race import Race, plan_rounds, race_steps
from promptgraft.tuning.settings import check_seed, named_recipe
from promptgraft.tuning.standings import Standing
from promptgraft.tuning.task_data import limit_for_training


@dataclass(frozen=True)
class Selection:
    winner: str | None  # None when the fresh prompt won: do not transfer.
    winner_file: str | None  # The same, unless it came from a study's folder.
    ranking: list[Standing]
    confidence: float  # How surely the winner was ahead of the runner-up, from 0 to 1.
    race_steps: int
    finishing_steps: int
    steps_for_all: int  # What a transfer from every source would take, with no early stop.
    training: Training  # The winner's, to the end.


@public(file="out")
def select(
    task: Task | Data,
    sources: Sources,
    out: PathLike | None = None,
    *,
    budget: int | None = None,
    model: Model | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    limit: int | None = None,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
    checkpoint_seconds: float = DEFAULT_SECONDS,
    overwrite: bool = False,
    progress: bool = True,
) -> Selection:
    """Race the sources and a fresh prompt on the task's training and validation rows.

    A source is a prompt, a folder of prompts or a study's folder. `budget` is the most steps that
    the race may take: by default a fifth of a transfer from every source with no early stop.
    """
    path = None if out is None else prompt_destination(Path(out), overwrite)
    resolved = named_recipe(recipe).override(settings)
    check_seed(seed)
    check_interval(checkpoint_seconds)
    task = limit_for_training(as_task(task), dict.fromkeys(SPLITS, limit), resolved)
    field, files, warnings = gather_sources(sources)
    total = resolved.training.total_steps(len(task.splits["train"]))
    plan_rounds(len(field), total, budget)  # A budget that is too small shows before the download.
    backbone = as_backbone(model, field, device, precision, engine)
    setup = set_up([None, *field], task, backbone, resolved, settings, seed)
    warnings = [*setup.warnings, *warnings, *_head_starts(task, field)]
    if resolved.training.known_weight:
        warnings.append(
            "known_weight will hold the sources back and not the fresh prompt, so a race without "
            "it may rank them otherwise."
        )
    announce(warnings)
    setup = replace(setup, warnings=warnings)
    race = Race(setup.specs, backbone, resolved.execution, budget)
    key = JobKeys(backbone).race(setup.specs, budget)
    with show_progress(progress):
        training = finish_and_save(race, key, backbone, setup, path, checkpoint_seconds)
    ranking = race.standings()
    return Selection(
        winner=(winner := ranking[0].source),
        winner_file=winner and files.get(winner, winner),
        ranking=ranking,
        confidence=ranking[1].winner_ahead or 0.0,
        race_steps=race_steps(race.rounds),
        finishing_steps=race.winner.optimizer.steps_done - ranking[0].steps,
        steps_for_all=len(field) * total,
        training=training,
    )


def _head_starts(task: Task, field: Sequence[Prompt]) -> list[str]:
    valid = task.splits["valid"]
    return [
        f"{source.name} was trained or validated on {seen:,} of these {len(valid):,} validation "
        "rows, which flatters it in the race."
        for source in field
        if (seen := sum(was_seen(row, source.seen_rows) for row in valid))
    ]
