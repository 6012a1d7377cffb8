"""The evidence in docs/results.md that needs no model: `python -m benchmarks.quality.faults`."""

import csv
import json
from itertools import combinations
from pathlib import Path
from statistics import fmean, median

import torch

import promptgraft
from benchmarks.tables import Row
from promptgraft.backbones.loading import DEFAULT_MODEL, load_tokenizer
from promptgraft.evaluation.scoring import Scorer

_SHARED = Path("../shared")
_NEW_TOKENS = 19


def _published(target: str) -> list[dict[str, str]]:
    """The target's column of Table 4."""
    with (_SHARED / "paper/published_scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] in ("vanilla", "transfer")]
    return [row for row in rows if row["target"] == target]


def copying_the_last_option(name: str) -> Row:
    """Scored against the labels that the authors' code makes, which are always the last option."""
    tokenizer = load_tokenizer(DEFAULT_MODEL)
    rows = promptgraft.load_task(_SHARED / "data" / name).splits["test"]
    last = [row.choices[-1] for row in rows]
    copies = [tokenizer.decode(t.ids[:_NEW_TOKENS], tidy=True) for t in tokenizer.tokenize(last)]
    pairs = [(copy, [label]) for copy, label in zip(copies, last, strict=True)]
    best = max(_published(name), key=lambda row: (float(row["em"]), float(row["f1"])))
    return {
        "em": 100 * fmean(Scorer()(*pair)[0] for pair in pairs),
        "f1": 100 * fmean(Scorer()(*pair)[1] for pair in pairs),
        "best_published": [best["em"], best["f1"]],
        "truly_last": 100 * fmean(row.choices[-1] == row.answers[0] for row in rows),
    }


def shared_start() -> Row:
    files = sorted((_SHARED / "paper/prompts/vanilla").glob("*.pkl"))
    flat = {file.stem: promptgraft.load_prompt(file).tensor.flatten() for file in files}
    cosines = [float(torch.cosine_similarity(a, b, 0)) for a, b in combinations(flat.values(), 2)]
    return {
        "flattened_cosine": {"lowest": min(cosines), "median": median(cosines), "of": len(cosines)},
        "spread_between_independent_starts": len(flat["boolq"]) ** -0.5,
        "standard_deviation": {name: float(tensor.std()) for name, tensor in flat.items()},
    }


if __name__ == "__main__":
    found = {
        "last_option": {name: copying_the_last_option(name) for name in ("siqa", "cosmosqa")},
        "shared_start": shared_start(),
    }
    print(json.dumps(found, indent=1))
