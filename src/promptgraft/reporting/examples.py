"""What a reader sees on opening a cell: its figures, and rows that it forgot and gained."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from promptgraft.analysis.findings import Findings
from promptgraft.analysis.gains import Gain
from promptgraft.analysis.matrices import baselines
from promptgraft.evaluation.scored_answers import NO_ANSWER, ScoredAnswer
from promptgraft.reporting.tables.table import TableCell
from promptgraft.studies.table import Results

_SHOWN = 5
_CHARACTERS = 300


def cell_details(findings: Findings) -> list[dict[str, Any]]:
    gains = {(gain.source, gain.target): gain for gain in findings.gains}
    return [
        {
            "source": source,
            "target": target,
            "facts": _facts(findings, source, target, gains.get((source, target))),
            "lists": _lists(findings.results, source, target),
        }
        for source, target in findings.results.pairs
        if ("transfer", source, target) in findings.entries
    ]


def _facts(findings: Findings, source: str, target: str, gain: Gain | None) -> list[str]:
    results = findings.results
    scores = {
        "transfer": results.score("transfer", source, target),
        "vanilla": results.score("vanilla", None, target),
        "zero-shot": results.score("zero_shot", source, target),
        **baselines(results, target),
    }
    listed = ", ".join(f"{name} {score:.2f}" for name, score in scores.items() if score is not None)
    facts = [f"{results.metric.upper()}: {listed}."]
    if gain and gain.verdict:
        facts.append(
            f"Gain over vanilla: {gain.gain:+z.2f}, 95% interval "
            f"{TableCell(gain.interval, '+.1f').text}, "
            f"corrected {TableCell(gain.corrected_interval, '+.1f').text}. Verdict: {gain.verdict}."
        )
    if not results.has_rows:
        facts.append("Examples need a study's folder: a scores file does not hold them.")
    vanilla = findings.entries.get(("vanilla", None, target))
    facts += findings.entries["transfer", source, target].marks
    return [*facts, *(f"Vanilla: {mark}" for mark in (vanilla.marks if vanilla else ()))]


def _lists(results: Results, source: str, target: str) -> list[dict[str, Any]]:
    before, after = (results.at(kind, source, target) for kind in ("zero_shot", "transfer"))
    seed = next((seed for seed in before if seed in after), None)
    if (
        seed is None
        or not (old := before[seed].predictions)
        or not (new := after[seed].predictions)
    ):
        return []
    pairs = list(zip(old(), new(), strict=True))
    moves = np.array([getattr(b, results.metric) - getattr(a, results.metric) for a, b in pairs])
    lists = []
    for title, rows in (
        ("Forgotten", np.flatnonzero(moves < 0)),
        ("Gained", np.flatnonzero(moves > 0)),
    ):
        # From all over the test set: its first rows often share one context.
        shown = rows[np.linspace(0, len(rows) - 1, min(_SHOWN, len(rows)), dtype=int)]
        lists.append(
            {
                "title": f"{title}: {len(rows):,} of {len(pairs):,} rows, with seed {seed}",
                "rows": [_row(*pairs[row]) for row in shown],
            }
        )
    return lists


def _row(before: ScoredAnswer, after: ScoredAnswer) -> Sequence[str]:
    texts = (
        before.id,
        before.question,
        " | ".join(before.answers) or NO_ANSWER,
        *(NO_ANSWER if one.prediction is None else one.prediction for one in (before, after)),
    )
    return [
        t if len(t) <= _CHARACTERS else t[:_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}" for t in texts
    ]
