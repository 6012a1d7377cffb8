"""The report's sections, and the sentences, figures and tables that each has or lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.reporting import sentences
from promptgraft.reporting.charts import Figure, curves, groups, heatmaps
from promptgraft.reporting.tables import ReportTable, analyses, scores

Item = Figure | ReportTable

_SHARED_START = (
    "Prompts of one seed share their start, so a high cosine can mean only that they moved little. "
    "The cosine of updates takes the start out."
)


@dataclass(frozen=True)
class Missing:
    """What a report could not make, the section where it would stand, and what it needs."""

    section: str
    what: str
    needs: str


@dataclass(frozen=True)
class Section:
    title: str
    text: list[str]
    shown: list[Item]
    folded: list[Item]  # Long, or a variation: the reader opens them.
    missing: list[Missing] = field(default_factory=list)


def outline(findings: Findings, comparison: Comparison | None) -> list[Section]:
    maps = heatmaps.similarity_maps(findings)
    by_size, by_method = curves.size_figure(findings), analyses.methods_table(findings)
    sections = [
        _section(
            "Methods",
            [*sentences.on_train_rows(findings), *sentences.on_rivals(findings)],
            [by_size or by_method],
            [by_method] if by_size else [],
        ),
        _section(
            "Transferability",
            [],
            [heatmaps.transferability(findings), scores.mean_gains_table(findings)],
            [scores.gains_table(findings)],
        ),
        _section(
            "Similarity",
            [_SHARED_START] * findings.similarities.shared_start,
            maps[:1],
            [*maps[1:], analyses.similarity_table(findings)],
        ),
        _section(
            "Size",
            sentences.on_size(findings),
            [groups.size_boxes(findings)],
            [analyses.size_groups_table(findings), analyses.size_within_table(findings)],
        ),
        _section(
            "Forgetting",
            sentences.on_forgetting(findings),
            [groups.forgetting_boxes(findings)],
            [analyses.forgetting_table(findings)],
        ),
        _section("Tasks", [], [groups.task_sizes(findings), scores.tasks_table(findings)]),
        _section("Learning", [], curves.learning_curves(findings)),
        _section(
            "Choosing a source",
            sentences.on_choosing(findings),
            [scores.best_worst_table(findings), analyses.selectors_table(findings)],
        ),
        _section(
            "Scores",
            [],
            [scores.matrix_table(findings, kind) for kind in ("zero_shot", "transfer")],
        ),
    ]
    if comparison:
        items = [analyses.comparison_table(comparison), *heatmaps.compared_gains(comparison)]
        sections.insert(0, _section("Comparison", sentences.on_comparison(comparison), items))
    gaps = missing(findings)
    sections = [replace(s, missing=[m for m in gaps if m.section == s.title]) for s in sections]
    return [section for section in sections if section.shown or section.folded or section.missing]


def _section(
    title: str, text: list[str], shown: Sequence[Item | None], folded: Sequence[Item | None] = ()
) -> Section:
    return Section(title, text, [item for item in shown if item], [item for item in folded if item])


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
    if not findings.similarities.values:
        found.append(Missing("Similarity", "Figure 1b", "two vanilla or given prompts"))
    if findings.forgetting.overall is None:
        needs = "a transfer whose source gets some row right zero-shot"
        found.append(Missing("Forgetting", "Figure 3", needs))
    if not any(run.history for cell in findings.results.runs.values() for run in cell.values()):
        found.append(Missing("Learning", "Figures 5 and 6", "a finished training run"))
    return found
