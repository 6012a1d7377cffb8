"""Does a race give up at most half of what a pick by zero-shot score or by chance does?"""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

import promptgraft
from benchmarks.ratios import ratio, with_interval
from benchmarks.timing import Row
from promptgraft.analysis.likeness import likeness
from promptgraft.analysis.regret import field_of
from promptgraft.analysis.selectors import (
    RACING,
    RANDOM_PICK,
    ZERO_SHOT,
    held_out_regret,
    predictors,
)
from promptgraft.data.metrics import ROUNDING
from promptgraft.studies.table import Results, study_results

STUDY, FOLDER = Path(__file__).parent / "studies" / "corrected.toml", Path("runs/corrected")


def run(study: Path = STUDY, folder: Path = FOLDER) -> list[Row]:
    """Held-out regret is too low and plain regret too high, by one amount for every pick. So the
    true share lies between the two that they give, and only racing's lead is free of both."""
    results = results_of(study, folder)
    every = held_out_regrets(results)
    regrets = {name: every[name] for name in (RACING, ZERO_SHOT, RANDOM_PICK)}
    raced = regrets[RACING]
    regrets["racing, or its fresh winner"] = [*map(np.add, raced, cost_of_fresh_winners(results))]
    bias = _plain_regret_at_random(results) - _mean(regrets[RANDOM_PICK])
    costs = _costs(results)
    return [
        {
            "pick": name,
            **{t: _mean([gap]) for t, gap in zip(results.targets, gaps, strict=True)},
            **with_interval("regret", gaps),
            **with_interval("racing_lead", [*map(np.subtract, gaps, raced)]),
            **ratio("racing_share", raced, gaps),
            "plain_regret": (plain := _mean(gaps) + bias),
            "plain_racing_share": (_mean(raced) + bias) / plain if plain > ROUNDING else None,
            **(costs if name == RACING else dict.fromkeys(costs)),
        }
        for name, gaps in regrets.items()
    ]


def results_of(study: Path = STUDY, folder: Path = FOLDER) -> Results:
    return study_results(promptgraft.run_study(study, folder, device="cpu"))


def held_out_regrets(results: Results) -> dict[str, list[np.ndarray]]:
    """Regret@1 on each target, [seeds, rows], for the predictors that rank all the sources."""
    fields = [field for target in results.targets if (field := field_of(results, target))]
    assert len(fields) == len(results.targets), "Every target needs its transfers."
    found = {
        name: [gap for f in fields if (gap := held_out_regret(name, variants, f, 1)) is not None]
        for name, variants in predictors(results, likeness(results)).items()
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


def _plain_regret_at_random(results: Results) -> float:
    """Against the best source of each seed, chosen on the very rows that score it."""
    means = [field_of(results, target).held_out.transfer.mean(2) for target in results.targets]
    return _mean([scores.max(0) - scores.mean(0) for scores in means])


def _mean(gaps: Sequence[np.ndarray]) -> float:
    return 100 * fmean(gap.mean() for gap in gaps)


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
