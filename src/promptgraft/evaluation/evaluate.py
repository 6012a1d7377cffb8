"""Score prompts, or the bare model, on one task's rows beside the baselines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.data.example import Task
from promptgraft.data.splits import deal_folds
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import audit_task
from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.breakdown import Breakdown, break_down, breakdown_warnings, listed
from promptgraft.evaluation.confidence import Confidence, judge_confidence, scores_by_kind
from promptgraft.evaluation.display import Rows, html_page, score_rows
from promptgraft.evaluation.held_out import Answers, HeldOut
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.evaluation.rows import (
    choose_rows,
    teaching_rows,
    threshold_rows,
    with_trained_labels,
)
from promptgraft.evaluation.scorecard import Scorecard, in_usual_layout, scorecard
from promptgraft.evaluation.scored_answers import ScoredAnswer, score_of
from promptgraft.inference.predictor import prompted_by
from promptgraft.inference.saved_prompts import (
    answering_recipe,
    laid_out_for,
    layout_warnings,
    other_layout,
    training_warnings,
)
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.prompt import Prompt, check_backbone
from promptgraft.prompts.provenance import Score
from promptgraft.settings import AnswerMode, Recipe, ScoringRule
from promptgraft.text.layouts import usual_layout
from promptgraft.text.task_data import TaskData, encode_task, split_for

_THRESHOLD_FOLDS = 10


@dataclass(frozen=True)
class Result(Score):
    prompt: str | None  # None for the bare model.
    warnings: list[str]
    layout: str  # A layout's name, or a custom text.
    confidence: Confidence | None  # None if it answered no row.
    abstain_below: float | None  # The confidence under which it gave no answer.
    by_kind: dict[str, Score]  # On "answerable" and "unanswerable" rows, where there are such.
    breakdown: Breakdown
    predictions: list[ScoredAnswer] = field(repr=False)


@dataclass(frozen=True)
class Evaluation:
    """Every result and baseline is on the same `n` rows, in the same answer mode."""

    task: str
    split: str  # "all" for a lone file scored whole.
    n: int
    seen_rows_left_out: int
    model: str
    engine: str
    precision: str
    mode: AnswerMode
    baselines: dict[str, Score]
    results: list[Result]
    warnings: list[str]
    layout: str  # That of the baseline "no prompt".
    scoring: ScoringRule
    in_context_examples: int | None  # How many the baseline "in_context" writes.

    @property
    def all_warnings(self) -> list[str]:
        of_results = (
            about(r.prompt or NO_PROMPT, text) for r in self.results for text in r.warnings
        )
        return [*self.warnings, *of_results]

    def _repr_html_(self) -> str:
        title = f"{self.task}: {self.n:,} rows of split '{self.split}' on {self.model}"
        scores = [(result.prompt, result) for result in self.results if result.prompt]
        tables = {title: score_rows(scores, self.baselines)} | self.breakdown_tables
        return html_page(tables, [], self.all_warnings)

    @property
    def breakdown_tables(self) -> dict[str, Rows]:
        return {
            f"{title}: {result.prompt or NO_PROMPT}": rows
            for result in self.results
            for title, rows in result.breakdown.tables().items()
        }


class Evaluator:
    """Making one needs no model, so that most mistakes show before one is fetched."""

    def __init__(
        self,
        task: Task,
        prompts: Sequence[Prompt],
        *,
        recipe: str | None = None,
        settings: Mapping[str, Any] | None = None,
        split: str | None = None,
        limit: int | None = None,
        with_examples: bool = True,
    ) -> None:
        self._prompts, self._recipe_name, self._settings = prompts, recipe, settings
        # The first prompt with a record decides how all of them answer.
        self._first = next((prompt for prompt in prompts if prompt.provenance), None)
        self.recipe = answering_recipe(self._first, recipe, settings)
        self.task = task = with_trained_labels(split_for(task, self.recipe), prompts)
        self._split, self.rows, self._left_out, self._notes = choose_rows(
            task, prompts, split, limit
        )
        self._apart = threshold_rows(task, self._split, self.rows, limit, self.recipe)
        self.teaching = (
            teaching_rows(task, self.rows, limit, self.recipe) if with_examples else None
        )
        self.layouts = {
            prompt: laid_out_for(
                prompt,
                self.rows,
                task.template or other_layout(prompt, task),
                self.recipe,
                settings,
            )
            for prompt in prompts
        }

    def run(self, backbone: Backbone) -> Evaluation:
        task, notes = self.task, [*self._notes]
        cautions = [check_backbone(prompt, backbone.identity) for prompt in self._prompts]
        laid_out = cache(partial(self._held_out, backbone))  # Most prompts share a layout.
        rows = {prompt: self._rows_for(prompt, laid_out) for prompt in self._prompts}
        if self._prompts:
            shared = rows[self._first or self._prompts[0]]
        else:
            shared = laid_out(task.template or self._bare_layout(backbone, notes), self.recipe)
        audit = audit_task(shared.data, shared.decoding)
        usual = in_usual_layout(shared.data, self.recipe) if rows and not task.template else None
        card = scorecard(shared, backbone, self._teaching_rows(shared.data, notes), usual)
        results = [
            self._result_of(prompt, rows[prompt], card, backbone, caution)
            for prompt, caution in zip(self._prompts, cautions, strict=True)
        ]
        return Evaluation(
            task=task.name,
            split=self._split,
            n=len(self.rows),
            seen_rows_left_out=self._left_out,
            model=backbone.identity.name,
            engine=backbone.engine,
            precision=backbone.precision,
            mode=shared.decoding.mode(task.closed),
            baselines=card.baselines,
            results=results or [_result(None, card.model_baselines[NO_PROMPT], shared, card, [])],
            warnings=[*audit.warnings, *notes, *card.notes],
            layout=shared.data.encoder.template,
            scoring=shared.decoding.scoring,
            in_context_examples=card.in_context_examples,
        )

    def _held_out(self, backbone: Backbone, template: str | None, recipe: Recipe) -> HeldOut:
        """Only test rows with labelled rows beside them never help to choose a threshold."""
        # The baselines that need no model still learn from the task's training rows.
        view = replace(self.task, splits={"scored": self.rows}, template=template)
        data = replace(
            encode_task(view, backbone.tokenizer, recipe),
            task=replace(self.task, template=template),
        )
        held_out = HeldOut.whole(data, self.recipe.decoding, data.rows["scored"], self._apart)
        if not self.task.abstain or (self._split == "test" and self._apart):
            return held_out
        return replace(held_out, folds=deal_folds(self.rows, _THRESHOLD_FOLDS, view.data_seed))

    def _rows_for(
        self, prompt: Prompt, laid_out: Callable[[str | None, Recipe], HeldOut]
    ) -> HeldOut:
        template, recipe = self.layouts[prompt]
        try:
            return laid_out(template, recipe)
        except InputError as error:
            if template == self.task.template:
                raise
            raise InputError(f"With the template of {prompt.name}: {error}") from None

    def _bare_layout(self, backbone: Backbone, notes: list[str]) -> str | None:
        tokenizer, tasks = backbone.tokenizer, [self.task]
        chosen = default_layout(tokenizer, tasks, self.recipe, lambda: backbone).template
        if self._split in ("all", "train") and chosen != usual_layout(
            tokenizer, tasks, self.recipe
        ):
            notes.append(
                f"The layout {chosen} was chosen on some of these rows, which flatters it a "
                "little. Name one with --template to avoid that."
            )
        return chosen

    def _teaching_rows(self, data: TaskData, notes: list[str]) -> HeldOut | None:
        if self.teaching is None:
            return None
        try:
            rows = {
                name: data.encoder.encode(split) for name, split in self.teaching.splits.items()
            }
        except InputError as error:  # A row that is not scored must not stop the scoring.
            notes.append(f"There is no in_context baseline. {error}")
            return None
        recipe = self.recipe
        return HeldOut.for_choosing(data.with_rows(**rows), recipe.decoding, recipe.training.folds)

    def _result_of(
        self,
        prompt: Prompt,
        rows: HeldOut,
        card: Scorecard,
        backbone: Backbone,
        warnings: list[str],
    ) -> Result:
        warnings += training_warnings(prompt, self.rows) + same_task_warnings([prompt], self.task)
        validated = prompt if prompt.provenance else self._first
        if answering_recipe(validated, self._recipe_name, self._settings) != self.recipe:
            warnings.append("Validated with other answer settings than this comparison uses.")
        warnings += layout_warnings(prompt, rows.data.encoder) + _unlike(rows, card.held_out)
        record = prompt.provenance
        known, threshold = (record.task.labels, record.abstain_below) if record else ((), None)
        new = [label for label in self.task.labels if label not in known]
        if known and 0 < len(new) < len(self.task.labels):
            warnings.append(
                f"It was trained without {listed(new)}. Here it may choose those too, but "
                "`ask` gives only its own labels. To add them, use select --update."
            )
        if threshold is not None and not self.task.abstain:
            warnings.append("It can abstain, but here it must answer every row. See --abstain.")
        if threshold is None and self.task.abstain and self.task.question:
            warnings.append("Here it gets a threshold and may abstain, but `ask` always answers.")
        answers = rows.answers([prompted_by(prompt.tensor)], backbone, threshold)
        return _result(prompt.name, answers, rows, card, warnings)


def _unlike(prompts: HeldOut, baselines: HeldOut) -> list[str]:
    """Where a prompt's layout, or a setting that goes with it, makes a difference on these rows."""
    ours, theirs = prompts.data.encoder, baselines.data.encoder
    rows, differing = [*prompts.rows, *baselines.rows], []
    if ours.max_windows != theirs.max_windows and any(row.in_windows for row in rows):
        differing.append("long_contexts")
    if len({row.ranking.rule for row in rows if row.ranking} - {"verdicts"}) > 1:
        differing.append("rank_by")
    if len({one.wording.shown_options(rows[0].example) for one in (ours, theirs)}) > 1:
        differing.append("readable_labels")
    if ours.wording.long_list_tokens != theirs.wording.long_list_tokens:
        differing.append("max_listed_labels")
    warnings = [
        f"Its {name} differs from the baseline's. To compare like with like, --set it."
        for name in differing
    ]
    if ours.template != theirs.template:
        warnings.append(f"Scored with its own template, unlike the baseline: {ours.template}")
    return warnings


def _result(
    name: str | None, answers: Answers, rows: HeldOut, card: Scorecard, warnings: list[str]
) -> Result:
    scored = answers.scored
    return Result(
        **asdict(score_of(scored)),
        prompt=name,
        warnings=[
            *warnings,
            *card.warnings(scored, is_bare=name is None),
            *breakdown_warnings(scored, rows.data.task),
        ],
        layout=rows.data.encoder.template,
        confidence=judge_confidence(scored),
        abstain_below=answers.threshold,
        by_kind={} if all(one.answers for one in scored) else scores_by_kind(scored),
        breakdown=break_down(scored, rows.data.task),
        predictions=scored,
    )
