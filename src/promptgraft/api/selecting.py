"""Choose a start, by a search or by a race of given sources, and train it to the end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import Model, as_backbone, as_prompt
from promptgraft.api.sources import Sources, gather_sources, named_apart
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.api.training import finish_and_save
from promptgraft.api.unused_settings import warn_when_training
from promptgraft.api.watching import check_watchers, watched
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.evaluation.display import html_page, score_rows, standing_rows
from promptgraft.progress import announce, announce_unused, show_progress
from promptgraft.prompts.files import prompt_destination
from promptgraft.prompts.prompt import Prompt, check_same_backbone
from promptgraft.search.field import Wanted
from promptgraft.search.outcome import WINNER
from promptgraft.search.results import Search, search_of
from promptgraft.search.searching import search, time_or_plan
from promptgraft.settings import check_seed, named_recipe
from promptgraft.training.checkpoints import DEFAULT_SECONDS, check_interval
from promptgraft.training.folds import CrossValidation
from promptgraft.training.keys import JobKeys
from promptgraft.training.race import Race, plan_rounds
from promptgraft.training.result import Training
from promptgraft.training.setup import seen_warnings, set_up, training_task, wish_of
from promptgraft.training.spec import RunSpec
from promptgraft.training.standings import Standing
from promptgraft.training.starts import Wish
from promptgraft.training.work import race_of
from promptgraft.updates import Callback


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
    search: Search | None = None  # None for a race of given sources alone.

    def _repr_html_(self) -> str:
        if own := self.search:
            table = {own.model: score_rows(own.scores.items(), {})}
            return html_page(table, [own.advice, self.training.method], self.training.warnings)
        race = html_page({"The race": standing_rows(self.ranking)}, [], [])
        return race + self.training._repr_html_()


@public(file="out")
def select(
    task: Task | Data,
    sources: Sources | None = None,
    out: PathLike | None = None,
    *,
    minutes: float | None = None,
    repeat: Prompt | PathLike | None = None,
    built_in: bool = True,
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
    """Find the best start for a task, on its training and validation rows, and train it.

    With no `sources`, or with `minutes`, it searches: it compares the built-in models unless
    `model` names one, screens the built-in sources and any `sources`, and races
    the best. It plans for `minutes`, 15 by default, or follows the plan recorded in the prompt
    `repeat`. `built_in=False` leaves the built-in sources out. With no `sources`, all of a lone
    file's rows are used.

    With `sources` alone, it races just those and a fresh prompt. `budget` is the most steps that
    such a race may take on a validation split: by default a fifth of a transfer from every source.

    A source is a prompt, a folder of prompts or a study's folder. `from_sources`, `from_text` and
    `from_examples` describe one more start, as in `train`.
    """
    path = None if out is None else prompt_destination(Path(out), overwrite)
    searches = sources is None or minutes is not None or repeat is not None
    if searches and budget is not None:
        raise InputError("--budget limits a race of --source alone. A search takes --minutes.")
    time_limit = time_or_plan(minutes, None if repeat is None else as_prompt(repeat))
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
    own = wish_of(from_sources, from_text, from_examples, task)
    prompts, count = named_apart([*field, *own.sources]), len(field)
    field, own = prompts[:count], replace(own, sources=tuple(prompts[count:]))
    wanted = Wanted(task, field, own, built_in, resolved, settings, seed)
    if wanted.prompts:
        check_same_backbone(wanted.prompts)
    hardware, saving = (device, precision, engine), (path, checkpoint_seconds, baselines)
    with show_progress(progress), watched(callback, log_dir):
        if not searches:
            announce_unused(
                ["built_in"], [(not built_in, ["built_in"], "only a search tries them")]
            )
            race, specs, training = _race(wanted, budget, model, hardware, warnings, *saving)
            return _selection(race, specs, training, files, None)
        announce(warnings)
        found, training = search(wanted, time_limit, model, hardware, *saving)
    result = _selection(found.race, found.specs, training, files, search_of(found))
    if found.kept_name == WINNER:
        return result
    return replace(result, winner=found.kept.spec.name, winner_file=None)


def _race(
    wanted: Wanted,
    budget: int | None,
    model: Model | None,
    hardware: tuple[str, str, str],
    warnings: list[str],
    path: Path | None,
    checkpoint_seconds: float,
    baselines: bool,
) -> tuple[Race | CrossValidation, list[RunSpec], Training]:
    task, recipe, own = wanted.task, wanted.recipe, wanted.own
    wishes = [Wish((source,)) for source in wanted.sources]
    wishes += [] if own.is_fresh or own.name in {wish.name for wish in wishes} else [own]
    # A budget that is too small shows before the download.
    plan_rounds(len(wishes), recipe.training.total_steps(len(task.splits["train"])), budget)
    backbone = as_backbone(model, wanted.prompts, *hardware)
    setup = set_up([Wish(), *wishes], [task], backbone, recipe, wanted.settings, wanted.seed)
    warn_when_training(wanted.settings, setup, task.template)
    setup.warnings.extend(warnings + seen_warnings(setup.data[0], wishes, "the race"))
    if recipe.training.known_weight:
        setup.warnings.append(
            "known_weight will hold the sources back and not the fresh prompt, so a race "
            "without it may rank them otherwise."
        )
    race = race_of(setup.specs, backbone, recipe.execution, budget)
    key = JobKeys(backbone).race(setup.specs, budget)
    training = finish_and_save(race, key, backbone, setup, path, checkpoint_seconds, baselines)
    return race, setup.specs, training


def _selection(
    race: Race | CrossValidation,
    specs: Sequence[RunSpec],
    training: Training,
    files: Mapping[str, str],
    search: Search | None,
) -> Selection:
    ranking, (race_steps, finishing_steps) = race.standings(), race.steps_taken()
    winner, fresh = ranking[0].source, specs[0]
    each = fresh.training.total_steps(sum(fresh.epoch_rows)) * (1 + (training.folds or 0))
    prompts = {source.name for spec in specs for source in spec.start.sources}
    return Selection(
        winner=winner,
        winner_file=files.get(winner, winner) if winner and winner in prompts else None,
        ranking=ranking,
        confidence=max((one.winner_ahead or 0.0 for one in ranking[1:2]), default=0.0),
        race_steps=race_steps,
        finishing_steps=finishing_steps,
        steps_for_all=(len(specs) - 1) * each,
        training=training,
        search=search,
    )
