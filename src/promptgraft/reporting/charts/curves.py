"""Figures 5 and 6: learning curves from the best and the worst zero-shot source."""

from promptgraft.analysis.best_worst import Extremes
from promptgraft.analysis.findings import Findings
from promptgraft.reporting.charts.figure import (
    PALETTE,
    Figure,
    Spec,
    figure,
    task_labels,
    task_title,
    tooltip,
)
from promptgraft.studies.table import Results

_BEST, _WORST, _VANILLA, _ONLY = "best zero-shot", "worst zero-shot", "vanilla", "any source"
_STYLES = {
    _BEST: (PALETTE[0], [1, 0]),
    _WORST: (PALETTE[1], [6, 2]),
    _ONLY: (PALETTE[2], [1, 0]),
    _VANILLA: ("#57606a", [2, 2]),
}
_PANELS = 8  # In Figure 5. The other targets make Figure 6, as in the paper.
_PANEL_WIDTH = 190


def learning_curves(findings: Findings) -> list[Figure]:
    results = findings.results
    extremes = {row.target: row for row in findings.best_vs_worst.by_target}
    panels = [p for t in results.targets if (p := _panel(results, t, extremes.get(t)))]
    caption = (
        f"Validation {results.metric.upper()}, with a line for each seed. Epoch 0 is the starting "
        "prompt. Where no source is best or worst at zero-shot, every source is drawn."
    )
    if findings.best_vs_worst.tied_targets:
        caption += " Of tied sources, the paper's rule draws the one that transfers best."
    figures = []
    for number, part in ((5, panels[:_PANELS]), (6, panels[_PANELS:])):
        drawn = {point["start"] for panel in part for point in panel["data"]["values"]}
        starts = [start for start in _STYLES if start in drawn]
        if part:
            spec = {
                "concat": [{**p, "encoding": _encoding(results, starts)} for p in part],
                "columns": 4,
            }
            title = "Learning curves" + (", continued" if number == 6 else "")
            figures.append(figure(f"fig{number}-learning-curves", title, caption, spec))
    return figures


def _panel(results: Results, target: str, extremes: Extremes | None) -> Spec | None:
    sources = (
        [(_BEST, extremes.best), (_WORST, extremes.worst)]
        if extremes
        else [(_ONLY, source) for source in results.sources]
    )
    lines = [(start, name, results.at("transfer", name, target)) for start, name in sources]
    points = [
        {
            "start": start,
            "from": name,
            "seed": seed,
            "step": point.step,
            "line": f"{seed} {name}",
            "epoch": round(point.epoch, 3),
            "score": round(getattr(point, results.metric), 2),
        }
        for start, name, runs in [
            *lines,
            (_VANILLA, "a fresh prompt", results.at("vanilla", None, target)),
        ]
        for seed, run in runs.items()
        for point in run.history
    ]
    if not points:
        return None
    labels = task_labels(results)
    subtitle = [f"{start}: {labels[name]}" for start, name in sources] if extremes else ["", ""]
    return {
        "title": {**task_title(results, target), "subtitle": subtitle},
        "data": {"values": points},
        "width": _PANEL_WIDTH,
        "height": 140,
        "mark": {"type": "line", "strokeWidth": 1.5, "point": {"size": 14}},
    }


def _encoding(results: Results, starts: list[str]) -> Spec:
    def by_start(part: int) -> Spec:
        scale = {"domain": starts, "range": [_STYLES[start][part] for start in starts]}
        legend = {"title": "Start", "orient": "top", "symbolType": "stroke", "symbolSize": 500}
        return {"field": "start", "scale": scale, "legend": legend}

    return {
        "x": {"field": "epoch", "type": "quantitative", "title": "Epoch", "axis": {"tickCount": 4}},
        "y": {
            "field": "score",
            "type": "quantitative",
            "title": results.metric.upper(),
            "scale": {"zero": False},
        },
        "color": by_start(0),
        "strokeDash": by_start(1),
        "detail": {"field": "line"},
        "tooltip": tooltip("from", "seed", "epoch", "step", "score"),
    }
