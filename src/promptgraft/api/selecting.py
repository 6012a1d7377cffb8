"""Choose a start by racing, and train it to the end."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.idle_settings import warn_when_training
from promptgraft.api.models import Model, as_backbone
from promptgraft.api.setting_up import Setup, seen_warnings, set_up, training_task, wish_of
from promptgraft.api.sources import Sources, gather_sources
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.api.training import finish_and_save
from promptgraft.api.training_scores import Training
from promptgraft.api.watching import check_watchers, watched
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.progress import show_progress
from promptgraft.prompts.files import prompt_destination
from promptgraft.prompts.prompt import check_same_backbone
from promptgraft.reporting.notebook import html_page, standing_rows
from promptgraft.studies.keys import JobKeys
from promptgraft.tuning.checkpoints import DEFAULT_SECONDS, check_interval
from promptgraft.tuning.race import plan_rounds
from promptgraft.tuning.settings import check_seed, named_recipe
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.standings import Standing
from promptgraft.tuning.wishes import Wish
from promptgraft.tuning.work import race_of
from promptgraft.updates import Callback

_USUAL_EXAMPLES = 4


@dataclass(frozen=True)
class Selection:
    winner: str | None  # None when the fresh prompt won: do not transfer.
    winner_file: str | None  # The same, unless it came from a study's folder or is no one file.
    ranking: list[Standing]
    confidence: float  # How surely the winner was ahead of the runner-up, from 0 to 1.
    race_steps: int
    finishing_steps: int
    steps_for_all: int  # What a transfer from every source would take, with no early stop.
    training: Training  # The winner's, to the end.

    def _repr_html_(self) -> str:
        race = html_page({"The race": standing_rows(self.ranking)}, [], [])
        return race + self.training._repr_html_()


@public(file="out")
def select(
    task: Task | Data,
    sources: Sources | None = None,
    out: PathLike | None = None,
    *,
    from_sources: Sources | None = None,
    from_text: str | None = None,
    from_examples: int | None = None,
    all_rows: bool = False,
    baselines: bool = True,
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
    callback: Callback | None = None,
    log_dir: PathLike | None = None,
) -> Selection:
    """Race the sources and a fresh prompt on the task's training and validation rows.

    A source is a prompt, a folder of prompts or a study's folder. `from_sources`, `from_text` and
    `from_examples` describe one more start, as in `train`. With no other start, written examples
    are the rival. With no `sources`, all of a lone file's rows are used. `budget` is the most steps
    that a race on a validation split may take: by default a fifth of a transfer from every source.
    """
    path = None if out is None else prompt_destination(Path(out), overwrite)
    resolved = named_recipe(recipe).override(settings)
    resolved = resolved if budget is None else resolved.with_one_split()
    Wish().check_steps(resolved)
    check_seed(seed)
    check_interval(checkpoint_seconds)
    check_watchers(callback, log_dir)
    task = as_task(task)
    all_rows = all_rows or (sources is None and bool(task.unsplit))
    task = training_task(task, limit, all_rows, resolved)
    field, files, warnings = ([], {}, []) if sources is None else gather_sources(sources)
    wishes = [Wish((source,)) for source in field]
    own = wish_of(from_sources, from_text, from_examples, task)
    wishes += [] if own.is_fresh or own.name in {wish.name for wish in wishes} else [own]
    if prompts := [source for wish in wishes for source in wish.sources]:
        check_same_backbone(prompts)
    # A budget that is too small shows before the download.
    plan_rounds(len(wishes) or 1, resolved.training.total_steps(len(task.splits["train"])), budget)
    backbone = as_backbone(model, prompts, device, precision, engine)
    with show_progress(progress), watched(callback, log_dir):
        setup = set_up([Wish(), *wishes], [task], backbone, resolved, settings, seed)
        if not wishes:
            setup.specs.append(_usual_examples(setup, seed))
        warn_when_training(settings, setup, task.template)
        setup.warnings.extend(warnings + seen_warnings(setup.data[0], wishes, "the race"))
        if resolved.training.known_weight and prompts:
            setup.warnings.append(
                "known_weight will hold the sources back and not the fresh prompt, so a race "
                "without it may rank them otherwise."
            )
        race = race_of(setup.specs, backbone, resolved.execution, budget)
        key = JobKeys(backbone).race(setup.specs, budget)
        training = finish_and_save(race, key, backbone, setup, path, checkpoint_seconds, baselines)
    ranking, (race_steps, finishing_steps) = race.standings(), race.steps_taken()
    winner, fresh = ranking[0].source, setup.specs[0]
    each = fresh.training.total_steps(sum(fresh.epoch_rows)) * (1 + (training.folds or 0))
    return Selection(
        winner=winner,
        winner_file=files.get(winner, winner) if winner in {p.name for p in prompts} else None,
        ranking=ranking,
        confidence=ranking[1].winner_ahead or 0.0,
        race_steps=race_steps,
        finishing_steps=finishing_steps,
        steps_for_all=(len(setup.specs) - 1) * each,
        training=training,
    )


def _usual_examples(setup: Setup, seed: int) -> RunSpec:
    """As many as the rows and the model's length allow, or else a plain instruction."""
    for count in range(_USUAL_EXAMPLES, 0, -1):
        with suppress(InputError):
            return Wish(examples=count).spec(*setup.data, recipe=setup.recipe, seed=seed)
    return Wish(text="Answer.").spec(*setup.data, recipe=setup.recipe, seed=seed)
