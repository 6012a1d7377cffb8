"""The similarities between a study's vanilla and given prompts."""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from statistics import fmean

from promptgraft.prompts.similarity import MEASURES, share_a_start, similarities
from promptgraft.studies.table import Results


@dataclass(frozen=True)
class PromptSimilarities:
    names: list[str]
    values: dict[str, dict[tuple[str, str], float]]  # For each measure that has any.
    shared_start: bool  # Then a high cosine may only say that neither prompt moved far.


def prompt_similarities(results: Results) -> PromptSimilarities:
    """Prompts are compared within a seed, and the seeds are averaged."""
    signatures = results.signatures
    known = {name for name, _ in signatures}
    of_targets = map(results.vanilla_name, results.targets)
    names = [name for name in dict.fromkeys([*of_targets, *results.sources]) if name in known]
    values: dict[str, dict[tuple[str, str], float]] = {measure: {} for measure in MEASURES}
    for a, b in combinations_with_replacement(names, 2):
        by_seed = [
            similarities(signatures[a, seed], signatures[b, seed])
            for seed in results.seeds
            if (a, seed) in signatures and (b, seed) in signatures
        ]
        for measure in MEASURES:
            if found := [value for one in by_seed if (value := one[measure]) is not None]:
                values[measure][a, b] = values[measure][b, a] = fmean(found)
    return PromptSimilarities(
        names=names,
        values={measure: pairs for measure, pairs in values.items() if pairs and len(names) > 1},
        shared_start=any(
            share_a_start(signatures[a], signatures[b])
            for a, b in combinations(signatures, 2)
            if a[1] == b[1]
        ),
    )
