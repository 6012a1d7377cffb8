"""Carry out a search's plan. It can be stopped anywhere, and goes on with the same plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from promptgraft.backbones.protocol import Written
from promptgraft.evaluation.held_out import held_out_answers
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.cache import remembering
from promptgraft.progress import logger
from promptgraft.prompts.provenance import ArenaPlan, SearchPlan
from promptgraft.search.model_options import Arena, Compared, compare
from promptgraft.search.outcome import (
    BARE,
    EXAMPLES,
    FRESH,
    WINNER,
    bare_spec,
    is_random,
    to_keep,
    untrained,
)
from promptgraft.search.planning import averages_folds, described, scheduled
from promptgraft.search.screening import Screened, screen
from promptgraft.text.encoding import Encoded
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.folds import CrossValidation
from promptgraft.training.race import Race
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Wish
from promptgraft.training.trained import Trained


@dataclass(frozen=True, eq=False)
class Found:
    plan: SearchPlan
    arena: Arena
    arena_plan: ArenaPlan
    compared: list[Compared]
    screened: list[Screened]
    specs: list[RunSpec]  # Of the race.
    race: Race | CrossValidation
    answers: dict[str, list[ScoredAnswer]]  # Of the winner and its rivals, on the same rows.
    rows: list[Encoded]  # Those rows.
    kept_name: str
    kept: Trained
    passed_over: list[str]  # Those that led, but whose last choice was their random start.


def planned(arenas: Sequence[Arena], plan: SearchPlan) -> list[Arena]:
    by_names = {arena.names: arena for arena in arenas}
    return [arena for own in plan.arenas if (arena := by_names.get((own.model, own.layout)))]


class SearchRun:
    saved_classes = (*Race.saved_classes, *CrossValidation.saved_classes, Written)

    def __init__(self, arenas: Sequence[Arena], make_plan: Callable[[], SearchPlan]) -> None:
        self._arenas, self._make_plan = arenas, make_plan
        self._plan: SearchPlan | None = None
        self._memo: dict[str, Any] = {}
        self._race: Race | CrossValidation | None = None
        self._saved_race: object = None

    def state(self) -> object:
        assert self._plan is not None
        race = self._race.state() if self._race else self._saved_race
        return self._plan.model_dump_json(), self._memo, race

    def restore(self, state: Any) -> None:
        plan, self._memo, self._saved_race = state
        self._plan = SearchPlan.model_validate_json(plan)

    def finish(self, checkpoints: Checkpoints, with_examples: bool) -> Found:
        """After a stop it begins again, and the memo answers whatever was done."""
        plan = self._plan = self._plan or self._make_plan()
        for line in described(plan):
            logger.info("%s", line)
        arenas = planned(self._arenas, plan)
        with remembering(self._memo, checkpoints.offer):
            place, compared = compare(arenas, plan.compared_rows)
            arena, own = arenas[place], plan.arenas[place]
            rows = arena.held_out_rows(own.judged_rows, own.examples)
            screened = screen(arena, rows[: own.screened_rows])
            specs = _entrants(arena, own, screened, rows)
            race, winner = self._raced(arena, specs, rows, checkpoints)
            results = {BARE: untrained(arena, bare_spec(arena), winner), WINNER: winner}
            for spec in arena.written[: own.examples * with_examples][-1:]:
                results[EXAMPLES] = untrained(arena, spec, winner)
            answers = {name: one.predictions for name, one in results.items()}
            answers[FRESH], _ = held_out_answers(
                arena.data, arena.recipe.decoding, arena.backbone, race.first_alone(checkpoints)
            )
            # The examples are a baseline. Saved as a prompt, they would show the rows to anyone.
            field = {name: answers[name] for name in (BARE, WINNER, FRESH)}
            while True:
                name = to_keep(field)
                kept = race.finish_first(checkpoints) if name == FRESH else results[name]
                if name == BARE or not is_random(kept):
                    break
                del field[name]
        return Found(
            *(plan, arena, own, compared, screened, specs, race),
            answers={n: answers[n] for n in (BARE, EXAMPLES, FRESH, WINNER) if n in answers},
            rows=[row for part in winner.held_out for row in part.rows],
            kept_name=name,
            kept=kept,
            passed_over=[name for name in (WINNER, FRESH) if name not in field],
        )

    def _raced(
        self, arena: Arena, specs: list[RunSpec], rows: list[Encoded], checkpoints: Checkpoints
    ) -> tuple[Race | CrossValidation, Trained]:
        backbone, execution = arena.backbone, arena.recipe.execution
        averaged = averages_folds(specs[0].training)
        race = self._race = (
            CrossValidation(specs, backbone, execution, judged=rows, averaged=averaged)
            if arena.data.cross_validated
            else Race(specs, backbone, execution, None)
        )
        if self._saved_race is not None:
            race.restore(self._saved_race)
        if isinstance(race, Race):
            return race, race.finish(checkpoints)
        return race, race.finish(checkpoints, whole_history=False)


def _entrants(
    arena: Arena, plan: ArenaPlan, screened: Sequence[Screened], rows: Sequence[Encoded]
) -> list[RunSpec]:
    """The fresh start, and then the finalists. All get the same steps."""
    specs = [arena.spec(Wish()), *(one.spec for one in screened[: plan.finalists])]
    steps = plan.written_steps if any(spec.start.writing for spec in specs) else plan.steps
    training = scheduled(specs[0].training, arena, plan, steps)
    if not plan.folds:
        specs = [replace(spec, data=spec.data.with_rows(valid=rows)) for spec in specs]
    return [replace(spec, training=training) for spec in specs]
