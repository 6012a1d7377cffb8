"""Carry out a search's plan. It can be stopped anywhere, and goes on with the same plan."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from promptgraft.backbones.protocol import Written
from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.intervals import clearly_above_0
from promptgraft.evaluation.scorecard import Scorecard, scorecard
from promptgraft.evaluation.scored_answers import ScoredAnswer, f1_gaps
from promptgraft.inference.cache import Cache, caching
from promptgraft.inference.predictor import bare
from promptgraft.progress import logger
from promptgraft.prompts.provenance import ModelPlan, SearchPlan
from promptgraft.search.models import ModelAndLayout, Untrained, compare, screen
from promptgraft.search.planning import averages_folds, described, scheduled
from promptgraft.text.encoding import Encoded
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.fit import Fit, Fitted
from promptgraft.training.folds import folds_for
from promptgraft.training.optimizer import Snapshot
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Start

BARE, FRESH, WINNER = "bare model", "fresh prompt", "winner"


@dataclass(frozen=True, eq=False)
class Found:
    plan: SearchPlan
    pair: ModelAndLayout
    untrained: list[Untrained]
    race: Fit
    screened: int  # How many starts, of which the race had the best.
    card: Scorecard
    answers: dict[str, Sequence[ScoredAnswer]]  # Of the bare model, the fresh one and the winner.
    kept_name: str
    kept: Fitted
    passed_over: bool  # One led, but its last choice was its random start.


def planned(pairs: Sequence[ModelAndLayout], plan: SearchPlan) -> list[ModelAndLayout]:
    by_names = {pair.names: pair for pair in pairs}
    return [pair for one in plan.models if (pair := by_names.get((one.model, one.layout)))]


class SearchRun:
    saved_classes = (*Fit.saved_classes, Written)

    def __init__(
        self, pairs: Sequence[ModelAndLayout], make_plan: Callable[[], SearchPlan]
    ) -> None:
        self._pairs, self._make_plan = pairs, make_plan
        self._plan: SearchPlan | None = None
        self._cached: dict[str, Any] = {}
        self._race: Fit | None = None
        self._saved_race: object = None
        self.checkpoints = Checkpoints.none()

    def state(self) -> object:
        assert self._plan is not None
        race = self._race.state() if self._race else self._saved_race
        return self._plan.model_dump_json(), self._cached, race

    def restore(self, state: Any) -> None:
        plan, self._cached, self._saved_race = state
        self._plan = SearchPlan.model_validate_json(plan)

    def finish(self) -> Found:
        """After a stop it begins again, and the cache answers whatever was done."""
        plan = self._plan = self._plan or self._make_plan()
        for line in described(plan):
            logger.info("%s", line)
        pairs = planned(self._pairs, plan)
        with caching(Cache(self._cached, self.checkpoints.offer)):
            place, untrained = compare(pairs, plan.compared_rows)
            pair, of_model = pairs[place], plan.models[place]
            rows = pair.held_out_rows(of_model.judged_rows)
            screened = screen(pair, rows[: of_model.screened_rows])
            race = self._race_of(pair, of_model, [spec for spec, _ in screened], rows)
            winner = race.finish(whole_history=False)
            (held_out,) = winner.folds.held_out
            teaching = held_out if of_model.examples else None
            card = scorecard(held_out, pair.backbone, teaching, most_examples=of_model.examples)
            answers: dict[str, Sequence[ScoredAnswer]] = {
                BARE: card.model_baselines[NO_PROMPT].scored,
                FRESH: race.answers_of(0),
                WINNER: winner.answers.scored,
            }
            name, kept, passed_over = _keep(answers, race, winner, card)
        untrained += [
            Untrained(*pair.names, spec.name, None, loss)
            for spec, loss in screened
            if math.isfinite(loss)
        ]
        return Found(
            plan, pair, untrained, race, len(screened), card, answers, name, kept, passed_over
        )

    def _race_of(
        self, pair: ModelAndLayout, plan: ModelPlan, starts: Sequence[RunSpec], rows: list[Encoded]
    ) -> Fit:
        """Of the fresh start and the finalists. All get the same steps."""
        specs = [pair.spec(Start()), *starts[: plan.finalists]]
        steps = plan.written_steps if any(spec.adapter.writing for spec in specs) else plan.steps
        training = scheduled(specs[0].training, pair, plan, steps)
        if not plan.folds:
            specs = [replace(spec, data=spec.data.with_rows(valid=rows)) for spec in specs]
        specs = [replace(spec, training=training) for spec in specs]
        folds = folds_for(specs, rows, averages_folds(training))
        self._race = Fit(specs, pair.backbone, pair.recipe.execution, folds)
        self._race.checkpoints = self.checkpoints
        if self._saved_race is not None:
            self._race.restore(self._saved_race)
        return self._race


def to_keep(answers: Mapping[str, Sequence[ScoredAnswer]]) -> str:
    """The race went by loss, which can fall while the answers get worse. So F1 has the last word:
    a prompt must beat the bare model, and it yields to a rival only if that is clearly better."""
    f1 = {name: sum(one.f1 for one in scored) for name, scored in answers.items()}
    kept = WINNER if f1.get(WINNER, 0) > f1[BARE] else BARE
    better = [name for name in f1 if clearly_above_0(f1_gaps(answers[name], answers[kept]))]
    return max(better, key=f1.__getitem__, default=kept)


def _keep(
    answers: Mapping[str, Sequence[ScoredAnswer]], race: Fit, winner: Fitted, card: Scorecard
) -> tuple[str, Fitted, bool]:
    """Never a fresh start that no step improved. If that leads on a few rows, it is luck."""
    left = {name: answers[name] for name in (BARE, WINNER, FRESH)}
    while (name := to_keep(left)) != BARE:
        kept = winner if name == WINNER else race.finish(0, whole_history=False)
        if kept.kept.step or kept.spec.adapter.sources or kept.spec.adapter.writing:
            return name, kept, len(left) < len(answers)
        del left[name]
    fresh = race.specs[0]
    empty = fresh.training.model_copy(update={"prompt_length": 0})
    nothing = Snapshot.of(0, [winner.start.tensors[0][:0]])
    kept = replace(
        winner,
        spec=replace(fresh, training=empty, name=f"the {BARE}"),
        start=nothing,
        kept=nothing,
        by_fold=[bare],
        answers=card.model_baselines[NO_PROMPT],
        history=[],
        diverged_at=None,
    )
    return BARE, kept, len(left) < len(answers)
