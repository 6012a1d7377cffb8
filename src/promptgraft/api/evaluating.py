"""Score prompts, or the bare model, beside the baselines."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import (
    Model,
    answering_recipe,
    as_backbone,
    as_prompt,
    laid_out_for,
    several,
    training_warnings,
)
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.api.unused_settings import warn_when_answering
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import about
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import audit_task
from promptgraft.evaluation.bare_model import in_its_own_layout
from promptgraft.evaluation.baselines import (
    IN_CONTEXT,
    NO_PROMPT,
    baseline_warnings,
    constant_answer_warnings,
    trivial_baselines,
)
from promptgraft.evaluation.confidence import Confidence, judge_confidence, scores_by_kind
from promptgraft.evaluation.display import html_page, score_rows
from promptgraft.evaluation.held_out import FairThreshold
from promptgraft.evaluation.in_context import InContext, NoRoomError
from promptgraft.evaluation.layout_choice import default_layout, layout_warnings, likely_layouts
from promptgraft.evaluation.rows import choose_rows, fair_threshold, teaching_rows, with_own_labels
from promptgraft.evaluation.scored_answers import ScoredAnswer, score_of
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference.predict import answer
from promptgraft.outputs import check_writable, write_atomically
from promptgraft.progress import show_progress
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.prompt import Prompt, check_backbone
from promptgraft.prompts.provenance import Score
from promptgraft.settings import AnswerMode, DecodeSettings, Recipe, ScoringRule
from promptgraft.text.task_data import TaskData, encode_task, split_for
from promptgraft.training.adapters import no_prompt


@dataclass(frozen=True)
class Result(Score):
    prompt: str | None  # None for the bare model.
    warnings: list[str]
    layout: str  # A layout's name, or a custom text.
    confidence: Confidence | None  # None if it answered no row.
    abstain_below: float | None  # The confidence under which it gave no answer.
    by_kind: dict[str, Score]  # On "answerable" and "unanswerable" rows, where there are such.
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
        own = (about(r.prompt or NO_PROMPT, text) for r in self.results for text in r.warnings)
        return [*self.warnings, *own]

    def _repr_html_(self) -> str:
        title = f"{self.task}: {self.n:,} rows of split '{self.split}' on {self.model}"
        scores = [(result.prompt, result) for result in self.results if result.prompt]
        return html_page({title: score_rows(scores, self.baselines)}, [], self.all_warnings)


@public(file="predictions")
def evaluate(
    task: Task | Data,
    prompts: Prompt | PathLike | Sequence[Prompt | PathLike] = (),
    *,
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    limit: int | None = None,
    predictions: PathLike | None = None,
    baselines: bool = True,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score each prompt on the test split, or on all of a lone file. With none, the bare model.

    Rows that any of the prompts trained or validated on are left out, unless `split` asks for
    train or valid. `predictions` names a JSON Lines file for the per-example results.
    `baselines=False` skips the baseline of training rows written into the input.
    """
    path = None if predictions is None else Path(predictions).expanduser()
    if path is not None:
        check_writable(path, overwrite)
    loaded = [as_prompt(prompt) for prompt in several(prompts)]
    first = next((prompt for prompt in loaded if prompt.provenance), None)
    resolved = answering_recipe(first, recipe, settings)
    task = with_own_labels(split_for(as_task(task), resolved), loaded)
    split, examples, left_out, warnings = choose_rows(task, loaded, split, limit)
    teaching = teaching_rows(task, examples, limit, resolved) if baselines else None
    # A prompt reads in windows or not as it did in training, whatever the recipe does.
    inputs = [laid_out_for(p, examples, task.template, resolved, settings)[1] for p in loaded]
    warn_when_answering(
        settings,
        next((own for own in inputs if own.limits.long_contexts == "windows"), resolved),
        any_closed=task.closed,
        all_closed=task.closed,
        chooses_layout=not task.template,
        teaches=teaching is not None,
        validates=task.abstain,
    )
    backbone = as_backbone(model, loaded, device, precision, engine)
    cautions = [check_backbone(prompt, backbone.identity) for prompt in loaded]

    @cache  # Most prompts share a layout, and so one copy of the tokens.
    def laid_out(template: str | None, recipe: Recipe) -> TaskData:
        view = replace(task, splits={"scored": examples}, template=template)
        return encode_task(view, backbone.tokenizer, recipe)

    def data_for(prompt: Prompt) -> TaskData:
        template, own = laid_out_for(prompt, examples, task.template, resolved, settings)
        try:
            return laid_out(template, own)
        except InputError as error:
            if template == task.template:
                raise
            raise InputError(f"With the template of {prompt.name}: {error}") from None

    views, decoding = [data_for(prompt) for prompt in loaded], resolved.decoding
    trivial = trivial_baselines(task, examples, Scorer.of(decoding, task.closed))
    fair = fair_threshold(task, split, examples, limit, resolved)
    with show_progress(progress):
        if loaded:
            shared = data_for(first or loaded[0])
        else:
            shared = laid_out(
                task.template or _bare_layout(task, split, backbone, resolved, warnings), resolved
            )
        warnings = audit_task(shared, decoding).warnings + warnings
        bare, threshold = fair.answers(
            shared.answerer(no_prompt(backbone), decoding), examples, backbone
        )
        scores, written = {NO_PROMPT: score_of(bare)}, None
        if teaching:
            try:
                written, scores[IN_CONTEXT] = _in_context(teaching, shared, backbone, resolved)
            except NoRoomError as error:
                warnings.append(str(error))
        if loaded and not task.template:
            scores |= in_its_own_layout(shared, examples, fair, backbone, resolved)
        scores |= trivial
        results = [] if loaded else [_result(None, shared, bare, threshold, trivial, [])]
        for prompt, own, caution in zip(loaded, views, cautions, strict=True):
            caution += training_warnings(prompt, examples) + same_task_warnings([prompt], task)
            if (
                answering_recipe(prompt if prompt.provenance else first, recipe, settings)
                != resolved
            ):
                caution.append("Validated with other answer settings than this comparison uses.")
            caution += layout_warnings(prompt, own.encoder)
            caution += _unlike_baseline(own, shared)
            if own.encoder.template != shared.encoder.template:
                caution.append(
                    f"Scored with its own template, unlike the baseline: {own.encoder.template}"
                )
            answers, threshold = _answers(prompt, own, decoding, backbone, fair, caution)
            results.append(_result(prompt.name, own, answers, threshold, scores, caution))
    if path is not None:
        _write_predictions(results, path)
    return Evaluation(
        task=task.name,
        split=split,
        n=len(examples),
        seen_rows_left_out=left_out,
        model=backbone.identity.name,
        engine=backbone.engine,
        precision=backbone.precision,
        mode=decoding.mode(task.closed),
        baselines=scores,
        results=results,
        warnings=warnings,
        layout=shared.encoder.template,
        scoring=decoding.scoring,
        in_context_examples=written,
    )


