"""A trained prompt's scores on held-out rows, beside its baselines on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.evaluation.bare_model import in_its_own_layout
from promptgraft.evaluation.baselines import (
    IN_CONTEXT,
    NO_PROMPT,
    baseline_warnings,
    constant_answer_warnings,
    trivial_baselines,
)
from promptgraft.evaluation.display import html_page, score_rows
from promptgraft.evaluation.held_out import FairThreshold, HeldOut, held_out_answers
from promptgraft.evaluation.in_context import InContext, NoRoomError
from promptgraft.evaluation.intervals import paired_differences
from promptgraft.evaluation.metrics import ROUNDING, summarize
from promptgraft.evaluation.scored_answers import ScoredAnswer, f1_gaps, groups_of, score_of
from promptgraft.evaluation.scoring import Scorer
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import Generating, Score, Validation
from promptgraft.settings import AnswerMode, Recipe, ScoringRule
from promptgraft.text.task_data import TaskData, encode_task
from promptgraft.training.adapters import no_prompt
from promptgraft.training.setup import Setup
from promptgraft.training.standings import START_KEPT
from promptgraft.training.trained import Trained


@dataclass(frozen=True)
class TaskValidation:
    n: int
    mode: AnswerMode
    validation: Score
    baselines: dict[str, Score]
    in_context_examples: int | None  # How many the baseline "in_context" writes.


@dataclass(frozen=True)
class Training:
    """A trained prompt. Its scores are not on test rows. With `folds` they are cross-validated,
    and otherwise they are on the validation rows that chose it."""

    prompt: Prompt
    history: list[Validation]
    kept_step: int  # 0 if training did not beat the start.
    n: int
    mode: AnswerMode
    validation: Score
    baselines: dict[str, Score]
    warnings: list[str]
    layout: str  # A layout's name, or a custom text.
    scoring: ScoringRule
    in_context_examples: int | None
    folds: int | None
    method: str  # In words.
    tasks: dict[str, TaskValidation]  # Each of several. The other scores are then their means.

    def _repr_html_(self) -> str:
        own: Mapping[str, Training | TaskValidation]
        own = self.tasks or {f"{self.n:,} held-out rows": self}
        name = f"prompt of step {self.kept_step}"
        tables = {t: score_rows([(name, v.validation)], v.baselines) for t, v in own.items()}
        return html_page(tables, [self.method], self.warnings)


class _Scored(NamedTuple):
    scores: TaskValidation
    answers: dict[str, list[ScoredAnswer]]  # Of the baselines that use the model.
    warnings: list[str]


def scored(
    prompt: Prompt, trained: Trained, backbone: Backbone, setup: Setup, rivals: bool
) -> Training:
    spec, recipe, record = trained.spec, setup.recipe, prompt.provenance
    assert record is not None
    parts = [[part] for part in trained.held_out] if spec.more_data else [trained.held_out]
    own, warnings = (
        spec.by_task(trained.predictions),
        [*record.warnings, *record.caveats, *record.privacy],
    )
    # The baselines may learn from the rows that this start has written out.
    found = [
        _on_task(*task, backbone, setup, rivals)
        for task in zip(setup.data, parts, own, strict=True)
    ]
    tasks = {data.task.name: one.scores for data, one in zip(spec.tasks, found, strict=True)}
    if spec.more_data:
        whole = _mean_of_tasks(own, found)
        warnings += [
            about(n, text) for n, one in zip(tasks, found, strict=True) for text in one.warnings
        ]
    else:
        whole, warnings = found[0].scores, warnings + found[0].warnings
        generating = _generating(spec.data, parts[0], whole, backbone, recipe)
        prompt = replace(prompt, provenance=record.model_copy(update={"generating": generating}))
    if record.folds:
        warnings += _few_row_warnings(trained, found[0].answers)
    elif (record.lineage or record.written) and trained.history[
        0
    ].f1 > whole.validation.f1 + ROUNDING:
        whose = "start" if record.written else "source"
        warnings.append(
            f"Training lowered the {whose}'s validation F1 of {trained.history[0].f1:.1f}."
        )
    return Training(
        **vars(whole),
        prompt=prompt,
        history=trained.history,
        kept_step=trained.kept.step,
        warnings=warnings,
        layout=spec.data.encoder.template,
        scoring=recipe.decoding.scoring,
        folds=record.folds,
        method=_method(trained, whole.n),
        tasks=tasks if spec.more_data else {},
    )


def _on_task(
    data: TaskData,
    parts: Sequence[HeldOut],
    predictions: list[ScoredAnswer],
    backbone: Backbone,
    setup: Setup,
    rivals: bool,
) -> _Scored:
    decoding, task, warnings, count = setup.recipe.decoding, data.task, [], None
    examples = [row.example for part in parts for row in part.rows]
    prompts = {NO_PROMPT: [HeldOut(no_prompt(backbone), part.rows) for part in parts]}
    try:
        if rivals:
            rival = InContext(data, backbone, [part.rows for part in parts])
            prompts[IN_CONTEXT], count = rival.held_out(), rival.count
    except NoRoomError as error:
        warnings.append(str(error))
    answers = {
        name: held_out_answers(data, decoding, backbone, p)[0] for name, p in prompts.items()
    }
    score = score_of(predictions)
    baselines = {name: score_of(own) for name, own in answers.items()}
    if setup.inherits_layout:
        threshold = FairThreshold((), True, task.data_seed)
        baselines |= in_its_own_layout(data, examples, threshold, backbone, setup.recipe)
    baselines |= trivial_baselines(task, examples, Scorer.of(decoding, task.closed))
    warnings += constant_answer_warnings(examples, [one.prediction for one in predictions])
    warnings += baseline_warnings(score, baselines)
    own = TaskValidation(len(examples), decoding.mode(task.closed), score, baselines, count)
    return _Scored(own, answers, warnings)


def _generating(
    data: TaskData,
    parts: Sequence[HeldOut],
    own: TaskValidation,
    backbone: Backbone,
    recipe: Recipe,
) -> Generating:
    """An export must say how its card's code scores, and that generates wherever it can."""
    examples = [row.example for part in parts for row in part.rows]
    if own.mode != "rank" or data.encoder.wording.needs_ranking(examples[0]):
        return Generating(score=own.validation, baselines=own.baselines, rows=own.n)
    writing = recipe.override({"rank_closed_sets": False})
    view = encode_task(replace(data.task, splits={}), backbone.tokenizer, writing)
    bare = [HeldOut(no_prompt(backbone), part.rows) for part in parts]
    score, baseline = (
        score_of(held_out_answers(view, writing.decoding, backbone, held)[0])
        for held in (parts, bare)
    )
    trivial = trivial_baselines(data.task, examples, Scorer.of(recipe.decoding, True))
    return Generating(score=score, baselines={NO_PROMPT: baseline, **trivial}, rows=own.n)


