"""Every analysis of one result table."""

from dataclasses import dataclass, replace

from promptgraft.analysis.advice import Advice, advise
from promptgraft.analysis.best_worst import BestVsWorst, best_vs_worst
from promptgraft.analysis.forgetting import ForgettingSummary, forgetting_summary
from promptgraft.analysis.gains import Gain, MeanGain, mean_gain, transfer_gains
from promptgraft.analysis.matrices import Entry, entries
from promptgraft.analysis.methods import Method, SizeGain, methods, size_gains
from promptgraft.analysis.selectors import Selector, selectors
from promptgraft.analysis.similarity import PromptSimilarities, prompt_similarities
from promptgraft.analysis.size import SizeEffect, size_effect
from promptgraft.studies.table import Place, Results

_PAIRED = ("vanilla", "zero_shot", "transfer")


@dataclass(frozen=True)
class Findings:
    results: Results
    entries: dict[Place, Entry]
    gains: list[Gain]
    mean_gains: list[MeanGain]
    best_vs_worst: BestVsWorst
    similarities: PromptSimilarities
    selectors: dict[str, Selector]
    size_effect: SizeEffect
    forgetting: ForgettingSummary
    methods: list[Method]
    size_gains: list[SizeGain]
    advice: list[Advice]  # For each target, at every size.

    def transfer_marks(self, source: str, target: str) -> list[str]:
        """A transfer's own, and those of the vanilla run that it is read against."""
        vanilla = self.entries.get(("vanilla", None, target))
        of_vanilla = [f"Vanilla: {mark}" for mark in (vanilla.marks if vanilla else ())]
        return [*self.entries["transfer", source, target].marks, *of_vanilla]


def with_even_seeds(results: Results) -> Results:
    """Keep, for each target, the seeds that all of its cells have finished.

    Otherwise two scores in one column would be means over different seeds, and their difference
    would not be the one that a paired interval describes.
    """
    kept = {}
    for target in results.targets:
        cells = [
            runs
            for (kind, _, name), runs in results.runs.items()
            if name == target and kind in _PAIRED
        ]
        counts = {seed: sum(seed in runs for runs in cells) for seed in results.seeds}
        fullest = max(counts, key=lambda seed: counts[seed])
        kept[target] = [seed for seed in counts if counts[seed] == len(cells)] or [fullest]
    runs = {
        (kind, source, target): found
        for (kind, source, target), cell in results.runs.items()
        if (
            found := cell
            if kind not in _PAIRED
            else {seed: cell[seed] for seed in kept[target] if seed in cell}
        )
    }
    return replace(results, runs=runs)


def analyse(results: Results) -> Findings:
    results = with_even_seeds(results)
    gains = transfer_gains(results)
    similarities = prompt_similarities(results)
    of_prompts = [gain for gain in gains if gain.source not in results.written_only]
    columns = [[one for one in of_prompts if one.target == target] for target in results.targets]
    others = [at_size for size, at_size in results.sizes.items() if size != results.train_rows]
    sizes = sorted(
        [results, *map(with_even_seeds, others)], key=lambda at_size: at_size.train_rows or 0
    )
    advice = [one for at_size in sizes for one in advise(at_size)]
    return Findings(
        results=results,
        entries=entries(results),
        gains=gains,
        mean_gains=[mean_gain(results, column) for column in columns if column],
        best_vs_worst=best_vs_worst(results),
        similarities=similarities,
        selectors=selectors(results, similarities),
        size_effect=size_effect(results, gains),
        forgetting=forgetting_summary(results),
        methods=methods(results),
        size_gains=size_gains(results),
        advice=sorted(advice, key=lambda one: results.targets.index(one.target)),
    )
