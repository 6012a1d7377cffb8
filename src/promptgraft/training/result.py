"""Finish a training, save its prompt, and report its held-out scores beside the baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.errors import TrainingError
from promptgraft.evaluation.breakdown import Breakdown, break_down, breakdown_warnings
from promptgraft.evaluation.display import html_page, score_rows
from promptgraft.evaluation.metrics import ROUNDING, summarize
from promptgraft.evaluation.scorecard import Scorecard, in_usual_layout, scorecard
from promptgraft.evaluation.scored_answers import ScoredAnswer, groups_of, score_of
from promptgraft.progress import announce, logger
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import Generating, Score, Validation
from promptgraft.settings import AnswerMode, ScoringRule
from promptgraft.training.checkpoints import resuming
from promptgraft.training.choosing import START_KEPT
from promptgraft.training.fit import DIVERGED_FIX, Fit, Fitted
from promptgraft.training.keys import Key
from promptgraft.training.record import prompt_of
from promptgraft.training.setup import Setup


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
    breakdown: Breakdown | None  # None for several tasks.

    def _repr_html_(self) -> str:
        tasks: Mapping[str, Training | TaskValidation]
        tasks = self.tasks or {f"{self.n:,} held-out rows": self}
        name = f"prompt of step {self.kept_step}"
        tables = {t: score_rows([(name, v.validation)], v.baselines) for t, v in tasks.items()}
        tables |= self.breakdown.tables() if self.breakdown else {}
        return html_page(tables, [self.method], self.warnings)


class Saving(NamedTuple):
    """Where a prompt goes, and what is reported with it."""

    path: Path | None
    checkpoint_seconds: float
    with_examples: bool  # Whether to run the baseline of examples in the input.


def finish_and_save(
    fit: Fit, key: Key, backbone: Backbone, setup: Setup, saving: Saving
) -> Training:
    """The prompt is saved before its baselines are scored, so that no failure there can lose it."""
    announce(setup.warnings)
    if (first := setup.specs[0].data).cross_validated:
        logger.info("%s has few rows, so it gets the few-row recipe.", first.task.name)
    path = saving.path
    with resuming(fit, key.name, path, saving.checkpoint_seconds):
        fitted = fit.finish()
        prompt = prompt_of(fitted, backbone, setup.recipe, setup.warnings)
        # A run that failed before any step was kept has only its start, which is no result.
        if path and (fitted.kept.step or not fitted.failure):
            write_prompt(prompt := replace(prompt, name=str(path)), path)
        if fitted.failure:
            saved = path and fitted.kept.step
            kept = f"The prompt of step {fitted.kept.step} is in {path}. " if saved else ""
            raise TrainingError(f"{fitted.failure} {kept}{DIVERGED_FIX}")
    try:
        training = _with_baselines(prompt, fitted, backbone, setup, saving.with_examples)
    except BaseException:
        announce(
            [f"The prompt is saved in {path}, but its baselines were not scored."] if path else []
        )
        raise
    if path:
        write_prompt(training.prompt, path)  # Now with the scores for a model card.
    return training


def training_of(
    prompt: Prompt,
    fitted: Fitted,
    cards: Sequence[Scorecard],
    by_task: Sequence[list[ScoredAnswer]],
    method: str,
) -> Training:
    """With a scorecard for each task, and the answers to its rows."""
    spec, record = fitted.spec, prompt.provenance
    assert record is not None
    warnings, tasks = [*record.warnings, *record.caveats, *record.privacy], {}
    for card, answers in zip(cards, by_task, strict=True):
        task = card.held_out.data.task
        mode, score = spec.decoding.mode(task.closed), score_of(answers)
        tasks[task.name] = TaskValidation(
            len(answers), mode, score, card.baselines, card.in_context_examples
        )
        found = [*card.notes, *card.warnings(answers, is_bare=not len(prompt.tensor))]
        found += breakdown_warnings(answers, task)
        warnings += [about(task.name, text) for text in found] if spec.more_data else found
    if len(prompt.tensor) and not fitted.kept.step and fitted.folds.steps[-1]:
        warnings.append(START_KEPT)
    whole = _mean_of_tasks(by_task, cards, tasks) if spec.more_data else tasks[spec.data.task.name]
    return Training(
        **vars(whole),
        prompt=prompt,
        history=fitted.history,
        kept_step=fitted.kept.step,
        warnings=warnings,
        layout=spec.data.encoder.template,
        scoring=spec.decoding.scoring,
        folds=fitted.fold_count,
        method=method,
        tasks=tasks if spec.more_data else {},
        breakdown=None if spec.more_data else break_down(by_task[0], spec.data.task),
    )


def scores_for_card(answers: Sequence[ScoredAnswer], card: Scorecard) -> Generating:
    score, rows = score_of(answers), len(card.held_out.rows)
    return Generating(score=score, baselines=card.baselines, rows=rows, as_asked=True)


def with_record(prompt: Prompt, **fields: object) -> Prompt:
    assert prompt.provenance is not None
    return replace(prompt, provenance=prompt.provenance.model_copy(update=fields))


def _with_baselines(
    prompt: Prompt, fitted: Fitted, backbone: Backbone, setup: Setup, with_examples: bool
) -> Training:
    cards = []
    for held_out, data in zip(fitted.folds.held_out, setup.data, strict=True):
        # The baselines may learn from the rows that this start has written out.
        held_out = replace(held_out, data=data)
        usual = in_usual_layout(data, setup.recipe) if setup.inherits_layout else None
        cards.append(scorecard(held_out, backbone, held_out if with_examples else None, usual))
    if len(cards) == 1:
        prompt = with_record(prompt, generating=scores_for_card(fitted.answers.scored, cards[0]))
    by_task = fitted.folds.by_task(fitted.answers.scored)
    training = training_of(prompt, fitted, cards, by_task, method_of(fitted))
    training.warnings.extend(_doubts(fitted, cards[0], training.validation))
    return training


def _mean_of_tasks(
    by_task: Sequence[list[ScoredAnswer]],
    cards: Sequence[Scorecard],
    tasks: Mapping[str, TaskValidation],
) -> TaskValidation:
    def mean(answers: Sequence[Sequence[ScoredAnswer]]) -> Score:
        usual, every = fmean(map(len, answers)), [*chain(*answers)]
        weights = [usual / len(task) for task in answers for _ in task]
        return summarize(
            [one.em for one in every], [one.f1 for one in every], groups_of(every), weights
        )

    baselines = {
        name: mean([card.model_baselines[name].scored for card in cards])
        for name in cards[0].model_baselines
        if all(name in card.model_baselines for card in cards)
    }
    mode: AnswerMode = "rank" if all(one.mode == "rank" for one in tasks.values()) else "generate"
    return TaskValidation(sum(map(len, by_task)), mode, mean(by_task), baselines, None)


def _doubts(fitted: Fitted, card: Scorecard, score: Score) -> list[str]:
    adapter = fitted.spec.adapter
    if fitted.fold_count:
        baseline, points, (low, high) = card.lead(fitted.answers.scored)
        if low <= 0 <= high:
            return [
                f"These {len(card.held_out.rows):,} rows are too few to tell it from the baseline "
                f"'{baseline}': the difference in F1 is {points:+.1f}, with a 95% interval of "
                f"{low:+.1f} to {high:+.1f}."
            ]
    elif (adapter.sources or adapter.writing) and fitted.history[0].f1 > score.f1 + ROUNDING:
        whose = "start" if adapter.writing else "source"
        return [f"Training lowered the {whose}'s validation F1 of {fitted.history[0].f1:.1f}."]
    return []


def method_of(fitted: Fitted) -> str:
    spec, step, held_out = fitted.spec, fitted.kept.step, len(fitted.answers.scored)
    if not fitted.fold_count:
        several = " Several tasks are not cross-validated." if spec.more_data else ""
        return f"The prompt of step {step:,} was the best on {held_out:,} validation rows.{several}"
    outcome = f"The prompt had {step:,} steps." if step else "The untrained start is kept."
    return (
        f"Few-row recipe: cross-validation in {fitted.fold_count} folds. {outcome} Each of the "
        f"{held_out:,} rows was scored by a prompt that the other folds trained and chose."
        + " The saved prompt also learned from those rows."
        * bool(step)
    )
