"""The paper's Tables 1 to 4, and the gain of every transfer."""

from promptgraft.analysis.best_worst import Extremes
from promptgraft.analysis.findings import Findings
from promptgraft.analysis.matrices import best_baseline
from promptgraft.analysis.size import SIZE_GROUPS, size_group
from promptgraft.data.splits import SPLITS
from promptgraft.evaluation.metrics import METRICS
from promptgraft.reporting.tables import SPREAD, ReportTable, TableCell, Value, from_records, task
from promptgraft.reporting.wording import method_name

_TRIVIAL = "best trivial"


def marked(
    findings: Findings, value: float | None, kind: str, source: str | None, target: str
) -> TableCell:
    """A value with the marks of the score that it rests on."""
    entry = findings.entries.get((kind, source, target))
    return TableCell(value, marks=entry.marks if entry else ())


def score(findings: Findings, kind: str, source: str | None, target: str) -> TableCell:
    return marked(findings, findings.results.score(kind, source, target), kind, source, target)


def baseline(findings: Findings, target: str) -> TableCell:
    best = best_baseline(findings.results, target)
    return TableCell(best[1], notes=(best[0],)) if best else TableCell(None)


def tasks_table(findings: Findings) -> ReportTable | None:
    results = findings.results
    records: list[dict[str, Value]] = [
        {
            "Task": task(name),
            "Answer format": facts.answer_format,
            "Evidence": facts.evidence,
            "Answer mode": facts.mode,
            "Layout": facts.layout,
            "Scoring rule": facts.scoring if results.has_rows else None,
            **{split.title(): facts.rows.get(split) for split in SPLITS},
            "Size group": SIZE_GROUPS[size_group(facts.rows["train"])]
            if "train" in facts.rows
            else None,
            "Vanilla": score(findings, "vanilla", None, name),
            "Best baseline": baseline(findings, name),
            "Changed settings": ", ".join(f"{k} = {v}" for k, v in facts.changed_settings.items())
            or None,
        }
        for name, facts in results.tasks.items()
    ]
    caption = f"Rows in each split, and scores in {results.metric.upper()}."
    return from_records("table1-tasks", "Tasks", caption, records, answer=("Vanilla",))


def best_worst_table(findings: Findings) -> ReportTable | None:
    def ties(row: Extremes) -> dict[str, Value]:
        deltas = row.delta_by_tie_rule
        return {
            "Tied for best": len(row.tied_best),
            "Tied for worst": len(row.tied_worst),
            "Difference, ties averaged": TableCell(deltas["averaged"], "+.2f", strong=True),
            "Range over tie rules": TableCell(
                (deltas["least_favourable"], deltas["most_favourable"]), "+.2f"
            ),
        }

    tied = findings.best_vs_worst.tied_targets
    records: list[dict[str, Value]] = [
        {
            "Target": task(row.target),
            "Best baseline": baseline(findings, row.target),
            "Vanilla": score(findings, "vanilla", None, row.target),
            "Best zero-shot source": task(row.best),
            "Best, zero-shot": score(findings, "zero_shot", row.best, row.target),
            "Best, transfer": score(findings, "transfer", row.best, row.target),
            "Worst zero-shot source": task(row.worst),
            "Worst, zero-shot": score(findings, "zero_shot", row.worst, row.target),
            "Worst, transfer": score(findings, "transfer", row.worst, row.target),
            "Difference": TableCell(row.delta, "+.2f", strong=True),
            "95% interval": TableCell(row.interval, "+.1f"),
            **(ties(row) if tied else {}),
        }
        for row in findings.best_vs_worst.by_target
    ]
    caption = (
        f"The sources with the highest and the lowest zero-shot {findings.results.metric.upper()}, "
        "and the difference between their transfer scores."
    )
    if tied:
        caption += (
            " Where sources tie, the named ones and their difference follow the paper's rule: the "
            "highest transfer score, at either end. The averaged difference and the range do "
            "not depend on it."
        )
    title = "The best and the worst zero-shot source"
    answer = ("Difference", "95% interval", "Difference, ties averaged", "Range over tie rules")
    return from_records("table2-best-and-worst", title, caption, records, answer=answer)


def gains_table(findings: Findings) -> ReportTable | None:
    metric = findings.results.metric.upper()
    records: list[dict[str, Value]] = [
        {
            "Source": task(gain.source),
            "Target": task(gain.target),
            "Seeds": gain.seeds,
            "Best baseline": baseline(findings, gain.target),
            "Vanilla": marked(findings, gain.vanilla, "vanilla", None, gain.target),
            "Transfer": marked(findings, gain.transfer, "transfer", gain.source, gain.target),
            "Gain": TableCell(gain.gain, "+.2f", opens=(gain.source, gain.target), strong=True),
            "Gain, %": TableCell(gain.percent, "+.1f"),
            "95% interval": TableCell(gain.interval, "+.1f"),
            "Corrected interval": TableCell(gain.corrected_interval, "+.1f"),
            "Verdict": gain.verdict,
        }
        for gain in findings.gains
    ]
    caption = f"Transfer minus vanilla, in {metric} points and in % of vanilla."
    if findings.results.has_rows:
        caption += (
            f" The verdict follows the interval that is corrected for {len(findings.results.pairs)}"
            " cells."
        )
    answer = ("Gain", "Corrected interval", "Verdict")
    return from_records("gains", "Every transfer's gain", caption, records, names=2, answer=answer)


