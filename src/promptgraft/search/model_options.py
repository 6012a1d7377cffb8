"""A model in a layout, and the choice among several of them before anything is trained."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.splits import sample_contexts
from promptgraft.errors import InputError
from promptgraft.evaluation.held_out import HeldOut, held_out_answers
from promptgraft.evaluation.layout_choice import clearly_above_0, own_template
from promptgraft.progress import logger
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import Recipe
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.training.adapters import no_prompt
from promptgraft.training.spec import RunSpec, common_rows
from promptgraft.training.starts import Wish

MOST_EXAMPLES = 4
_ROWS_FOR_AN_EXAMPLE = 8  # A written row can neither teach nor judge.
_LEAD = 1  # In standard errors, to displace the likeliest arena.


@dataclass(frozen=True, eq=False)
class Arena:
    backbone: Backbone
    data: TaskData
    recipe: Recipe
    seed: int
    sources: tuple[Prompt, ...]  # The likeliest first.
    own: Wish | None = None  # The user's own start.
    spare: bool = False  # A layout that is worth a look only with time to spare.

    @property
    def names(self) -> tuple[str, str]:
        return self.backbone.identity.name, self.data.encoder.template

    def spec(self, wish: Wish) -> RunSpec:
        return wish.spec(self.data, recipe=self.recipe, seed=self.seed)

    @cached_property
    def written(self) -> list[RunSpec]:
        """For the baseline: 1 example, 2 and so on, as the rows and the model's length allow."""
        rows, found = len(self.data.rows["train"]), []
        with suppress(InputError):
            for count in range(1, min(MOST_EXAMPLES, max(1, rows // _ROWS_FOR_AN_EXAMPLE)) + 1):
                found.append(self.spec(Wish(examples=count)))
        return found

    @cached_property
    def own_specs(self) -> list[RunSpec]:
        return [self.spec(self.own)] if self.own else []

    def held_out_rows(self, most: int, examples: int = 0) -> list[Encoded]:
        """None is written in a start. Fewer rows are the first of more."""
        specs = [self.spec(Wish()), *self.written[:examples], *self.own_specs]
        rows = common_rows(specs, self.data.threshold_split)
        drawn = sample_contexts([row.example for row in rows], most, self.data.task.data_seed)
        return [rows[place] for place in drawn]

    @property
    def untrained(self) -> dict[str | None, torch.Tensor]:
        """What speaks for it: the bare model, and its likeliest source of this layout."""
        fixed = self.backbone.tokenizer.fixed_layout
        at_home = [one for one in self.sources if (own_template(one) or fixed) == self.names[1]]
        return {None: no_prompt(self.backbone), **{one.name: one.tensor for one in at_home[:1]}}


class Compared(NamedTuple):
    model: str
    layout: str
    source: str | None  # None for the bare model.
    f1: float


def compare(arenas: Sequence[Arena], rows: int) -> tuple[int, list[Compared]]:
    """The chosen arena's place, and every score. Losses of different models cannot be compared, so
    F1 decides. On few rows that is noisy, and the first arena stands unless another leads it."""
    if len(arenas) == 1:
        return 0, []
    best, table = [], []
    for arena in arenas:
        own, held = [], arena.held_out_rows(rows)
        for name, prompt in arena.untrained.items():
            part = [HeldOut(prompt, held)]
            found, _ = held_out_answers(arena.data, arena.recipe.decoding, arena.backbone, part)
            own.append(np.array([one.f1 for one in found]))
            table.append(Compared(*arena.names, name, 100 * float(own[-1].mean())))
            logger.info(
                "%s in the layout %s, with %s: F1 %.1f",
                *(*arena.names, name or "no prompt", table[-1].f1),
            )
        best.append(max(own, key=np.mean))
    ahead = [n for n, own in enumerate(best) if clearly_above_0(own - best[0], _LEAD)]
    return max(ahead, key=lambda n: best[n].mean(), default=0), table
