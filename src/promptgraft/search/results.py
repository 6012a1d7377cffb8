"""What a search tells its user: four scores on the same rows, and one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from promptgraft.evaluation.baselines import (
    IN_CONTEXT,
    NO_PROMPT,
    baseline_warnings,
    constant_answer_warnings,
    trivial_baselines,
)
from promptgraft.evaluation.intervals import Difference, paired_differences
from promptgraft.evaluation.scored_answers import f1_gaps, score_of
from promptgraft.evaluation.scoring import Scorer
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import Generating, Score, SearchPlan
from promptgraft.reporting.wording import join
from promptgraft.search.outcome import BARE, EXAMPLES, FRESH, WINNER
from promptgraft.search.planning import averages_folds
from promptgraft.search.running import Found
from promptgraft.training.result import Training
from promptgraft.training.standings import START_KEPT

_BASELINES = {BARE: NO_PROMPT, EXAMPLES: IN_CONTEXT}
_KEPT = {
    WINNER: "the prompt",
    FRESH: "the prompt, which is the fresh one",
}
_EXAMPLES_LEAD = (
    " Examples in the input did clearly better. --from-examples {} starts a prompt from them, but "
    "anyone who has that prompt can read those rows."
)
_PASSED_OVER = (
    "A fresh prompt scored above the bare model, but no step lowered its loss on the held-out rows "
    "as a whole. That leaves only its random start, so it was passed over."
)


@dataclass(frozen=True)
class Untrained:
    model: str
    layout: str
    start: str | None  # None for the bare model.
    f1: float | None  # Where models and layouts were compared.
    loss: float | None  # Where starts were screened.


@dataclass(frozen=True)
class Search:
    plan: SearchPlan
    model: str
    untrained: list[Untrained]
    # Of "bare model", "examples in the input", "fresh prompt" and "winner", on the same rows.
    scores: dict[str, Score]
    saved: str  # Which of those the prompt is. Never the examples.
    advice: str


def search_of(found: Found) -> Search:
    model, layout = found.arena.names
    finite = [one for one in found.screened if np.isfinite(one.loss)]
    return Search(
        plan=found.plan,
        model=model,
        untrained=[Untrained(*one, loss=None) for one in found.compared]
        + [Untrained(model, layout, one.spec.name, None, one.loss) for one in finite],
        scores={name: score_of(own) for name, own in found.answers.items()},
        saved=found.kept_name,
        advice=_advice(found),
    )


def _advice(found: Found) -> str:
    answers, kept, rows = found.answers, found.kept_name, len(found.rows)

    def lead(name: str, rival: str) -> Difference:
        return paired_differences([f1_gaps(answers[name], answers[rival])[None]])[0]

    examples_lead = EXAMPLES in answers and lead(EXAMPLES, kept).interval()[0] > 0
    other_way = _EXAMPLES_LEAD.format(found.arena_plan.examples) * examples_lead
    if kept == BARE:
        nothing = "nothing that can be saved" if found.passed_over or examples_lead else "nothing"
        return (
            f"Use the bare model: on these {rows} rows {nothing} clearly beat it, so the saved "
            f"prompt has no tokens and holds only the model and its layout.{other_way}"
        )
    rival = min((name for name in _BASELINES if name in answers), key=lambda n: lead(kept, n).mean)
    gain = lead(kept, rival)
    low, high = gain.interval()
    what = _KEPT[kept]
    other = f"the {rival}" if rival == BARE else rival
    side = "above" if gain.mean >= 0 else "below"
    gap = f"{abs(gain.mean):.1f} F1 {side} {other} (95% interval {low:+.1f} to {high:+.1f})"
    if low > 0:
        return f"Use {what}: it scores {gap}."
    doubt = other_way or f" {rows} rows are too few to be sure of a gain."
    return f"Use {what}, but check it on new rows: it scores {gap}.{doubt}"


def training_of(found: Found, warnings: Sequence[str]) -> Training:
    """The kept prompt, with its plan and its scores on record."""
    arena, kept, task = found.arena, found.kept, found.arena.data.task
    decoding, examples = arena.recipe.decoding, [row.example for row in found.rows]
    score, mode = score_of(kept.predictions), decoding.mode(task.closed)
    baselines = {
        name: score_of(found.answers[own])
        for own, name in _BASELINES.items()
        if own in found.answers
    }
    trivial = trivial_baselines(task, examples, Scorer.of(decoding, task.closed))
    prompt: Prompt = kept.as_prompt(arena.backbone, arena.recipe, warnings)
    assert prompt.provenance is not None
    # A model card's code generates wherever it can, and that was scored only if the search did.
    as_served = mode != "rank" or arena.data.encoder.wording.needs_ranking(examples[0])
    generating = Generating(score=score, baselines=baselines | trivial, rows=len(examples))
    record = prompt.provenance.model_copy(
        update={"search": found.plan, "generating": generating if as_served else None}
    )
    return Training(
        prompt=replace(prompt, provenance=record),
        history=kept.history,
        kept_step=kept.kept.step,
        n=len(examples),
        mode=mode,
        validation=score,
        baselines=baselines | trivial,
        warnings=[
            *warnings,
            *record.caveats,
            *[START_KEPT] * (found.kept_name in (WINNER, FRESH) and not kept.kept.step),
            *[_PASSED_OVER] * bool(found.passed_over),
            *constant_answer_warnings(examples, [one.prediction for one in kept.predictions]),
            *baseline_warnings(score, trivial),
            *record.privacy,
        ],
        layout=arena.data.encoder.template,
        scoring=decoding.scoring,
        in_context_examples=found.arena_plan.examples if EXAMPLES in found.answers else None,
        folds=record.folds,
        method=_method(found, record.folds),
        tasks={},
    )


def _method(found: Found, folds: int | None) -> str:
    rows, steps = len(found.rows), found.specs[0].training.steps
    how = (
        f"Each of the {rows:,} rows was scored by a prompt that the other folds trained and chose."
        if folds
        else f"These {rows:,} validation rows chose the winner, so they flatter it."
    )
    if folds and found.kept.kept.step and averages_folds(found.kept.spec.training):
        how += " The saved prompt is the mean of the folds' prompts."
    chosen = ["the model and layout"] * bool(found.compared)
    chosen += ["the finalists"] * (len(found.screened) > len(found.specs) - 1)
    chosen += ["what to save"]
    also = f"The same rows also chose {join(chosen)}, which flatters a little."
    return f"The race ran for up to {steps:,} step(s). {how} {also}"