def _mean_of_tasks(own: Sequence[list[ScoredAnswer]], found: Sequence[_Scored]) -> TaskValidation:
    def mean(tasks: Sequence[Sequence[ScoredAnswer]]) -> Score:
        usual = fmean(map(len, tasks))
        rows = [(one.em, one.f1, usual / len(task)) for task in tasks for one in task]
        ems, f1s, weights = zip(*rows, strict=True)
        return summarize(ems, f1s, groups_of([one for task in tasks for one in task]), weights)

    names = [name for name in found[0].answers if all(name in one.answers for one in found)]
    baselines = {name: mean([one.answers[name] for one in found]) for name in names}
    mode: AnswerMode = "rank" if all(one.scores.mode == "rank" for one in found) else "generate"
    return TaskValidation(sum(map(len, own)), mode, mean(own), baselines, None)


def _few_row_warnings(trained: Trained, answers: dict[str, list[ScoredAnswer]]) -> list[str]:
    warnings = []
    if not trained.kept.step and len(trained.history) > 1:
        warnings.append(START_KEPT)
    name = max(answers, key=lambda name: sum(one.f1 for one in answers[name]))
    (difference,) = paired_differences([f1_gaps(trained.predictions, answers[name])[None]])
    low, high = difference.interval()
    if low <= 0 <= high:
        warnings.append(
            f"These {len(answers[name]):,} rows are too few to tell it from the baseline "
            f"'{name}': the difference in F1 is {difference.mean:+.1f}, with a 95% interval of "
            f"{low:+.1f} to {high:+.1f}."
        )
    return warnings


def _method(trained: Trained, held_out: int) -> str:
    spec, step = trained.spec, trained.kept.step
    if not spec.data.cross_validated:
        several = " Several tasks are not cross-validated." * bool(spec.more_data)
        return f"The prompt of step {step:,} was the best on {held_out:,} validation rows.{several}"
    rows = len(spec.data.rows["train"])
    outcome = f"{step:,} steps, which were then taken on all {rows:,} training rows"
    return (
        f"Few-row recipe: cross-validation in {len(trained.held_out)} folds chose "
        f"{outcome if step else 'the untrained start'}. Each of the {held_out:,} rows was scored "
        "by a prompt that the other folds trained and chose."
    )
