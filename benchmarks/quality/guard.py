"""Does `known_weight` halve Eq. 2's rate, and keep nine tenths of what plain transfer gains?

A weight is chosen on some pairs' validation rows, and judged on other pairs' test rows. The rate
is the product's, with all the pairs' rows taken as one test set.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.quality.matrix import FOLDER, STUDY
from benchmarks.quality.ratios import ratio
from benchmarks.quality.stored_jobs import StoredJobs
from benchmarks.tables import Row
from promptgraft.analysis.forgetting import change, lost_by_row
from promptgraft.text.task_data import TaskData

Pair = tuple[str, str]  # A source and a target.

_RATE_GOAL, _GAIN_GOAL = 0.5, 0.9


@dataclass(frozen=True)
class Design:
    tuning: Sequence[Pair]  # The study's other pairs judge the weight that these choose.
    weights: Sequence[float]
    # Below either, returning the source itself would meet the goal.
    least_gain: float = 3
    least_right: float = 25
    least_pairs: int = 3


DESIGN = Design([("squad-350", "tweetqa"), ("closed-book", "arc_easy")], weights=(1, 3, 9))


class Transfer(NamedTuple):
    """One pair's hits, each [seeds, rows]."""

    zero_shot: np.ndarray
    trained: np.ndarray

    @property
    def lost(self) -> np.ndarray:
        return lost_by_row(self.zero_shot, self.trained)

    @property
    def gain(self) -> np.ndarray:
        return np.asarray(self.trained - self.zero_shot)


class Trial:
    def __init__(
        self, jobs: StoredJobs, seeds: Sequence[int], scored: Mapping[str, TaskData]
    ) -> None:
        self._jobs, self._seeds, self._scored = jobs, seeds, scored

    def transfer(self, pair: Pair, weight: float | None) -> Transfer:
        (source, target), jobs = pair, self._jobs
        task = self._scored[target]
        starts = {seed: jobs.source(source, seed) for seed in self._seeds}
        ends = [jobs.trained(target, seed, start, weight) for seed, start in starts.items()]
        return Transfer(
            *(np.array([jobs.hits(task, p) for p in side]) for side in (starts.values(), ends))
        )

    def qualifying(self, pairs: Sequence[Pair], design: Design) -> list[Pair]:
        plain = {pair: self.transfer(pair, None) for pair in pairs}
        return [
            pair
            for pair, found in plain.items()
            if 100 * found.gain.mean() >= design.least_gain
            and found.zero_shot.sum(1).mean() >= design.least_right
        ]

    def judge(self, pairs: Sequence[Pair], weight: float | None) -> Row:
        weighted, plain = ({pair: self.transfer(pair, w) for pair in pairs} for w in (weight, None))

        lost, lost_plainly = (_by_row(side, lambda t: t.lost) for side in (weighted, plain))
        gains = (_by_target(side, lambda t: t.gain) for side in (weighted, plain))
        return {
            "known_weight": weight,
            "pairs": ", ".join(f"{source} to {target}" for source, target in pairs),
            "pairs_untouched": sum(
                np.array_equal(weighted[p].trained, plain[p].trained) for p in pairs
            ),
            **_mean_scores([*weighted.values()]),
            # Eq. 2's own interval would take two pairs' shared rows for more rows.
            **ratio("rate", lost, _by_row(weighted, lambda t: t.zero_shot)),
            "rate": change(*map(np.hstack, zip(*weighted.values(), strict=True))).rate,
            **ratio("share_of_rate", lost, lost_plainly),
            **ratio("share_of_gain", *gains),
        }


def tune(design: Design = DESIGN, study: Path = STUDY, folder: Path = FOLDER) -> list[Row]:
    jobs = StoredJobs(study, folder)
    scored = {target: jobs.with_validation_rows_to_score(target) for _, target in design.tuning}
    trial = Trial(jobs, jobs.spec.seeds[:1], scored)
    pairs = trial.qualifying(design.tuning, design)
    if not pairs:
        raise SystemExit("No tuning pair qualifies. List more in DESIGN.")
    return [trial.judge(pairs, weight) for weight in [None, *design.weights]]


def run(design: Design = DESIGN, study: Path = STUDY, folder: Path = FOLDER) -> list[Row]:
    jobs = StoredJobs(study, folder)
    spec, trial = jobs.spec, Trial(jobs, jobs.spec.seeds, jobs.tasks)
    every = [(s, t) for s in spec.source_names for t in spec.target_names]
    others = [(s, t) for s, t in every if s in spec.sources_for(t) and (s, t) not in design.tuning]
    if len(pairs := trial.qualifying(others, design)) < design.least_pairs:
        raise SystemExit(f"Only {len(pairs)} reporting pair(s) qualify. Add some to the study.")
    # A tie goes to the heavier weight, which is the likelier to change anything.
    chosen = min(reversed(tune(design, study, folder)[1:]), key=_shortfall)["known_weight"]
    return [trial.judge(pairs, w) for w in (None, chosen)]


def _shortfall(row: Row) -> float:
    """On the worse of the goal's two sides, in units of what that side allows or asks."""
    rate, gain = row["share_of_rate"] or 0, row["share_of_gain"] or 0
    return max((rate - _RATE_GOAL) / (1 - _RATE_GOAL), (_GAIN_GOAL - gain) / _GAIN_GOAL)


def _by_target(
    transfers: Mapping[Pair, Transfer], part: Callable[[Transfer], np.ndarray]
) -> list[np.ndarray]:
    """Pairs with one target share its rows, so they are summed and not taken as more rows."""
    parts = defaultdict(list)
    for (_, target), transfer in transfers.items():
        parts[target].append(part(transfer))
    return [
        np.sum(same_target, axis=0) * len(parts) / len(transfers) for same_target in parts.values()
    ]


def _by_row(
    transfers: Mapping[Pair, Transfer], part: Callable[[Transfer], np.ndarray]
) -> list[np.ndarray]:
    """Every row counts the same, as in Eq. 2, where `_by_target` has every pair count the same."""
    parts = _by_target(transfers, part)
    rows = np.mean([values.shape[1] for values in parts])
    return [values * values.shape[1] / rows for values in parts]


def _mean_scores(transfers: Sequence[Transfer]) -> Row:
    before, after = 100 * np.mean([[side.mean() for side in one] for one in transfers], axis=0)
    return {"em_before": float(before), "em_after": float(after)}
