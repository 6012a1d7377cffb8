"""Settings that a caller gave and the work will not read. Each costs a warning, and no more."""

from collections.abc import Mapping, Sequence
from typing import Any

from promptgraft.evaluation.evaluate import Evaluator
from promptgraft.progress import UnusedRule, announce_unused
from promptgraft.settings import Execution, Recipe, TrainSettings
from promptgraft.training.spec import RunSpec

Given = Mapping[str, Any] | None

_TRAINING = {*TrainSettings.model_fields, *Execution.model_fields}
_TEACHING = {"few_rows", "folds", "keep_by", "max_valid_rows"}  # They pick in_context's rows too.
_UPDATING = (
    *("learning_rate", "relative_rate", "schedule", "beta1", "beta2", "eps", "weight_decay"),
    *("dropout", "shuffle_options", "written_rate", "keep_start", "patience", "min_steps"),
)
_GENERATING = ("beams", "length_penalty", "no_repeat_ngram")
LORA_SETTINGS = ("lora_rate", "lora_rank")


def warn_when_answering(
    given: Given,
    recipe: Recipe,
    *,
    any_closed: bool,
    all_closed: bool,
    chooses_layout: bool,
    answers: bool = True,
    scores: bool = True,
    teaches: bool = False,
) -> None:
    """`closed` questions have options. The command may also learn from training rows
    (`teaches`), for examples in the input or for a threshold."""
    read = _TEACHING if teaches else set()
    mode = recipe.decoding.mode(closed=True)
    rules: list[UnusedRule] = [
        (True, _TRAINING - read, "nothing is trained here"),
        (not answers, _GENERATING, "nothing is answered here"),
        (not scores, ["scoring", "validation_rows"], "nothing is scored here"),
        (not chooses_layout, ["choose_layout"], "the layout is already given"),
        (not any_closed, ["rank_closed_sets", "rank_by"], "these questions have no options"),
        (mode == "generate", ["rank_by"], "rank_closed_sets is false"),
        (all_closed and mode == "rank", _GENERATING, "the options are ranked, not generated"),
    ]
    announce_unused(given or (), rules + turned_off([recipe]))


def warn_when_evaluating(given: Given, evaluator: Evaluator) -> None:
    # A prompt reads in windows or not as it did in training, whatever the recipe does.
    recipes = (recipe for _, recipe in evaluator.layouts.values())
    warn_when_answering(
        given,
        next((one for one in recipes if one.limits.long_contexts == "windows"), evaluator.recipe),
        any_closed=evaluator.task.closed,
        all_closed=evaluator.task.closed,
        chooses_layout=not evaluator.task.template,
        teaches=evaluator.teaching is not None or evaluator.task.abstain,
    )


def warn_when_training(
    given: Given, specs: Sequence[RunSpec], recipe: Recipe, template: str | None
) -> None:
    """Answer settings are saved with the prompt, so they count even if this run needs none."""
    tasks, starts = specs[0].tasks, [spec.adapter for spec in specs]
    training, transfers = recipe.training, any(start.sources for start in starts)
    wants_folds = (given or {}).get("few_rows") not in (None, "none")
    has_choices = any(data.task.splits["train"][0].choices for data in tasks)
    rules: list[UnusedRule] = [
        (True, ["random_baseline", *LORA_SETTINGS], "only a study runs that baseline"),
        (training.steps == 0, _UPDATING, "steps is 0"),
        (not any(s.writing for s in starts), ["written_rate"], "no start is written"),
        (not transfers, ["known_weight"], "there is no source"),
        (bool(template) and not transfers, ["choose_layout"], "the layout is already given"),
        (
            not training.relative_rate and all(s.sources or s.writing for s in starts),
            ["start"],
            "no start is fresh",
        ),
        (len(tasks) == 1, ["max_task_rows"], "there is only one task"),
        (
            wants_folds and (len(tasks) > 1 or not recipe.cross_validates(training.few_rows or 0)),
            ["few_rows"],
            "several tasks, --budget, keep_by=f1 and max_valid_rows each need a validation split",
        ),
        (not tasks[0].cross_validated, ["folds"], "this run uses a validation split. See few_rows"),
        (not has_choices, ["shuffle_options"], "these questions have no choices"),
        (
            not any(data.encoder.wording.ranks for data in tasks),
            ["compare_options"],
            "no options are ranked",
        ),
    ]
    announce_unused(given or (), rules + turned_off([recipe]))


def turned_off(recipes: Sequence[Recipe]) -> list[UnusedRule]:
    """Settings that the value of another turns off, in every one of the recipes."""
    trainings = [recipe.training for recipe in recipes]
    return [
        (all(r.decoding.beams == 1 for r in recipes), ["length_penalty"], "beams is 1"),
        (
            all(r.limits.long_contexts == "cut" for r in recipes),
            ["max_windows"],
            "long_contexts is cut",
        ),
        (all(one.steps is not None for one in trainings), ["epochs"], "steps replaces it"),
        (all(one.patience is None for one in trainings), ["min_steps"], "patience is none"),
        (all(one.few_rows is None for one in trainings), ["folds"], "few_rows is none"),
    ]
