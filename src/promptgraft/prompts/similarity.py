"""How alike two prompts are. docs/report.md gives each measure's origin."""

from dataclasses import dataclass

import numpy as np

MEASURES = {
    "mean_token": "cosine of mean tokens",
    "flattened": "flattened cosine",
    "row_pairs": "mean cosine of row pairs",
    "update": "cosine of updates",
    "neurons": "overlap of activated neurons",
}


@dataclass(frozen=True, eq=False)
class Signature:
    """All that the measures need of one prompt, so that they need no model."""

    prompt: np.ndarray  # [length, width]
    start: np.ndarray | None = None  # Before training.
    neurons: np.ndarray | None = None  # [layers, neurons]: whether each fires.


def similarities(first: Signature, second: Signature) -> dict[str, float | None]:
    """None where a measure is undefined: unequal lengths, no known start, a zero vector, or a
    prompt of no tokens."""
    a, b = first.prompt.astype(float), second.prompt.astype(float)
    if not (len(a) and len(b)):
        return dict.fromkeys(MEASURES)
    update = neurons = None
    if first.start is not None and second.start is not None:
        update = _cosine(a - first.start, b - second.start)
    if first.neurons is not None and second.neurons is not None:
        neurons = _cosine(first.neurons.astype(float), second.neurons.astype(float))
    return {
        "mean_token": _cosine(a.mean(0), b.mean(0)),
        "flattened": _cosine(a, b),
        # The mean over all pairs of rows is the product of the two means.
        "row_pairs": float(_unit_rows(a).mean(0) @ _unit_rows(b).mean(0)),
        "update": update,
        "neurons": neurons,
    }


def share_a_start(first: Signature, second: Signature) -> bool:
    if first.start is None or second.start is None:
        return False
    return np.array_equal(first.start, second.start)


def _cosine(a: np.ndarray, b: np.ndarray) -> float | None:
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.vdot(a, b) / lengths) if a.shape == b.shape and lengths else None


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    units: np.ndarray = rows / np.where(lengths > 0, lengths, 1)
    return units
