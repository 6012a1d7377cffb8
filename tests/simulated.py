"""Made-up study results with a known truth, and no model."""

from dataclasses import replace
from functools import partial

import numpy as np

from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.prompts.provenance import Validation
from promptgraft.prompts.similarity import Signature
from promptgraft.studies.results import Cost
from promptgraft.studies.table import Results, SeedResult, TaskFacts, by_size

FORMATS = ["extractive", "categorical", "freeform", "multi-choice"]
EVIDENCE = ["single", "partial", "none"]
_SHIFT_PER_POINT = 1 / 37  # Near a score of 50, this much more skill gets one more row in 100.


def run_of(hits, history=(), warnings=()):
    hits = np.asarray(hits, dtype=float)
    rows = {"em": hits, "f1": (1 + 3 * hits) / 4}
    scores = {metric: 100 * float(values.mean()) for metric, values in rows.items()}
    return SeedResult(scores, warnings, rows, history, partial(_predictions, rows))


def _predictions(rows):
    return [
        ScoredAnswer(
            str(n), f"<b>Question</b> {n}?", "right" if em else "wrong", ("right",), em, f1
        )
        for n, (em, f1) in enumerate(zip(rows["em"], rows["f1"], strict=True))
    ]


def simulate(names, seeds=3, rows=300, effects=None, noise=None, seed=0, rivals=None):
    """`effects` gives a source's true gain, and `noise` the spread of its seeds, both in points.
    None stands for vanilla. Methods differ row by row even where they are equal on average.
    `rivals` gives each rival's true lead over vanilla."""
    draw = np.random.default_rng(seed)
    runs = {}
    for target in names:
        ease = draw.normal(size=rows)
        cells = [("vanilla", None, 0), ("no_prompt", None, -30), ("random", None, -45)]
        for source in (name for name in names if name != target):
            cells += [("transfer", source, (effects or {}).get(source, 0))]
            cells += [("zero_shot", source, draw.uniform(-50, -5))]
        cells += [(rival, None, lead) for rival, lead in (rivals or {}).items()]
        for kind, source, gain in cells:
            luck = (noise or {}).get(source, 1) * draw.normal(size=(seeds, 1))
            quirks = 0.3 * draw.normal(size=rows) + 0.3 * draw.normal(size=(seeds, rows))
            hits = ease + quirks + (gain + luck) * _SHIFT_PER_POINT > 0
            runs[kind, source, target] = {
                number: run_of(row, _history(100 * row.mean(), draw))
                for number, row in enumerate(hits)
            }
    tasks = {
        name: TaskFacts(
            answer_format=FORMATS[n % 4],
            evidence=EVIDENCE[n % 3],
            rows={"train": 3000 + 5900 * n, "valid": 100, "test": rows},
            mode="generate",
            test_digest=name,
            trivial=dict.fromkeys(("em", "f1"), ("majority answer", 60.0 if n == 1 else 20.0)),
        )
        for n, name in enumerate(names)
    }
    start = draw.normal(size=(3, 8))
    signatures = {
        (name, number): Signature(
            start + draw.normal(size=(3, 8)), start, draw.random((2, 30)) < 0.3
        )
        for name in names
        for number in range(seeds)
    }
    return Results(
        "simulated",
        names,
        names,
        tasks,
        runs,
        [*range(seeds)],
        signatures=signatures,
        has_rows=True,
    )


def at_sizes(names, rows=300):
    """A study of two sizes. The first source helps at the smaller, and LoRA leads at the larger."""

    def at(size):
        effects, lora = ({names[0]: 25}, -5) if size == 32 else (None, 25)
        own = simulate(names, 3, rows, effects, seed=size, rivals={"in_context": -20, "lora": lora})
        cost = Cost(15_360, size / 3, 212)
        runs = {
            place: {seed: replace(run, cost=cost) for seed, run in cell.items()}
            for place, cell in own.runs.items()
        }
        own = replace(own, runs=runs, train_rows=size)
        sized = {
            (own.vanilla_name(name), seed): replace(one, prompt=one.prompt + 1)
            for (name, seed), one in own.signatures.items()
        }
        return replace(own, signatures={**own.signatures, **sized})

    return by_size([32, 1024], at)


def _history(final, draw):
    first = draw.uniform(0, final)
    return [
        Validation.model_construct(
            step=10 * n, epoch=n, em=(em := final - (final - first) / 3**n), f1=em
        )
        for n in range(4)
    ]
