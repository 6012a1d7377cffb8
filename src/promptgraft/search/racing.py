"""`select` with given sources alone: a race of just those and a fresh prompt."""

from promptgraft.backbones.for_prompts import as_backbone
from promptgraft.search.request import SearchRequest
from promptgraft.search.results import Selection, selection_of
from promptgraft.training.choosing import plan_rounds
from promptgraft.training.fit import Fit
from promptgraft.training.keys import JobKeys
from promptgraft.training.result import Saving, finish_and_save
from promptgraft.training.setup import seen_warnings, set_up
from promptgraft.training.starts import Start
from promptgraft.training.unused_settings import warn_when_training


def race_sources(
    request: SearchRequest, budget: int | None, saving: Saving, warnings: list[str]
) -> Selection:
    task, recipe, starts = request.task, request.recipe, request.given_starts
    # A budget that is too small shows before the download.
    plan_rounds(len(starts), recipe.training.total_steps(len(task.splits["train"])), budget)
    backbone = as_backbone(request.model, request.prompts, request.hardware)
    setup = set_up([Start(), *starts], [task], backbone, recipe, request.settings, request.seed)
    warn_when_training(request.settings, setup.specs, setup.recipe, task.template)
    setup.warnings.extend(warnings + seen_warnings(setup.data[0], starts, "the race"))
    if recipe.training.known_weight:
        setup.warnings.append(
            "known_weight will hold the sources back and not the fresh prompt, so a race "
            "without it may rank them otherwise."
        )
    race = Fit(setup.specs, backbone, recipe.execution, budget=budget)
    key = JobKeys(backbone).race(setup.specs, budget)
    return selection_of(race, finish_and_save(race, key, backbone, setup, saving), request.files)
