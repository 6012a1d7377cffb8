"""What a report could not make, the section where it would stand, and what it needs."""

from dataclasses import dataclass

from promptgraft.analysis.findings import Findings


@dataclass(frozen=True)
class Missing:
    section: str
    what: str
    needs: str


def missing(findings: Findings) -> list[Missing]:
    results = findings.results
    found = [*(_from_a_folder(findings) if results.has_rows else _FROM_SCORES)]
    if not findings.gains:
        found.append(Missing("Transferability", "Figure 1a", "a transfer beside its vanilla run"))
    if not any("train" in task.rows for task in results.tasks.values()):
        found.append(Missing("Size", "Figures 2 and 4", "the tasks' sizes: pass --tasks"))
    elif not findings.size_effect.points:
        needs = "a target with two sources of known size and different transfer scores"
        found.append(Missing("Size", "Figure 2", needs))
    if not findings.best_vs_worst.targets:
        needs = "a target with two sources of different zero-shot scores"
        found.append(Missing("Choosing a source", "Table 2", needs))
    kinds = {kind for kind, _, _ in results.runs}
    if "zero_shot" not in kinds:
        found.append(Missing("Scores", "Table 3", "zero-shot scores"))
    if "transfer" not in kinds:
        found.append(Missing("Scores", "Table 4", "transfer scores"))
    if "no_prompt" not in kinds and not any(task.trivial for task in results.tasks.values()):
        what = "The no-prompt and trivial baselines"
        found.append(Missing("Scores", what, "their scores, which this table lacks"))
    return found


_FROM_SCORES = [
    Missing(section, what, f"more than scores: {more}, from a study's folder")
    for section, what, more in (
        ("Transferability", "Intervals and verdicts", "per-example results"),
        ("Similarity", "Figure 1b, and the similarities as predictors", "the prompts"),
        ("Forgetting", "Figure 3, and the examples lost and gained", "per-example results"),
        ("Learning", "Figures 5 and 6", "training histories"),
    )
]


def _from_a_folder(findings: Findings) -> list[Missing]:
    found = []
    if not findings.likeness.values:
        found.append(Missing("Similarity", "Figure 1b", "two vanilla or given prompts"))
    if findings.forgetting.overall is None:
        needs = "a transfer whose source gets some row right zero-shot"
        found.append(Missing("Forgetting", "Figure 3", needs))
    if not any(run.history for cell in findings.results.runs.values() for run in cell.values()):
        found.append(Missing("Learning", "Figures 5 and 6", "a finished training run"))
    return found