def mean_gains_table(findings: Findings) -> ReportTable | None:
    records: list[dict[str, Value]] = [
        {
            "Target": task(mean.target),
            "Best baseline": baseline(findings, mean.target),
            "Vanilla": score(findings, "vanilla", None, mean.target),
            "Sources": mean.sources,
            "Mean gain": TableCell(mean.gain, "+.2f", strong=True),
            "95% interval": TableCell(mean.interval, "+.1f"),
        }
        for mean in findings.mean_gains
    ]
    caption = (
        f"Transfer minus vanilla in {findings.results.metric.upper()} points, averaged over the "
        "target's sources: what a source picked at random gains."
    ) + " A start that is only written text is left out." * bool(findings.results.written_only)
    answer = ("Mean gain", "95% interval")
    return from_records("mean-gains", "Each target's mean gain", caption, records, answer=answer)


def matrix_table(findings: Findings, kind: str) -> ReportTable | None:
    """A row for each source, and below them the scores that a source must be read against."""
    results = findings.results
    if not any(place[0] == kind for place in findings.entries):
        return None
    metric = results.metric
    lines: list[tuple[TableCell, str, str | None]] = [(task(s), kind, s) for s in results.sources]
    lines += [
        (TableCell(method_name(reference)), reference, None)
        for reference in ("vanilla", *results.rivals, "random", "no_prompt")
        if any(place[0] == reference for place in findings.entries)
    ]
    rows = [
        [label, *(_matrix_cell(findings, k, s, t) for t in results.targets)]
        for label, k, s in lines
    ]
    flat = [
        _flat_record(findings, k, s, target)
        for (_, k, s), (_, *cells) in zip(lines, rows, strict=True)
        for target, cell in zip(results.targets, cells, strict=True)
        if cell.text or cell.notes
    ]
    flat += [
        _trivial_record(findings, target)
        for target in results.targets
        if metric in results.facts(target).trivial
    ]
    trivial = [results.facts(target).trivial.get(metric) for target in results.targets]
    if any(trivial):
        rows.append(
            [
                TableCell(_TRIVIAL),
                *(TableCell(t[1], notes=(t[0],)) if t else TableCell(None) for t in trivial),
            ]
        )
    name, title, what = (
        ("table3-zero-shot", "Zero-shot", "The source's prompt, with no training on the target")
        if kind == "zero_shot"
        else ("table4-transfer", "Transfer", "Trained on the target, from the source's prompt")
    )
    spread = f", {SPREAD} its standard deviation over the seeds" * any(
        entry.spread is not None for entry in findings.entries.values()
    )
    return ReportTable(
        name=name,
        title=f"{title} scores",
        caption=f"{what}. {metric.upper()} comes first{spread}. Rows are sources and columns are "
        "targets. The highest source of each column is bold. The rows below the sources are there "
        "for comparison.",
        header=[TableCell("Source"), *map(task, results.targets)],
        rows=rows,
        references=len(rows) - len(results.sources),
        flat=from_records(name, title, what, flat),
    )


def _gaps(findings: Findings, kind: str, source: str | None, target: str) -> list[str]:
    """What a planned cell lacks."""
    results, entry = findings.results, findings.entries.get((kind, source, target))
    failure = results.failed.get((kind, source, target))
    if entry is None:
        unplanned = source == target or (source, target) in results.left_out
        return [] if unplanned else ["failed" if failure else "missing"]
    seeds = [f"{entry.seeds} of {len(results.seeds)} seeds"] * (entry.seeds < len(results.seeds))
    return seeds + ["a seed failed"] * bool(failure)


def _matrix_cell(findings: Findings, kind: str, source: str | None, target: str) -> TableCell:
    results, entry = findings.results, findings.entries.get((kind, source, target))
    gaps = _gaps(findings, kind, source, target)
    if entry is None:
        return TableCell(None, notes=tuple(gaps), in_print="".join(gaps))
    others = {m.upper(): f"{n:.2f}" for m, n in entry.scores.items() if m != results.metric}
    spread = [] if entry.spread is None else [f"{SPREAD} {entry.spread:.2f}"]
    interval = ["{:.1f}\N{EN DASH}{:.1f}".format(*entry.interval)] if entry.interval else []
    in_print = [*spread, *(f"/ {text}" for text in others.values()), *(f"({g})" for g in gaps)]
    rivals = [findings.entries.get((kind, s, target)) for s in results.sources if source]
    return TableCell(
        entry.score,
        notes=(*spread, *interval, *(f"{name} {text}" for name, text in others.items()), *gaps),
        in_print="".join(f" {text}" for text in in_print),
        marks=entry.marks,
        opens=(source, target) if source and kind == "transfer" else None,
        strong=entry.score == max((rival.score for rival in rivals if rival), default=None),
    )


def _flat_record(
    findings: Findings, kind: str, source: str | None, target: str
) -> dict[str, Value]:
    metric, entry = findings.results.metric, findings.entries.get((kind, source, target))
    scores, marks = (entry.scores, entry.marks) if entry else ({}, ())
    return {
        "Kind": kind,
        "Source": source,
        "Target": target,
        **{m.upper(): TableCell(scores.get(m), marks=marks * (m == metric)) for m in METRICS},
        f"{metric.upper()} interval": entry.interval if entry else None,
        "Seeds": entry.seeds if entry else None,
        "Best baseline": baseline(findings, target),
        f"{metric.upper()} standard deviation": entry.spread if entry else None,
        "Note": ", ".join(_gaps(findings, kind, source, target)) or None,
    }


def _trivial_record(findings: Findings, target: str) -> dict[str, Value]:
    trivial = findings.results.facts(target).trivial
    scores: dict[str, Value] = {metric.upper(): score for metric, (_, score) in trivial.items()}
    name = trivial[findings.results.metric][0]
    return _flat_record(findings, _TRIVIAL, None, target) | scores | {"Note": name}
