"""Try every start untrained, on a few rows, to find those that are worth training."""

from collections.abc import Sequence
from typing import NamedTuple

from promptgraft.evaluation.answer_loss import row_costs
from promptgraft.progress import logger
from promptgraft.search.model_options import Arena
from promptgraft.text.encoding import Encoded
from promptgraft.training.judges import mean_cost
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Wish


class Screened(NamedTuple):
    spec: RunSpec
    loss: float


def screen(arena: Arena, rows: Sequence[Encoded]) -> list[Screened]:
    """The best first. The sources go first, since only the best of them are mixed."""

    def tried(specs: Sequence[RunSpec]) -> list[Screened]:
        found = []
        for spec in specs:
            costs = row_costs(arena.backbone, spec.first_prompt(arena.backbone), rows)
            found.append(Screened(spec, mean_cost(costs, range(len(rows)))))
            logger.info("Untrained, %s has a loss of %.3f.", spec.name, found[-1].loss)
        return sorted(found, key=lambda one: one.loss)

    plain = tried([arena.spec(Wish((source,))) for source in arena.sources if len(source.tensor)])
    best = tuple(one.spec.start.sources[0] for one in plain[:2])
    further = [arena.spec(Wish(best))] if len(best) > 1 else []
    known = {spec.name for spec in further} | {one.spec.name for one in plain}
    further += [spec for spec in arena.own_specs if spec.name not in known]
    return sorted([*plain, *tried(further)], key=lambda one: one.loss)
