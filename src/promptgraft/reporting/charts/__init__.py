"""The report's figures, as Vega-Lite specifications.

Users' names go in as data values only. As field names or in expressions they would be code.
Nor is a bare name ever a title, or stacked or grouped by: Vega keys plain objects with those,
which fails on a name such as "constructor".
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from promptgraft.studies.table import Results

Spec = dict[str, Any]

INK = "#1c2128"
# Okabe and Ito's colour-blind-safe hues, darkened where they must be read as text.
FORMAT_COLOURS = {
    "extractive": "#0068a8",
    "categorical": "#007a5a",
    "freeform": "#a8480b",
    "multi-choice": "#96417f",
}
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]

_ROOM = 24  # Characters in a task's label.
_HEAD = 7
_GAP = "\N{HORIZONTAL ELLIPSIS}"

# Vega cuts a text at its end, where two names may differ, so `task_labels` does the cutting.
_CONFIG: Spec = {
    "font": "Helvetica, Arial, sans-serif",
    "axis": {"labelFontSize": 12, "titleFontSize": 13, "labelLimit": 0, "gridColor": "#e8ebee"},
    "legend": {"offset": 22, "padding": 8, "labelFontSize": 12, "titleFontSize": 12},
    "title": {"fontSize": 13, "subtitleFontSize": 11},
    "view": {"stroke": None},
}
_NARROW_LEGEND = {
    "orient": "top",
    "columns": 2,
    "offset": 8,
    "padding": 0,
    "layout": {"top": {"direction": "vertical", "margin": 10}},
}
_NARROW_CONFIG = {**_CONFIG, "legend": _CONFIG["legend"] | _NARROW_LEGEND}


@dataclass(frozen=True)
class Figure:
    name: str  # Of its files.
    title: str
    caption: str
    spec: Spec
    narrow: Spec  # What replaces the same keys of `spec` on a phone.


def figure(name: str, title: str, caption: str, spec: Spec, narrow: Spec | None = None) -> Figure:
    """On a phone the legends stand on top, and by default the panels stack."""
    full = {**spec, "background": "white", "config": _CONFIG}
    narrow = {**(narrow or {"columns": 1}), "config": _NARROW_CONFIG}
    return Figure(name, title, caption, full, narrow)


def task_colour(results: Results, name: str) -> str:
    """Of a task, or of its prompt at a size."""
    task = next((t for t in results.targets if results.vanilla_name(t) == name), name)
    return FORMAT_COLOURS.get(results.facts(task).answer_format or "", INK)


def task_title(results: Results, name: str) -> Spec:
    return {"text": f" {task_labels(results)[name]} ", "color": task_colour(results, name)}


def task_names(results: Results, names: Sequence[str]) -> list[Spec]:
    """The parameters that `TASK_LABELS` reads."""
    labels = task_labels(results)
    return [
        {"name": "tasks", "value": list(names)},
        {"name": "taskLabels", "value": [labels[name] for name in names]},
        {"name": "taskColours", "value": [task_colour(results, name) for name in names]},
    ]


TASK_LABELS = {
    "labelExpr": "taskLabels[indexof(tasks, datum.value)]",
    "labelColor": {"expr": "taskColours[indexof(tasks, datum.value)]"},
    "labelFontWeight": "bold",
    "domain": False,
    "ticks": False,
    "labelPadding": 5,
}


def format_legend(results: Results, names: Sequence[str]) -> list[Spec]:
    """A layer that draws nothing, for the key to the names' colours."""
    used = [f for f in FORMAT_COLOURS if any(results.facts(n).answer_format == f for n in names)]
    stroke = {
        "field": "format",
        "scale": {"domain": used, "range": [FORMAT_COLOURS[name] for name in used]},
        "legend": {"title": "Answer format", "symbolType": "stroke", "symbolStrokeWidth": 8},
    }
    layer = {"data": {"values": []}, "mark": "rule", "encoding": {"stroke": stroke}}
    return [layer] if used else []


def numbers(field: str, title: str, **options: object) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **options}


def tooltip(*fields: str) -> list[Spec]:
    return [{"field": field} for field in fields]


def task_labels(results: Results) -> dict[str, str]:
    """Names cut to fit so that no two become one, and the same in every figure of a report."""
    return short_labels([*results.targets, *results.sources, *results.tasks])


def short_labels(names: Iterable[str]) -> dict[str, str]:
    """A long name keeps its start and its end, or else its start and the part that differs."""
    labels = {name: _from(name, len(name)) for name in names}
    for alike in _clashes(labels):
        shared = next((n for n, c in enumerate(zip(*alike, strict=False)) if len({*c}) > 1), 0)
        labels |= {name: _from(name, shared - _HEAD) for name in alike}
    while clashes := _clashes(labels):  # They differ in more places than one label can show.
        labels |= {name: f"{labels[name]} ({n})" for n, name in enumerate(clashes[0], 1)}
    return labels


def _from(name: str, place: int) -> str:
    if len(name) <= _ROOM:
        return name
    room = _ROOM - _HEAD - 1
    if place + room >= len(name):
        return name[:_HEAD] + _GAP + name[-room:]
    if place <= _HEAD:
        return name[: _ROOM - 1] + _GAP
    return name[:_HEAD] + _GAP + name[place : place + room - 1] + _GAP


def _clashes(labels: dict[str, str]) -> list[list[str]]:
    named = defaultdict(list)
    for name, label in labels.items():
        named[label].append(name)
    return [names for names in named.values() if len(names) > 1]
