"""Figure 1: transferability and similarity, as heatmaps centred on zero."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.analysis.gains import Gain
from promptgraft.prompts.similarity import MEASURES
from promptgraft.reporting.charts import (
    TASK_LABELS,
    Figure,
    Spec,
    figure,
    format_legend,
    task_labels,
    task_names,
    tooltip,
)
from promptgraft.reporting.wording import MARK_MEANING, signed, span
from promptgraft.studies.table import Results

_SIGNS = {"helps": "\N{BLACK UP-POINTING TRIANGLE}", "hurts": "\N{BLACK DOWN-POINTING TRIANGLE}"}
_NO_VALUE = "\N{MULTIPLICATION SIGN}"
_NO_VALUE_MEANING = f"A cell with {_NO_VALUE} has no value, which is not the same as 0."
_LEAST_REACH = 5.0  # Or a study of trifling differences would be painted in the darkest colours.
_KEY_CHARACTERS = 22
_MOST_COLUMNS = 18  # More go on in a further panel, or they would be too small to read on paper.

Axes = Mapping[str, tuple[str | None, list[str]]]  # The title and names of "row" and "column".


def transferability(findings: Findings) -> Figure | None:
    if not findings.gains:
        return None
    results = findings.results
    left_out = any(source != target for source, target in results.left_out)
    forms = _gain_map(findings, findings.gains, _reach(findings.gains))
    caption = (
        f"(transfer - vanilla) / vanilla, in % of {results.metric.upper()}. "
        + (f"{_SIGNS['helps']} helps and {_SIGNS['hurts']} hurts. " * results.has_rows)
        + f"\N{DAGGER} the transfer or its vanilla run {MARK_MEANING}. n/a: vanilla scores 0. "
        + _NO_VALUE_MEANING
        + " A source that learned from a target is left out for it." * left_out
    )
    return figure("fig1a-transferability", "Transferability", caption, *forms)


def compared_gains(comparison: Comparison) -> list[Figure]:
    reach = _reach([gain for pair in comparison.gains for gain in pair])
    return [
        figure(
            f"comparison-{letter.lower()}",
            f"{letter}: {findings.results.name}",
            "Transferability in the cells that both studies have, on one colour scale.",
            *_gain_map(findings, [pair[side] for pair in comparison.gains], reach),
        )
        for side, (letter, findings) in enumerate(
            (("A", comparison.first), ("B", comparison.second))
        )
        if comparison.gains
    ]


def similarity_maps(findings: Findings) -> list[Figure]:
    """At a size, a task has two prompts. The axes then say which is meant, and names stay plain."""
    results, similarities = findings.results, findings.similarities
    rows = columns = {name: name for name in similarities.names}  # From each label to its prompt.
    titles: tuple[str | None, str | None] = (None, None)
    caption = "Between vanilla prompts of one seed, averaged over the seeds."
    if results.train_rows:
        targets = {
            t: results.vanilla_name(t) for t in results.targets if results.vanilla_name(t) in rows
        }
        sources = {source: source for source in results.sources if source in rows}
        rows, columns = sources or targets, targets or sources
        target = f"Target, {results.train_rows:,} rows"
        titles = ("Source" if sources else target, target if targets else "Source")
        caption += (
            f" A target's prompt learned from {results.train_rows:,} rows, and a source's "
            "from all of its own, so a task has two prompts."
        )
    axes = {"row": (titles[0], [*rows]), "column": (titles[1], [*columns])}
    figures = []
    for measure, pairs in similarities.values.items():
        cells: list[Spec] = [
            {"row": a, "column": b, "value": n, "label": signed(n, ".2f"), "similarity": f"{n:.4f}"}
            for a, b in product(rows, columns)
            if (n := pairs.get((rows[a], columns[b]))) is not None
        ]
        if cells:
            title = MEASURES[measure].capitalize()
            # A saved figure has no heading, so its key names the measure.
            key = textwrap.wrap(title, _KEY_CHARACTERS)
            forms = _heatmap(results, cells, axes, 1, key, ["row", "column", "similarity"])
            gaps = f" {_NO_VALUE_MEANING}" * (len(cells) < len(rows) * len(columns))
            name = f"fig1b-similarity-{measure.replace('_', '-')}"
            figures.append(figure(name, title, caption + gaps, *forms))
    return figures


def _reach(gains: Sequence[Gain]) -> float:
    """A few huge ratios, as on a task near 0, must not wash out the rest."""
    sizes = [abs(gain.percent or 0) for gain in gains] or [0]
    return max(_LEAST_REACH, float(np.quantile(sizes, 0.95, method="higher")))


def _gain_map(findings: Findings, gains: Sequence[Gain], reach: float) -> tuple[Spec, Spec]:
    results, cells = findings.results, []
    for gain in gains:
        marks = findings.transfer_marks(gain.source, gain.target)
        size = abs(gain.percent or 0)
        number = (
            "n/a"
            if gain.percent is None
            else signed(gain.percent, "+.1f" if size < 100 else "+.0f")
        )
        cells.append(
            {
                "row": gain.source,
                "column": gain.target,
                "value": gain.percent,
                "label": _SIGNS.get(gain.verdict or "", "") + number + "\N{DAGGER}" * bool(marks),
                "source": gain.source,
                "target": gain.target,
                "transfer": f"{gain.transfer:.2f}",
                "vanilla": f"{gain.vanilla:.2f}",
                "corrected interval": span(gain.corrected_interval),
                "verdict": gain.verdict,
                "caution": " ".join(marks) or "none",
            }
        )
    tips = ["source", "target", "transfer", "vanilla"]
    tips += ["corrected interval", "verdict"] * results.has_rows + ["caution"]
    axes = {"row": ("Source", results.sources), "column": ("Target", results.targets)}
    return _heatmap(results, cells, axes, reach, "Gain, %", tips)


def _heatmap(
    results: Results,
    cells: list[Spec],
    axes: Axes,
    reach: float,
    legend: str | list[str],
    tips: Sequence[str],
) -> tuple[Spec, Spec]:
    """The full form, and the phone's: panels of a few columns, each beside the rows' names."""
    rows, columns = axes["row"][1], axes["column"][1]
    names = list(dict.fromkeys([*rows, *columns]))
    width, height, font = (76, 44, 13) if len(columns) <= 8 else (53, 28, 11)
    colour = {
        "field": "value",
        "type": "quantitative",
        "title": legend,
        "scale": {"scheme": "redblue", "domain": [-reach, 0, reach], "clamp": True},
        "legend": {"gradientLength": min(200, max(110, height * len(rows) - 110))},
    }
    filled = {(cell["row"], cell["column"]) for cell in cells}
    empty = [place for place in product(rows, columns) if place not in filled]
    dark = {"test": f"abs(datum.value) > {0.62 * reach}", "value": "white"}

    def channel(field: str, domain: list[str], **axis: object) -> Spec:
        axis = {"title": axes[field][0], **TASK_LABELS, **axis}
        return {"field": field, "type": "nominal", "scale": {"domain": domain}, "axis": axis}

    def panel(shown: list[str], width: int, font: int, angle: int) -> Spec:
        slant = {"labelAngle": angle, "labelAlign": "left", "labelBaseline": "middle"}
        place = {
            "x": channel("column", shown, orient="top", **slant),
            "y": channel("row", rows),
            "tooltip": tooltip(*tips),
        }
        numbers = [columns.index(name) for name in shown]
        return {
            "transform": [{"filter": {"field": "place", "oneOf": numbers}}],
            "width": width * len(shown),
            "height": height * len(rows),
            "layer": [
                {
                    "mark": {"type": "rect", "stroke": "white", "strokeWidth": 1.5},
                    "encoding": {**place, "fill": colour},
                },
                {
                    "mark": {"type": "text", "fontSize": font},
                    "encoding": {
                        **place,
                        "text": {"field": "label"},
                        "color": {"condition": dark, "value": "black"},
                    },
                },
                {
                    "data": {"values": [{"row": a, "column": b} for a, b in empty if b in shown]},
                    "mark": {"type": "text", "text": _NO_VALUE, "color": "#8a949e"},
                    "encoding": {"x": place["x"], "y": place["y"]},
                },
                *format_legend(results, names),
            ],
        }

    def panels(most: int, width: int, font: int, angle: int) -> Spec:
        parts = np.array_split(np.arange(len(columns)), math.ceil(len(columns) / most))
        return {"vconcat": [panel([columns[n] for n in p], width, font, angle) for p in parts]}

    labels = task_labels(results)
    on_a_phone = 4 if max(len(labels[name]) for name in rows) <= 15 else 3
    shared = {
        "data": {"values": [{**cell, "place": columns.index(cell["column"])} for cell in cells]},
        "params": task_names(results, names),
    }
    return shared | panels(_MOST_COLUMNS, width, font, -40), panels(on_a_phone, 53, 11, -65)
