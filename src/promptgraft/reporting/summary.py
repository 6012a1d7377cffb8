"""`summary.json`: the findings for programs. docs/report.md lists its keys."""

from dataclasses import asdict
from typing import Any

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.reporting import methods, sentences
from promptgraft.reporting.advice import advice_notes, advice_records
from promptgraft.reporting.outline import missing

FORMAT = "promptgraft report"


def summarize(findings: Findings, compared: tuple[Findings, Comparison] | None) -> dict[str, Any]:
    results = findings.results
    unavailable = missing(findings)
    warnings = sentences.cautions(findings)
    warnings += [f"In B: {text}" for text in sentences.cautions(compared[0])] if compared else []
    warnings += [f"Not made in {m.section}: {m.what}. This needs {m.needs}." for m in unavailable]
    return {
        "format": FORMAT,
        "metric": results.metric,
        "seeds": results.seeds,
        "setup": dict(results.setup),
        "missing": results.missing,
        "train_rows": results.train_rows,
        "advice": advice_records(findings),
        "advice_notes": advice_notes(findings),
        "findings": [
            *methods.on_size_in_use(findings),
            *sentences.overview(findings),
            *(f"{target}: {sentences.on_target(findings, target)}" for target in results.targets),
            *methods.on_train_rows(findings),
            *methods.on_rivals(findings),
            *sentences.on_choosing(findings),
            *sentences.on_size(findings),
            *sentences.on_forgetting(findings),
            *(sentences.on_comparison(*compared) if compared else ()),
        ],
        "gains": [asdict(gain) for gain in findings.gains],
        "mean_gains": [asdict(mean) for mean in findings.mean_gains],
        "methods": [asdict(method) for method in findings.methods],
        "size_gains": [asdict(gain) for gain in findings.size_gains],
        "best_vs_worst": asdict(findings.best_vs_worst),
        "size_effect": asdict(findings.size_effect),
        "forgetting": asdict(findings.forgetting) if results.has_rows else None,
        "selectors": {name: asdict(selector) for name, selector in findings.selectors.items()},
        "similarity": {
            measure: [{"first": a, "second": b, "value": n} for (a, b), n in pairs.items() if a < b]
            for measure, pairs in findings.similarities.values.items()
        },
        "comparison": [asdict(row) for row in compared[1].by_target] if compared else None,
        "unavailable": {one.what: one.needs for one in unavailable},
        "warnings": warnings,
    }
