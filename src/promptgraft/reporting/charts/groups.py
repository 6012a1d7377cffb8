"""Figures 2 to 4: gain by size, forgetting by evidence, and the tasks' sizes."""

from collections.abc import Mapping, Sequence

from promptgraft.analysis.findings import Findings
from promptgraft.analysis.size import SIZE_GROUPS, size_group
from promptgraft.reporting.charts import (
    INK,
    PALETTE,
    TASK_LABELS,
    Figure,
    Spec,
    figure,
    format_legend,
    numbers,
    task_names,
    tooltip,
)

_SIZE_LABELS = {"smaller": "smaller", "same": "the same", "larger": "larger"}
_EVIDENCE_LABELS = {"more": "more", "same": "the same", "less": "less", None: "not stated"}
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross"]
_BOXES = (
    "Each point is one transfer. A box spans the middle half of its points, its dark line is their "
    "median, and its whiskers reach the lowest and the highest."
)
_GOLDEN = 0.618  # Its multiples spread points evenly, with no random numbers.


def size_boxes(findings: Findings) -> Figure | None:
    points: list[Spec] = [
        {
            "source": p.source,
            "target": p.target,
            "group": _SIZE_LABELS[p.relation],
            "pooled": round(p.value, 4),
            "centred": round(p.centred, 4),
        }
        for p in findings.size_effect.points
    ]
    if not points:
        return None
    panels = {"pooled": "Pooled, as in the paper", "centred": "Centred within each target"}
    titles = ("Source's size group, against the target's", "Normalised gain (Eq. 3)")
    spec = _boxes(
        points, panels, [*_SIZE_LABELS.values()], titles, {"color": {"value": PALETTE[0]}}
    )
    caption = (
        f"{_BOXES} A gain is shown as a share of the range of its target's transfer scores. "
        "A large source mostly meets smaller targets, so the pooled view mixes the source's size "
        "with how much each target gains from any source. Centring takes the second out."
    )
    return figure("fig2-size", "Gain by the source's size", caption, spec)


def forgetting_boxes(findings: Findings) -> Figure | None:
    def evidence(name: str) -> str:
        return findings.results.facts(name).evidence or "not stated"

    points: list[Spec] = [
        {
            "source": c.source,
            "target": c.target,
            "group": _EVIDENCE_LABELS[c.relation],
            "evidence": f"{evidence(c.source)} to {evidence(c.target)}"
            if c.relation
            else "not stated",
            "transfer": round(100 * c.rate, 2),
            "vanilla": None if c.vanilla_rate is None else round(100 * c.vanilla_rate, 2),
            "right zero-shot": round(c.correct_before, 1),
        }
        for c in findings.forgetting.cells
        if c.rate is not None
    ]
    if not points:
        return None
    key = {"field": "evidence", "title": "Evidence, source to target"}
    style = {
        "color": {**key, "scale": {"range": PALETTE[:6]}},
        "shape": {**key, "scale": {"range": _SHAPES}},
    }
    panels = {"transfer": "Transferred prompt", "vanilla": "Vanilla prompt, for comparison"}
    titles = ("Target's evidence, against the source's", "Forgotten, % (Eq. 2)")
    spec = _boxes(points, panels, [*_EVIDENCE_LABELS.values()], titles, style)
    caption = (
        "Of the rows that the source gets right zero-shot, the share that is then wrong. The "
        "vanilla prompt never saw the source, so its rate is what plain disagreement gives. "
        + _BOXES
    )
    return figure("fig3-forgetting", "Forgetting by evidence", caption, spec)


def task_sizes(findings: Findings) -> Figure | None:
    results = findings.results
    bars: list[Spec] = [
        {"task": name, "rows": rows, "group": SIZE_GROUPS[size_group(rows)]}
        for name, facts in results.tasks.items()
        if (rows := facts.rows.get("train")) is not None
    ]
    if not bars:
        return None
    names = [bar["task"] for bar in sorted(bars, key=lambda bar: -bar["rows"])]
    longest = 1.15 * max(bar["rows"] for bar in bars)  # With room for a label.
    place = {
        "y": {"field": "task", "title": None, "scale": {"domain": names}, "axis": TASK_LABELS},
        "x": numbers(
            "rows", "Training rows", axis={"tickCount": 5}, scale={"domainMax": longest}, stack=None
        ),
        "tooltip": tooltip("task", "rows", "group"),
    }
    shades = {"domain": list(SIZE_GROUPS), "range": ["#c3cad2", "#828d99", "#3a444f"]}
    spec = {
        "data": {"values": bars},
        "params": task_names(results, names),
        "width": 460,
        "height": 24 * len(bars),
        "layer": [
            {
                "mark": "bar",
                "encoding": {
                    **place,
                    "fill": {"field": "group", "title": "Size group", "scale": shades},
                },
            },
            {
                "mark": {"type": "text", "align": "left", "dx": 4},
                "encoding": {
                    **place,
                    "text": {"field": "rows", "type": "quantitative", "format": ","},
                },
            },
            *format_legend(results, names),
        ],
    }
    caption = "Small is under 10,000 training rows, and large is 50,000 or more."
    return figure("fig4-task-sizes", "The tasks' sizes", caption, spec, {"width": 210})


def _boxes(
    points: list[Spec],
    panels: Mapping[str, str],
    groups: Sequence[str],
    titles: tuple[str, str],
    style: Spec,
) -> Spec:
    """A box plot under its points, for each field of `panels`."""
    present = [group for group in groups if any(point["group"] == group for point in points)]
    x = {
        "field": "group",
        "title": titles[0],
        "scale": {"domain": present},
        "axis": {"labelAngle": 0},
    }
    box = {"type": "boxplot", "extent": "min-max", "size": 64, "color": "#d9dde2"}

    def panel(field: str, title: str) -> Spec:
        y = numbers(field, titles[1])
        jitter = {"field": "jitter", "type": "quantitative", "scale": {"domain": [-1.2, 2.2]}}
        return {
            "title": title,
            "width": max(290, 95 * len(present)),
            "height": 300,
            "layer": [
                {"mark": {"type": "rule", "color": "#8a949e"}, "encoding": {"y": {"datum": 0}}},
                {
                    "mark": {
                        **box,
                        "median": {"color": INK, "thickness": 2, "opacity": 1},
                        "rule": {"color": "#8a949e"},
                    },
                    "encoding": {"x": x, "y": y},
                },
                {
                    "mark": {"type": "point", "filled": True, "size": 34, "opacity": 0.75},
                    "encoding": {
                        "x": x,
                        "y": y,
                        "xOffset": jitter,
                        **style,
                        "tooltip": tooltip(*(key for key in points[0] if key != "group")),
                    },
                },
            ],
        }

    return {
        "data": {
            "values": [{**p, "jitter": (0.5 + i * _GOLDEN) % 1} for i, p in enumerate(points)]
        },
        "concat": [panel(field, title) for field, title in panels.items()],
        "columns": len(panels),
        "resolve": {"scale": {"y": "shared"}},
    }
