"""Learning curves from the best and the worst zero-shot source, and scores against rows."""

from collections.abc import Sequence

from promptgraft.analysis.best_worst import Extremes
from promptgraft.analysis.findings import Findings
from promptgraft.analysis.methods import kinds_of
from promptgraft.reporting.charts import (
    PALETTE,
    Figure,
    Spec,
    figure,
    numbers,
    task_labels,
    task_title,
    tooltip,
)
from promptgraft.reporting.wording import method_name, span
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

_COLOURS = ("#8c959f", "#24292f", *PALETTE)
_SHAPES = ("cross", "circle", "square", "triangle", "diamond", "triangle-down")
_DODGE = 6  # Pixels between the methods, so that their intervals do not hide each other.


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


def _score_axis(results: Results, field: str) -> Spec:
    return numbers(field, results.metric.upper(), scale={"zero": False})


def _encoding(results: Results, starts: list[str]) -> Spec:
    def by_start(part: int) -> Spec:
        scale = {"domain": starts, "range": [_STYLES[start][part] for start in starts]}
        legend = {"title": "Start", "orient": "top", "symbolType": "stroke", "symbolSize": 500}
        return {"field": "start", "scale": scale, "legend": legend}

    return {
        "x": numbers("epoch", "Epoch", axis={"tickCount": 4}),
        "y": _score_axis(results, "score"),
        "color": by_start(0),
        "strokeDash": by_start(1),
        "detail": {"field": "line"},
        "tooltip": tooltip("from", "seed", "epoch", "step", "score"),
    }


def size_figure(findings: Findings) -> Figure | None:
    results = findings.results
    if not (results.sizes and findings.methods):
        return None
    panels = [_size_panel(findings, target) for target in results.targets]
    caption = (
        f"Test {results.metric.upper()}, on the same rows at every size. Transfer is the mean over "
        "the sources. Each seed has its own draw of training rows. The methods stand a little "
        "apart at each size."
    )
    if results.has_rows:
        caption += " Bars are 95% intervals over the test rows and the seeds."
    spec = {"concat": panels, "columns": 4 if len(results.sizes) <= 4 else 3}
    return figure("score-by-train-rows", "Score against training rows", caption, spec)


def _size_panel(findings: Findings, target: str) -> Spec:
    results, every = findings.results, kinds_of(findings.results)
    kinds = [kind for kind in every if any(m.kind == kind for m in findings.methods)]
    points = [
        {
            "method": f"{method_name(m.kind)} ",  # A bare name is never grouped by.
            "shift": (kinds.index(m.kind) - len(kinds) // 2) * _DODGE,
            "rows": m.train_rows,
            "score": round(m.score, 2),
            **dict(zip(("low", "high"), (round(end, 2) for end in m.interval or ()), strict=False)),
            "interval": span(m.interval, ".1f"),
        }
        for m in findings.methods
        if m.target == target
    ]

    def by_method(values: Sequence[str]) -> Spec:
        scale = {
            "domain": [f"{method_name(kind)} " for kind in kinds],
            "range": [values[every.index(kind) % len(values)] for kind in kinds],
        }
        return {"field": "method", "scale": scale, "legend": {"title": None, "orient": "top"}}

    shift = {"xOffset": {"expr": "datum.shift"}}
    axis = {"values": [*results.sizes], "format": ",d", "labelOverlap": "greedy"}
    x = numbers(
        "rows", "Training rows", scale={"type": "log", "nice": False, "padding": 30}, axis=axis
    )
    return {
        "title": task_title(results, target),
        "data": {"values": points},
        "width": min(max(200, 55 * len(results.sizes)), 300),
        "height": 170,
        "encoding": {"x": x, "color": by_method(_COLOURS)},
        "layer": [
            {"mark": {"type": "line", **shift}, "encoding": {"y": _score_axis(results, "score")}},
            {
                "mark": {"type": "rule", **shift},
                "encoding": {"y": _score_axis(results, "low"), "y2": {"field": "high"}},
            },
            {
                "mark": {"type": "point", "filled": True, "opacity": 1, "size": 45, **shift},
                "encoding": {
                    "y": _score_axis(results, "score"),
                    "shape": by_method(_SHAPES),
                    "tooltip": tooltip("method", "rows", "score", *["interval"] * results.has_rows),
                },
            },
        ],
    }
