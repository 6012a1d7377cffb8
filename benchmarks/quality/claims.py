"""The paper's four claims, put to the study of `benchmarks.quality.matrix`. These are the contrasts
that its report does not give; docs/results.md reads them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import combinations

import numpy as np

from benchmarks.quality.racing import held_out_regrets
from benchmarks.quality.ratios import with_interval
from benchmarks.tables import Row
from promptgraft.analysis.findings import analyse
from promptgraft.analysis.forgetting import forgetting_summary
from promptgraft.analysis.gains import mean_gap, transfer_gains
from promptgraft.analysis.selectors import RANDOM_PICK
from promptgraft.studies.manifest import Kind
from promptgraft.studies.table import Results

_SIZES = ("squad-350", "squad-5600")


def by_source(results: Results) -> list[Row]:
    """Each source's mean gain over its targets. The intervals all hold at once."""

    def gaps(source: str) -> list[np.ndarray]:
        return [
            _hits(results, "transfer", source, target) - _hits(results, "vanilla", None, target)
            for paired_source, target in results.pairs
            if paired_source == source
        ]

    return [
        {"source": source, **with_interval("gain", gaps(source), len(results.sources))}
        for source in results.sources
    ]


def between_targets(results: Results) -> list[Row]:
    """One target's mean gain less another's. The intervals all hold at once."""
    gains = transfer_gains(results)
    gaps = {
        target: gap
        for target in results.targets
        if (gap := mean_gap(results, [g for g in gains if g.target == target])) is not None
    }
    pairs = list(combinations(gaps, 2))
    # The mean of twice the one and minus twice the other is their difference.
    return [
        {"first": a, "second": b, **with_interval("lead", [2 * gaps[a], -2 * gaps[b]], len(pairs))}
        for a, b in pairs
    ]


def predictors(results: Results) -> list[Row]:
    """What each predictor's pick scores above a random pick."""
    regrets, selectors = held_out_regrets(results), analyse(results).selectors
    return [
        {
            "predictor": name,
            "spearman": (agreement := selectors[name].spearman) and agreement.mean,
            "p": agreement and agreement.p,
            **with_interval("lead", [*map(np.subtract, regrets[RANDOM_PICK], gaps)]),
        }
        for name, gaps in regrets.items()
        if name != RANDOM_PICK
    ]


def source_size(results: Results, sizes: Sequence[str] = _SIZES) -> list[Row]:
    """Each size against the smallest, which comes first."""

    def row(name: str, targets: Sequence[str]) -> Row:
        found: Row = {"target": name}
        for size in sizes[1:]:
            found |= with_interval(
                size,
                [
                    _hits(results, "transfer", size, t) - _hits(results, "transfer", sizes[0], t)
                    for t in targets
                ],
            )
        return found

    return [*(row(target, [target]) for target in results.targets), row("all", results.targets)]


def evidence(results: Results) -> list[Row]:
    """The report's medians of Eq. 2. Targets differ in how much any two prompts disagree, so each
    is also shown by itself."""
    scopes = [*((t, replace(results, targets=[t])) for t in results.targets), ("all", results)]
    return [
        {"target": name, "target's evidence": relation, **asdict(medians)}
        for name, scope in scopes
        for relation, medians in forgetting_summary(scope).by_evidence.items()
    ]


def _hits(results: Results, kind: Kind, source: str | None, target: str) -> np.ndarray:
    """[seeds, rows]"""
    runs = results.at(kind, source, target)
    rows = results.row_scores(runs)
    assert rows, "The study is unfinished."
    assert len(runs) == len(results.seeds), "The study is unfinished."
    return rows[0]
