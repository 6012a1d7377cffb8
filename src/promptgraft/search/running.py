"""A search: plan for the time, screen the starts, train the best, and score it beside its rivals.

It can be stopped anywhere, and goes on with the same plan.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from promptgraft.backbones.embedder import EMBEDDER, Embedder
from promptgraft.backbones.for_prompts import as_backbone
from promptgraft.backbones.loading import FetchError
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example, Task
from promptgraft.errors import InputError, TrainingError
from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.held_out import HeldOut, score_answers
from promptgraft.evaluation.nearest_mean import nearest_mean_answers
from promptgraft.evaluation.scorecard import scorecard
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.saved_prompts import answering_recipe, laid_out_for, predictor_of
from promptgraft.progress import announce, logger
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.prompts.provenance import SearchPlan
from promptgraft.search.model_choice import choose_model, state_download
from promptgraft.search.planning import VALIDATIONS, Planner, described
from promptgraft.search.request import SearchRequest
from promptgraft.search.results import Search, Selection, selection_of
from promptgraft.search.rows import judged_rows, planned_task, scorable_rows, trial_task
from promptgraft.search.screening import screen
from promptgraft.search.verdict import BARE, EARLIER, NEAREST_MEAN, WINNER, Contest, without_tokens
from promptgraft.training.checkpoints import Checkpoints, resuming
from promptgraft.training.fit import DIVERGED_FIX, Fit, Fitted
from promptgraft.training.folds import folds_for
from promptgraft.training.keys import JobKeys, key_of
from promptgraft.training.record import prompt_of
from promptgraft.training.result import Saving, scores_for_card, training_of, with_record
from promptgraft.training.setup import Setup, seen_warnings, set_up
from promptgraft.training.spec import RunSpec
from promptgraft.training.timing import time_rows
from promptgraft.training.unused_settings import warn_when_training

DEFAULT_MINUTES = 15.0

# With few rows, its quicker steps pay for the folds. The newer built-in sources are as long.
_SHORT_PROMPT = 16
_TIMED_TOKENS = 300  # More would take a short search's time. These err on the slow side.


def minutes_or_repeat(minutes: float | None, repeat: Prompt | None) -> float | Prompt:
    if repeat is None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"minutes is {minutes}. Give a number greater than 0.")
        return minutes or DEFAULT_MINUTES
    if minutes is not None:
        raise InputError("--repeat follows a recorded plan, whatever it takes. Drop --minutes.")
    if not (repeat.provenance and repeat.provenance.search):
        raise InputError(f"{repeat.name} records no plan. Give a prompt that a search saved.")
    return repeat


def search(request: SearchRequest, time_or_plan: float | Prompt, saving: Saving) -> Selection:
    """`time_or_plan` is minutes, or the prompt whose plan to follow."""
    began, repeated = time.monotonic(), time_or_plan if isinstance(time_or_plan, Prompt) else None
    scorable_rows(request)  # An update with nothing new shows before the download.
    model = choose_model(request, repeated)
    prompts = [*request.prompts, *filter(None, [repeated]), *request.built_in]  # For the revision.
    downloads = state_download(model, prompts)
    backbone = as_backbone(model, prompts, request.hardware)
    loading = 0 if downloads else time.monotonic() - began
    embedder = _embedder() if request.task.labels and saving.with_examples else None
    run = SearchRun(request, backbone, time_or_plan, saving.with_examples, embedder, loading)
    with resuming(run, run.key, saving.path, saving.checkpoint_seconds):
        selection = run.finish()
        if saving.path:
            prompt = replace(selection.training.prompt, name=str(saving.path))
            write_prompt(prompt, saving.path)
            selection = replace(selection, training=replace(selection.training, prompt=prompt))
    return selection


def _embedder() -> Embedder | None:
    try:
        return Embedder()
    except FetchError:
        logger.info("%s cannot be had, so the search goes on without that rival.", EMBEDDER)
        return None


class SearchRun:
    saved_classes = Fit.saved_classes

    def __init__(
        self,
        request: SearchRequest,
        backbone: Backbone,
        time_or_plan: float | Prompt,
        with_examples: bool,
        embedder: Embedder | None,
        spent: float,
    ) -> None:
        """`spent` is the seconds that have already gone."""
        self._began, self._starts = time.monotonic() - spent, request.starts(backbone)
        if not (request.given_starts or request.earlier or request.task.splits["valid"]):
            length = {"prompt_length": _SHORT_PROMPT} if request.recipe.name == "default" else {}
            recipe = request.recipe.override(length | dict(request.settings or {}))
            request = replace(request, recipe=recipe)
        self._request, self._backbone, self._time_or_plan = request, backbone, time_or_plan
        self._with_examples, self._embedder = with_examples, embedder
        self._trial = self._set_up(trial_task(request.task))
        warn_when_training(
            request.settings, self._trial.specs, self._trial.recipe, request.task.template
        )
        self._inputs = self._digest_of_inputs()
        by = (
            time_or_plan.provenance.search
            if isinstance(time_or_plan, Prompt) and time_or_plan.provenance
            else time_or_plan
        )
        self.key = key_of(
            "search", {"of": self._inputs, "by": str(by), "rivals": with_examples}
        ).name
        self._plan: SearchPlan | None = None
        self._fit: Fit | None = None
        self._saved_fit: object = None
        self.checkpoints = Checkpoints.none()

    def state(self) -> object:
        assert self._plan
        assert self._fit
        return self._plan.model_dump_json(), self._fit.state()

    def restore(self, state: Any) -> None:
        self._plan, self._saved_fit = SearchPlan.model_validate_json(state[0]), state[1]

    def finish(self) -> Selection:
        request, backbone = self._request, self._backbone
        plan = self._plan = self._plan or self._make_plan()
        task, apart = planned_task(request.task, plan)
        layout = self._trial.data[0].task.template  # Choosing it may have needed the model.
        setup = self._set_up(replace(task, template=layout))
        (data,) = setup.data
        if not request.earlier:
            setup.warnings.extend(seen_warnings(data, self._starts, "the race"))
        announce(setup.warnings)
        logger.info("%s", described(plan))
        judged = judged_rows(request, setup.specs, plan)
        planned, rows = [self._as_planned(one, plan) for one in setup.specs], plan.train_rows
        specs, untrained, note = screen(planned, judged, backbone, bool(request.given_starts), rows)
        self._fit = fit = Fit(specs, backbone, setup.recipe.execution, folds_for(specs, judged))
        fit.checkpoints = self.checkpoints
        if self._saved_fit is not None:
            fit.restore(self._saved_fit)
        fitted = fit.finish(whole_history=False)
        if fitted.failure and not fitted.kept.step:
            raise TrainingError(f"{fitted.failure} {DIVERGED_FIX}")
        contest = self._contest(fitted, replace(fitted.folds.held_out[0], data=data), apart, plan)
        if contest.saved == BARE:
            fitted = without_tokens(fitted, specs[0], contest.card.model_baselines[NO_PROMPT])
        answers = contest.answers[contest.saved]
        prompt = prompt_of(fitted, backbone, setup.recipe, setup.warnings)
        prompt = with_record(prompt, search=plan, generating=scores_for_card(answers, contest.card))
        method = contest.method(fitted, was_screened=bool(untrained and fitted.spec.name))
        method += f" {note}" * bool(note and contest.saved == WINNER)
        training = training_of(prompt, fitted, [contest.card], [answers], method)
        model, advice = backbone.identity.name, contest.advice(plan)
        found = Search(plan, model, untrained, contest.scores, contest.saved, advice)
        selection = replace(selection_of(fit, training, request.files), search=found)
        if contest.saved == BARE:
            return replace(selection, winner=f"the {BARE}", winner_file=None)
        return selection

    def _set_up(self, task: Task) -> Setup:
        request = self._request
        return set_up(
            self._starts, [task], self._backbone, request.recipe, request.settings, request.seed
        )

    def _digest_of_inputs(self) -> str:
        """Of all that the caller gave, and nothing that the clock decides."""
        request, specs = self._request, self._trial.specs
        rows = [*request.task.splits["train"], *request.task.splits["valid"]]
        inputs = {
            "trial": JobKeys(self._backbone).race(specs, None).name,
            "rows": [(row.fingerprint, row.answers) for row in rows],
            "settings": specs[0].training.model_dump(),
            "earlier": request.earlier and tensor_digest(request.earlier.tensor),
        }
        return key_of("inputs", inputs).name

    def _make_plan(self) -> SearchPlan:
        request, time_or_plan, specs = self._request, self._time_or_plan, self._trial.specs
        if isinstance(time_or_plan, Prompt):
            recorded = time_or_plan.provenance.search if time_or_plan.provenance else None
            if not recorded or recorded.inputs != self._inputs:
                raise InputError(
                    f"{time_or_plan.name} was made from other rows, models, sources, settings or "
                    "seed, so its plan would not repeat it. Give the same flags as then, or use "
                    "--minutes."
                )
            return recorded
        longest = max(specs, key=lambda spec: len(spec.untrained(self._backbone).prompt))
        rows, recipe = len(request.task.splits["train"]), self._trial.recipe
        is_few = specs[0].data.cross_validated
        planner = Planner(
            speed=time_rows(longest, self._backbone, recipe.execution, _TIMED_TOKENS),
            training=recipe.for_few_rows(rows, request.task.asks_anew)
            if is_few
            else recipe.training,
            rows=rows,
            scorable_rows=scorable_rows(request),
            cross_validated=is_few,
            starts=len(specs),
            races=bool(request.given_starts),
            keeps_batch_size="batch_size" in recipe.given,
            has_examples=self._with_examples,
            has_embedder=self._embedder is not None,
            shares_prefix=self._backbone.shares_prefix,
        )
        plan = planner.plan(time_or_plan, time.monotonic() - self._began)
        return plan.model_copy(update={"inputs": self._inputs})

    def _as_planned(self, spec: RunSpec, plan: SearchPlan) -> RunSpec:
        changes = {"steps": plan.steps, "batch_size": plan.batch_size}
        if not (spec.data.cross_validated or "validate_every" in self._request.recipe.given):
            changes["validate_every"] = math.ceil(plan.steps / VALIDATIONS)
        return replace(spec, training=spec.training.model_copy(update=changes))

    def _contest(
        self, fitted: Fitted, judged: HeldOut, apart: Sequence[Example], plan: SearchPlan
    ) -> Contest:
        """On a split, the rows `apart` give the scores, since the others chose the step."""
        backbone, scored, answers = self._backbone, judged, fitted.answers
        if apart:
            rows = judged.data.encoder.encode(apart)
            scored = HeldOut.whole(judged.data, judged.decoding, rows, judged.examples)
            answers = scored.answers([fitted.adaptation], backbone, answers.threshold)
        teaching = judged if plan.examples else None
        card = scorecard(scored, backbone, teaching, most_examples=plan.examples)
        found = {WINNER: answers.scored}
        if self._embedder:
            found[NEAREST_MEAN] = nearest_mean_answers(scored, self._embedder)
        if earlier := self._request.earlier:
            found[EARLIER] = _as_it_answers(earlier, scored, backbone)
        adapter = fitted.spec.adapter
        had_tokens = adapter.writing or any(len(source.tensor) for source in adapter.sources)
        return Contest(card, found, is_trained=bool(fitted.kept.step), began_random=not had_tokens)


def _as_it_answers(prompt: Prompt, rows: HeldOut, backbone: Backbone) -> list[ScoredAnswer]:
    """With its own labels and threshold, as `ask` has them."""
    recipe = answering_recipe(prompt, None, None).override({"scoring": rows.decoding.scoring})
    template, recipe = laid_out_for(prompt, rows.examples, None, recipe, None)
    predictor = predictor_of(prompt, backbone.tokenizer, template, recipe)
    return score_answers([(predictor, row) for row in rows.examples], backbone)
