"""Does a race give up at most half of what a pick by zero-shot score or by chance does?"""

import numpy as np

from benchmarks.quality.ratios import ratio, with_interval
from benchmarks.tables import Row
from promptgraft.analysis.selectors import (
    RACING,
    RANDOM_PICK,
    ZERO_SHOT,
    field_of,
    held_out_regret,
    predictors,
)
from promptgraft.analysis.similarity import prompt_similarities
from promptgraft.studies.table import Results

_SELECT = "select"


def run(results: Results) -> list[Row]:
    """Held-out regret is too low and plain regret too high, by one amount for every pick. So the
    true share lies between the two that they give, and only a lead is free of both.

    "racing" is the best-placed source, and "select" the winner, which may be the fresh prompt.
    """
    every = held_out_regrets(results)
    regrets = {name: every[name] for name in (RACING, ZERO_SHOT, RANDOM_PICK)}
    regrets[_SELECT] = [*map(np.add, regrets[RACING], cost_of_fresh_winners(results))]
    bias = [*map(np.subtract, _plain_regrets_at_random(results), regrets[RANDOM_PICK])]
    plain = {name: [*map(np.add, gaps, bias)] for name, gaps in regrets.items()}
    costs = _costs(results)

    def against(pick: str, name: str) -> Row:
        return {
            **with_interval(f"{pick}_lead", [*map(np.subtract, regrets[name], regrets[pick])]),
            **ratio(f"{pick}_share", regrets[pick], regrets[name]),
            **ratio(f"plain_{pick}_share", plain[pick], plain[name]),
        }

    return [
        {
            "pick": name,
            **{t: 100 * float(gap.mean()) for t, gap in zip(results.targets, gaps, strict=True)},
            **with_interval("regret", gaps),
            "median_regret": 100 * float(np.median([gap.mean() for gap in gaps])),
            **with_interval("plain_regret", plain[name]),
            **against(RACING, name),
            **against(_SELECT, name),
            **(costs if name == RACING else dict.fromkeys(costs)),
        }
        for name, gaps in regrets.items()
    ]


def held_out_regrets(results: Results) -> dict[str, list[np.ndarray]]:
    """Regret@1 on each target, [seeds, rows], for the predictors that rank all the sources."""
    fields = [field for target in results.targets if (field := field_of(results, target))]
    assert len(fields) == len(results.targets), "Every target needs its transfers."
    found = {
        name: [gap for f in fields if (gap := held_out_regret(name, variants, f, 1)) is not None]
        for name, variants in predictors(results, prompt_similarities(results)).items()
    }
    return {name: gaps for name, gaps in found.items() if len(gaps) == len(fields)}


def cost_of_fresh_winners(results: Results) -> list[np.ndarray]:
    """What `select` gives up by returning the fresh prompt, and not the best-placed source."""

    def cost(target: str, seed: int) -> np.ndarray:
        order = [standing.source for standing in results.races[target, seed]]
        placed = results.at("transfer", next(filter(None, order)), target)[seed]
        returned = placed if order[0] else results.at("vanilla", None, target)[seed]
        return placed.rows[results.metric] - returned.rows[results.metric]

    return [np.array([cost(target, seed) for seed in results.seeds]) for target in results.targets]


def _plain_regrets_at_random(results: Results) -> list[np.ndarray]:
    """Against the best source of each seed, chosen on the very rows that score it."""
    fields = [field_of(results, target).held_out.transfer for target in results.targets]
    return [
        hits[hits.mean(2).argmax(0), np.arange(hits.shape[1])] - hits.mean(0) for hits in fields
    ]


def _costs(results: Results) -> Row:
    races = results.races
    raced = sum(standing.steps for race in races.values() for standing in race)
    transferred = sum(
        run.history[-1].step
        for source, target in results.pairs
        for run in results.at("transfer", source, target).values()
    )
    return {
        "share_of_steps": raced / transferred,
        "races": len(races),
        "fresh_prompt_wins": sum(race[0].source is None for race in races.values()),
    }
