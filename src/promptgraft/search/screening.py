"""Pick the starts to train, by their losses on a few rows before any training."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.splits import sample
from promptgraft.evaluation.answer_loss import bounded_costs
from promptgraft.inference.predictor import bare
from promptgraft.progress import logger
from promptgraft.prompts.builtin import pays_with
from promptgraft.search.results import Untrained
from promptgraft.text.encoding import Encoded
from promptgraft.training.spec import RunSpec

SCREENED_ROWS = 16


class Screened(NamedTuple):
    specs: list[RunSpec]  # To train.
    untrained: list[Untrained]  # The best first.
    note: str = ""  # What a built-in source added.


def screen(
    specs: Sequence[RunSpec], judged: Sequence[Encoded], backbone: Backbone, races: bool, rows: int
) -> Screened:
    """The first spec is the fresh one. If the user gave a start, the best start `races` it.

    Otherwise the best built-in source takes its place, if that beats the bare model and is known to
    pay with so many `rows`. A race of a few steps would only find again which one is ahead.
    """
    fresh, *others = specs
    if len(others) <= races:
        return Screened([*specs], [])
    some, losses = sample(judged, SCREENED_ROWS, fresh.data.task.data_seed), {}
    for spec in others:
        losses[spec] = fmean(bounded_costs(spec.untrained(backbone), some))
        logger.info("Untrained, %s has a loss of %.3f.", spec.name, losses[spec])
    best, *_ = ranked = sorted(losses, key=losses.__getitem__)
    found = [Untrained(spec.name, losses[spec]) for spec in ranked if math.isfinite(losses[spec])]
    if races:
        return Screened([fresh, best], found)
    if not pays_with(best.name or "", rows):
        logger.info("With %d rows a fresh prompt does as well as %s.", rows, best.name)
        return Screened([fresh], found)
    if (without := fmean(bounded_costs(bare(backbone), some))) <= losses[best]:
        logger.info("The bare model has a loss of %.3f, so the prompt starts fresh.", without)
        return Screened([fresh], found)
    note = (
        f"It started from {best.name}, which before any training lowered the bare model's loss "
        f"from {without:.2f} to {losses[best]:.2f}."
    )
    return Screened([best], found, note)