def _in_context(
    teaching: Task, scored: TaskData, backbone: Backbone, recipe: Recipe
) -> tuple[int, Score]:
    """The number of examples, and their score."""
    try:
        rows = {name: scored.encoder.encode(own) for name, own in teaching.splits.items()}
    except InputError as error:  # A row that is not scored must not stop the scoring.
        raise NoRoomError(f"There is no in_context baseline. {error}") from None
    rival = InContext.of(scored.with_rows(**rows), backbone, recipe.training.folds)
    found = answer(rival.answerer(recipe.decoding), scored.task.splits["scored"], backbone)
    return rival.count, score_of(found)


def _answers(
    prompt: Prompt,
    data: TaskData,
    decoding: DecodeSettings,
    backbone: Backbone,
    fair: FairThreshold,
    warnings: list[str],
) -> tuple[list[ScoredAnswer], float | None]:
    """The answers and their threshold, which is the prompt's own if it has one."""
    own, examples = data.answerer(prompt.tensor, decoding), data.task.splits["scored"]
    stored = prompt.provenance.abstain_below if prompt.provenance else None
    if stored is None:
        return fair.answers(own, examples, backbone)
    if not data.task.abstain:
        warnings.append("It can abstain, but here it must answer every row. See --abstain.")
    own = replace(own, abstain_below=stored if data.task.abstain else 0)
    return answer(own, examples, backbone), own.abstain_below


def _unlike_baseline(own: TaskData, shared: TaskData) -> list[str]:
    """The settings that go with a prompt's layout, where they make a difference on these rows."""
    rows = [row for data in (own, shared) for row in data.rows["scored"]]
    differing = []
    if own.encoder.max_windows != shared.encoder.max_windows and any(r.in_windows for r in rows):
        differing.append("long_contexts")
    if len({row.contest.rule for row in rows if row.contest} - {"verdicts"}) > 1:
        differing.append("rank_by")
    return [
        f"Its {name} differs from the baseline's. To compare like with like, --set it."
        for name in differing
    ]


def _bare_layout(
    task: Task, split: str, backbone: Backbone, recipe: Recipe, warnings: list[str]
) -> str | None:
    choice = default_layout(backbone.tokenizer, [task], recipe, lambda: backbone)
    if split in ("all", "train") and choice.template not in (
        None,
        likely_layouts(backbone.tokenizer, [task])[0],
    ):
        warnings.append(
            f"The layout {choice.template} was chosen on some of these rows, which flatters it a "
            "little. Name one with --template to avoid that."
        )
    return choice.template


def _result(
    name: str | None,
    data: TaskData,
    predictions: list[ScoredAnswer],
    threshold: float | None,
    baselines: dict[str, Score],
    warnings: list[str],
) -> Result:
    score, examples = score_of(predictions), data.task.splits["scored"]
    warnings = [
        *warnings,
        *constant_answer_warnings(examples, [p.prediction for p in predictions]),
        *baseline_warnings(score, baselines),
    ]
    return Result(
        **asdict(score),
        prompt=name,
        warnings=warnings,
        layout=data.encoder.template,
        confidence=judge_confidence(predictions),
        abstain_below=threshold,
        by_kind={} if all(e.answers for e in examples) else scores_by_kind(predictions),
        predictions=predictions,
    )


def _write_predictions(results: Sequence[Result], path: Path) -> None:
    shown = [own.name for own in fields(ScoredAnswer) if own.repr]
    lines = [
        json.dumps(
            {"id": prediction.id, "prompt": result.prompt}
            | {name: getattr(prediction, name) for name in shown}
        )
        + "\n"
        for result in results
        for prediction in result.predictions
    ]
    write_atomically(path, "".join(lines).encode())
