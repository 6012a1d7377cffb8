"""A model in a layout, and what is learned about it before anything is trained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.splits import sample_contexts
from promptgraft.evaluation.answer_loss import row_costs
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.in_context import COUNTS
from promptgraft.evaluation.intervals import clearly_above_0
from promptgraft.evaluation.metrics import mean_cost
from promptgraft.inference.predictor import bare, prompted_by
from promptgraft.inference.saved_prompts import trained_template
from promptgraft.progress import logger
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import Recipe
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.training.spec import RunSpec, common_rows
from promptgraft.training.starts import Start

_LEAD = 1  # In standard errors, to displace the likeliest pair.


@dataclass(frozen=True, eq=False)
class ModelAndLayout:
    backbone: Backbone
    data: TaskData
    recipe: Recipe
    seed: int
    sources: tuple[Prompt, ...]  # The likeliest first.
    given: Start | None = None  # The start that the user described.
    spare: bool = False  # A layout that is worth a look only with time to spare.
    most_examples: int = COUNTS[-1]  # For the baseline of examples in the input. 0 skips it.

    @property
    def names(self) -> tuple[str, str]:
        return self.backbone.identity.name, self.data.encoder.template

    def spec(self, start: Start) -> RunSpec:
        return start.spec(self.data, recipe=self.recipe, seed=self.seed)

    @cached_property
    def given_specs(self) -> list[RunSpec]:
        return [self.spec(self.given)] if self.given else []

    def held_out_rows(self, most: int) -> list[Encoded]:
        """None is written in a start. Fewer rows are the first of more."""
        rows = common_rows([self.spec(Start()), *self.given_specs], self.data.judged_split)
        drawn = sample_contexts([row.example for row in rows], most, self.data.task.data_seed)
        return [rows[place] for place in drawn]

    @property
    def untrained(self) -> dict[str | None, torch.Tensor]:
        """What speaks for it: the bare model, and its likeliest source of this layout."""
        fixed, layout = self.backbone.tokenizer.fixed_layout, self.names[1]
        at_home = [one for one in self.sources if (trained_template(one) or fixed) == layout]
        return {None: bare(self.backbone).prompt, **{one.name: one.tensor for one in at_home[:1]}}


@dataclass(frozen=True)
class Untrained:
    model: str
    layout: str
    start: str | None  # None for the bare model.
    f1: float | None  # Where models and layouts were compared.
    loss: float | None  # Where starts were screened.


def compare(pairs: Sequence[ModelAndLayout], rows: int) -> tuple[int, list[Untrained]]:
    """The chosen pair's place, and every score. Losses of different models cannot be compared, so
    F1 decides. On few rows that is noisy, and the first pair stands unless another leads it."""
    if len(pairs) == 1:
        return 0, []
    best, table = [], []
    for pair in pairs:
        scores = []
        held_out = HeldOut.whole(pair.data, pair.recipe.decoding, pair.held_out_rows(rows))
        for name, prompt in pair.untrained.items():
            found = held_out.answers([prompted_by(prompt)], pair.backbone).scored
            scores.append(np.array([one.f1 for one in found]))
            f1 = 100 * float(scores[-1].mean())
            table.append(Untrained(*pair.names, name, f1, None))
            logger.info(
                "%s in the layout %s, with %s: F1 %.1f", *pair.names, name or "no prompt", f1
            )
        best.append(max(scores, key=np.mean))
    ahead = [place for place, f1s in enumerate(best) if clearly_above_0(f1s - best[0], _LEAD)]
    return max(ahead, key=lambda place: best[place].mean(), default=0), table


def screen(pair: ModelAndLayout, rows: Sequence[Encoded]) -> list[tuple[RunSpec, float]]:
    """Every start with its untrained loss, the best first. The best two sources are also mixed."""

    def tried(specs: Iterable[RunSpec]) -> list[tuple[RunSpec, float]]:
        found = []
        for spec in specs:
            loss = mean_cost(row_costs(spec.untrained(pair.backbone), rows), range(len(rows)))
            logger.info("Untrained, %s has a loss of %.3f.", spec.name, loss)
            found.append((spec, loss))
        return sorted(found, key=itemgetter(1))

    plain = tried(pair.spec(Start((source,))) for source in pair.sources if len(source.tensor))
    best = tuple(spec.adapter.sources[0] for spec, _ in plain[:2])
    further = [pair.spec(Start(best))] if len(best) > 1 else []
    known = {spec.name for spec in further} | {spec.name for spec, _ in plain}
    further += [spec for spec in pair.given_specs if spec.name not in known]
    return sorted([*plain, *tried(further)], key=itemgetter(1))
