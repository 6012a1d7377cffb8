"""Successive halving: train every start a little, keep the better half, double the steps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.groups import Groups, by_group, group_rows
from promptgraft.errors import InputError, TrainingError
from promptgraft.evaluation.answer_loss import row_losses
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.progress import logger, progress_bar
from promptgraft.settings import Execution
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.run import Run
from promptgraft.training.spec import RunSpec, common_rows
from promptgraft.training.standings import Standing
from promptgraft.training.trained import DIVERGED_FIX, Trained
from promptgraft.updates import Update, notify

_BUDGET_SHARE = 0.2  # Of the steps of a transfer from every source, with no early stop.


class Round(NamedTuple):
    entrants: int
    steps: int  # Each entrant's, since its start.


def plan_rounds(sources: int, total_steps: int, budget: int | None) -> list[Round]:
    """The longest first round that fits the budget. A fresh prompt is one more entrant."""

    def rounds(first: int) -> list[Round]:
        found: list[Round] = []
        entrants = sources + 1
        while entrants > 1:
            found.append(Round(entrants, min(first << len(found), total_steps)))
            entrants = math.ceil(entrants / 2)
        return found

    least = race_steps(rounds(1))
    if budget is not None and budget < least:
        raise InputError(
            f"A budget of {budget:,} steps is too small for {sources} source(s) and a fresh "
            f"prompt. Give at least {least:,}, or fewer sources."
        )
    limit = max(least, _BUDGET_SHARE * sources * total_steps) if budget is None else budget
    return rounds(max(n for n in range(1, total_steps + 1) if race_steps(rounds(n)) <= limit))


def race_steps(rounds: Sequence[Round]) -> int:
    before = [0, *(round_.steps for round_ in rounds)]
    return sum(r.entrants * (r.steps - done) for r, done in zip(rounds, before, strict=False))


class Race:
    """Every entrant meets the same batches, on the schedule of a whole run. So the winner, once
    finished, is the very prompt that training from its start alone would give."""

    saved_classes = Run.saved_classes

    def __init__(
        self, specs: Sequence[RunSpec], backbone: Backbone, execution: Execution, budget: int | None
    ) -> None:
        """The specs differ only in their starts, and the first is the fresh one."""
        self.runs = [Run(spec, backbone, execution) for spec in specs]
        rounds = plan_rounds(len(specs) - 1, self.runs[0].optimizer.total_steps, budget)
        self.rounds = rounds or [Round(1, 1)]  # A lone entrant still has a standing.
        self._names = [spec.name for spec in specs]
        # For each entrant and each round that it ran: every validation row's loss.
        self._losses: list[list[list[float]]] = [[] for _ in specs]
        self._backbone, self._data = backbone, specs[0].data
        self._valid = common_rows(specs, "valid")
        self._groups = group_rows(row.example for row in self._valid)
        self._tokens = sum(row.target_tokens for row in self._valid)

    def state(self) -> object:
        return [run.state() for run in self.runs], self._losses

    def restore(self, state: Any) -> None:
        states, self._losses = state
        for run, own in zip(self.runs, states, strict=True):
            run.restore(own)

    def run_rounds(self, checkpoints: Checkpoints) -> None:
        done = sum(min(run.optimizer.steps_done, self.rounds[-1].steps) for run in self.runs)
        with progress_bar("racing", race_steps(self.rounds), done) as tick:
            for number, (entrants, steps) in enumerate(self.rounds):
                for entrant in self._order(number)[:entrants]:
                    self.runs[entrant].advance(steps, checkpoints, tick)
                    if len(self._losses[entrant]) == number:
                        self._judge(entrant, number)
                        checkpoints.offer()
        if self.standings()[0].loss is None:
            name = self._data.task.name
            raise TrainingError(f"{name}: the loss is not finite from any start. {DIVERGED_FIX}")

    def finish(self, checkpoints: Checkpoints) -> Trained:
        self.run_rounds(checkpoints)
        return self.winner.finish(checkpoints)

    def first_alone(self, checkpoints: Checkpoints) -> list[HeldOut]:
        """The fresh prompt, as if it had no rival to drop it early."""
        return self.finish_first(checkpoints).held_out

    def finish_first(self, checkpoints: Checkpoints) -> Trained:
        return self.runs[0].finish(checkpoints)

    def standings(self) -> list[Standing]:
        order = self._order(len(self.rounds))
        return [self._standing(entrant, order[0]) for entrant in order]

    def steps_taken(self) -> tuple[int, int]:
        """By the race, and by finishing the winner."""
        return race_steps(self.rounds), self.winner.optimizer.steps_done - self.standings()[0].steps

    @property
    def winner(self) -> Run:
        return self.runs[self._order(len(self.rounds))[0]]

    def _judge(self, entrant: int, number: int) -> None:
        now = self.runs[entrant].optimizer.snapshot()
        run = self.runs[entrant]
        compare = run.spec.compares_options(self._data)
        losses = row_losses(self._backbone, now.prompt, self._valid, compare)
        self._losses[entrant].append(losses)
        loss = sum(losses) / self._tokens
        notify(Update(run.spec.name, now.step, run.optimizer.total_steps, loss=loss))
        logger.info(
            "Round %d of %d, step %d from %s: validation loss %.3f",
            *(number + 1, len(self.rounds), now.step),
            *(self._names[entrant] or "a fresh prompt", loss),
        )

    def _order(self, rounds: int) -> list[int]:
        """After that many rounds: by rounds run, then by loss. A tie goes to the fresh prompt."""

        def place(entrant: int) -> tuple[int, float]:
            ran = self._losses[entrant][:rounds]
            loss = sum(ran[-1]) if ran else 0.0
            return -len(ran), loss if math.isfinite(loss) else math.inf

        return sorted(range(len(self.runs)), key=place)

    def _standing(self, entrant: int, winner: int) -> Standing:
        ran = self._losses[entrant]
        loss = sum(ran[-1]) / self._tokens
        gaps = np.subtract(ran[-1], self._losses[winner][len(ran) - 1])
        return Standing(
            source=self._names[entrant],
            steps=self.rounds[len(ran) - 1].steps,
            loss=loss if math.isfinite(loss) else None,
            winner_ahead=None if entrant == winner else chance_above_zero(gaps, self._groups),
        )


def chance_above_zero(gaps: np.ndarray, groups: Groups = None) -> float:
    """For the mean of all such rows, by Student's t. Resampling would find one row certain."""
    if not np.isfinite(gaps).all():  # The other start diverged.
        return 1.0
    gaps = by_group(gaps, groups)
    if len(gaps) < 2 or not gaps.any():
        return 0.5
    with np.errstate(divide="ignore"):
        return float(stats.t.cdf(gaps.mean() / gaps.std(ddof=1) * len(gaps) ** 0.5, len(gaps) - 1))
