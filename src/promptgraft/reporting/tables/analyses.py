"""Tables of the analyses that build on the scores."""

from itertools import combinations

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.analysis.selectors import RANDOM_PICK, Regret
from promptgraft.prompts.similarity import MEASURES
from promptgraft.reporting.tables import ReportTable, TableCell, Value, from_records, task
from promptgraft.reporting.tables.scores import baseline, score
from promptgraft.reporting.wording import method_name


def methods_table(findings: Findings) -> ReportTable | None:
    metric = findings.results.metric.upper()
    records: list[dict[str, Value]] = [
        {
            "Target": task(method.target),
            "Rows": method.train_rows,
            "Method": method_name(method.kind),
            metric: TableCell(method.score, strong=True),
            "95% interval": TableCell(method.interval, ".1f"),
            "Over vanilla": TableCell(method.over_vanilla, "+.2f"),
            "Over vanilla, 95% interval": TableCell(method.over_vanilla_interval, "+.1f"),
            "Trained parameters": method.parameters,
            "Training seconds": TableCell(method.seconds, ".1f"),
            "Input tokens": TableCell(method.input_tokens, ".0f"),
        }
        for method in findings.methods
    ]
    caption = (
        "Transfer is the mean over the sources, without their own training. Seconds are those of "
        "the training steps, or for in-context learning of choosing how many examples to write. "
        "LoRA runs on transformers, which can be slower than the prompts' engine. Tokens are for "
        "each question, with the prompt or the examples. No interval here is corrected."
    )
    names = 3 if findings.results.train_rows else 2
    if findings.results.written_only:
        caption += " A start that is only written text does not count as a transfer here."
    return from_records(
        "methods", "Each method's score and cost", caption, records, names=names, grouped=True
    )


def selectors_table(findings: Findings) -> ReportTable | None:
    def figures(name: str, regret: Regret | None) -> dict[str, Value]:
        return {
            f"{name}, mean": regret.mean if regret else None,
            f"{name}, 95% interval": TableCell(regret.interval if regret else None, ".1f"),
            f"{name}, median": regret.median if regret else None,
        }

    records: list[dict[str, Value]] = [
        {
            "Predictor": name,
            "Without": ", ".join(selector.without) or None,
            "Targets": selector.targets,
            "Spearman, mean": selector.spearman.mean if selector.spearman else None,
            "p": TableCell(selector.spearman.p if selector.spearman else None, ".3f"),
            **figures("Regret@1", selector.regret_at_1),
            **figures("Regret@3", selector.regret_at_3),
            **figures("Held-out @1", selector.held_out_regret_at_1),
            **figures("Held-out @3", selector.held_out_regret_at_3),
        }
        for name, selector in findings.selectors.items()
    ]
    caption = (
        f"Regret@k is the highest transfer {findings.results.metric.upper()} minus the highest "
        "among the predictor's first k sources, so lower is better. Means and medians are over "
        "targets. p is how often shuffled sources give as strong a correlation. The highest of "
        "several noisy scores is too high, so even equal sources show regret."
    )
    if findings.results.has_rows:
        caption += " Held-out regret chooses and scores on different test rows"
        caption += (
            " and seeds."
            if all(gain.seeds > 1 for gain in findings.gains)
            else ", but with one seed a lucky training run still raises it."
        )
    references = sum(name.startswith(RANDOM_PICK) for name in findings.selectors)
    title = "How well each predictor ranks the sources"
    answer = ("Regret@1, mean", "Regret@1, median")
    return from_records("predictors", title, caption, records, references, answer=answer)


def size_groups_table(findings: Findings) -> ReportTable | None:
    effect = findings.size_effect
    records: list[dict[str, Value]] = [
        {
            "Source's size group": relation,
            "Cells": effect.cells[relation],
            "Median, pooled": TableCell(median, "+.2f"),
            "Median, centred within target": TableCell(effect.centred_medians[relation], "+.2f"),
        }
        for relation, median in effect.medians.items()
    ]
    caption = "Gain over vanilla as a share of the target's range of transfer scores (Eq. 3)."
    return from_records("size-groups", "Medians by size group", caption, records)


