"""The one place where answers get their baselines, and are judged against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.baselines import (
    IN_CONTEXT,
    NO_PROMPT,
    baseline_warnings,
    constant_answer_warnings,
    trivial_baselines,
)
from promptgraft.evaluation.held_out import Answers, HeldOut
from promptgraft.evaluation.in_context import COUNTS, InContext, NoRoomError
from promptgraft.evaluation.intervals import Interval, paired_differences
from promptgraft.evaluation.scored_answers import ScoredAnswer, f1_gaps, score_of
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference.predictor import bare
from promptgraft.prompts.provenance import Score
from promptgraft.settings import Recipe
from promptgraft.text.layouts import usual_layout
from promptgraft.text.task_data import TaskData, encode_task


class Margin(NamedTuple):
    """In F1, on the same rows."""

    baseline: str
    points: float
    interval: Interval


def margin(ours: Sequence[ScoredAnswer], theirs: Sequence[ScoredAnswer], name: str) -> Margin:
    (gain,) = paired_differences([f1_gaps(ours, theirs)[None]])
    return Margin(name, gain.mean, gain.interval())


@dataclass(frozen=True, eq=False)
class Scorecard:
    """Some held-out rows with their baselines, which any answers to them are judged against."""

    held_out: HeldOut
    model_baselines: Mapping[str, Answers] = field(default_factory=dict)
    in_context_examples: int | None = None
    notes: Sequence[str] = ()  # On a baseline that is missing.

    @cached_property
    def baselines(self) -> dict[str, Score]:
        with_model = {name: score_of(one.scored) for name, one in self.model_baselines.items()}
        return with_model | self.trivial

    def warnings(self, answers: Sequence[ScoredAnswer], is_bare: bool = False) -> list[str]:
        """The bare model is not asked to beat itself."""
        given = [one.prediction for one in answers]
        return [
            *constant_answer_warnings(self.held_out.examples, given),
            *baseline_warnings(score_of(answers), self.trivial if is_bare else self.baselines),
        ]

    def lead(self, answers: Sequence[ScoredAnswer]) -> Margin:
        """Over the best baseline that uses the model."""
        rivals = self.model_baselines
        best = max(rivals, key=lambda name: sum(one.f1 for one in rivals[name].scored))
        return margin(answers, rivals[best].scored, best)

    @cached_property
    def trivial(self) -> dict[str, Score]:
        task, scored = self.held_out.data.task, self.held_out
        return trivial_baselines(task, scored.examples, Scorer.of(scored.decoding, task.closed))


def scorecard(
    held_out: HeldOut,
    backbone: Backbone,
    teaching: HeldOut | None = None,
    usual: TaskData | None = None,
    most_examples: int = COUNTS[-1],
) -> Scorecard:
    """Run the baselines. Examples in the input come from `teaching`, which may be `held_out`.

    `usual` is the task in the model's usual layout, where a prompt brought another one along. The
    bare model may be too easy to beat in that one.
    """
    baselines, count, notes = {NO_PROMPT: held_out.answers([bare], backbone)}, None, []
    try:
        if teaching:
            examples = InContext(teaching, backbone, most_examples)
            baselines[IN_CONTEXT], count = examples.answers(held_out), examples.count
    except NoRoomError as error:
        notes.append(str(error))
    if usual and (relaid := held_out.in_layout(usual)).rows != held_out.rows:
        name = f"{NO_PROMPT}, {usual.encoder.template} layout"
        baselines[name] = relaid.answers([bare], backbone)
    return Scorecard(held_out, baselines, count, notes)


def in_usual_layout(data: TaskData, recipe: Recipe) -> TaskData | None:
    """None if that is its layout already, or if facts about the model leave it open."""
    tokenizer = data.encoder.tokenizer
    name = usual_layout(tokenizer, [data.task], recipe)
    if name in (None, data.encoder.template) or len(tokenizer.likely.layouts) > 1:
        return None
    return encode_task(replace(data.task, splits={}, template=name), tokenizer, recipe)