def size_within_table(findings: Findings) -> ReportTable | None:
    records: list[dict[str, Value]] = [
        {
            "Target": task(target),
            "Spearman": TableCell(spearman, "+.2f"),
            "Vanilla": score(findings, "vanilla", None, target),
            "Best baseline": baseline(findings, target),
        }
        for target, spearman in findings.size_effect.within_target.items()
        if spearman is not None
    ]
    caption = "The rank correlation of a source's training rows with its transfer score."
    return from_records(
        "size-within-target", "The size effect within each target", caption, records
    )


def similarity_table(findings: Findings) -> ReportTable | None:
    similarities = findings.similarities
    records: list[dict[str, Value]] = [
        {
            "First": task(a),
            "Second": task(b),
            **{
                MEASURES[measure].capitalize(): TableCell(pairs.get((a, b)), ".3f")
                for measure, pairs in similarities.values.items()
            },
        }
        for a, b in combinations(similarities.names, 2)
    ]
    caption = "Between vanilla prompts of one seed, averaged over seeds."
    return from_records("similarity", "Every similarity", caption, records, names=2)


def forgetting_table(findings: Findings) -> ReportTable | None:
    records: list[dict[str, Value]] = [
        {
            "Source": task(cell.source),
            "Target": task(cell.target),
            "Target's evidence": cell.relation,
            "Best baseline": baseline(findings, cell.target),
            "Zero-shot": score(findings, "zero_shot", cell.source, cell.target),
            "Transfer": score(findings, "transfer", cell.source, cell.target),
            "Right zero-shot": TableCell(cell.correct_before, ".1f"),
            "Lost": TableCell(cell.lost, ".1f"),
            "Gained": TableCell(cell.gained, ".1f"),
            "Forgotten, %": TableCell(
                _percent(cell.rate), ".1f", opens=(cell.source, cell.target), strong=True
            ),
            "95% interval": TableCell(
                cell.interval and (100 * cell.interval[0], 100 * cell.interval[1]), ".1f"
            ),
            "Vanilla, %": TableCell(_percent(cell.vanilla_rate), ".1f"),
        }
        for cell in findings.forgetting.cells
    ]
    caption = (
        "Of the rows that the source gets right zero-shot, the share that the transferred prompt "
        "gets wrong (Eq. 2), and the same share for the vanilla prompt. Counts are means over "
        "seeds."
    )
    title, answer = "Forgetting in every transfer", ("Forgotten, %", "95% interval", "Vanilla, %")
    return from_records("forgetting", title, caption, records, names=2, answer=answer)


def comparison_table(comparison: Comparison) -> ReportTable | None:
    first, second = comparison.first, comparison.second
    records: list[dict[str, Value]] = []
    for row in comparison.by_target:
        record: dict[str, Value] = {"Target": task(row.target)}
        for side, (letter, findings) in enumerate((("A", first), ("B", second))):
            mean = row.mean_gain[side] if row.mean_gain else None
            record |= {
                f"{letter}: best baseline": baseline(findings, row.target),
                f"{letter}: vanilla": score(findings, "vanilla", None, row.target),
                f"{letter}: mean gain": TableCell(mean.gain if mean else None, "+.2f"),
                f"{letter}: 95% interval": TableCell(mean.interval if mean else None, "+.1f"),
                f"{letter}: top transfer source": task(
                    row.best_source[side] if row.best_source else None
                ),
                f"{letter}: forgotten, %": TableCell(
                    _percent(row.forgetting and row.forgetting[side]), ".1f"
                ),
            }
        record |= {
            "Vanilla, A minus B": TableCell(row.vanilla_difference, "+.2f", strong=True),
            "Vanilla: 95% interval": TableCell(row.interval, "+.1f"),
            "Mean gain, A minus B": TableCell(row.gain_difference, "+.2f", strong=True),
            "Mean gain: 95% interval": TableCell(row.gain_interval, "+.1f"),
            "Spearman of gains": TableCell(row.spearman, "+.2f"),
            "Not comparable": row.not_comparable,
        }
        records.append(record)
    caption = (
        f"A is {first.results.name} and B is {second.results.name}. Scores are "
        f"{first.results.metric.upper()}. Gains, and the median rate of forgetting, are over the "
        "sources that both have."
    )
    answer = (
        "Not comparable",
        "Vanilla, A minus B",
        "Vanilla: 95% interval",
        "Mean gain, A minus B",
        "Mean gain: 95% interval",
    )
    return from_records("comparison", "Two studies side by side", caption, records, answer=answer)


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share
