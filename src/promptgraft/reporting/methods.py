"""The report's section on rivals and sizes: its sentences, its table and its figure."""

from itertools import takewhile

from promptgraft.analysis.findings import Findings
from promptgraft.analysis.methods import KINDS, SizeGain
from promptgraft.reporting.charts.figure import PALETTE, Figure, Spec, figure, task_colour, tooltip
from promptgraft.reporting.tables.table import Cell, Table, Value, from_records, signed, task
from promptgraft.studies.manifest import RIVALS

_NAMES = dict(zip(KINDS, ("no prompt", "vanilla", "transfer", *RIVALS), strict=True))
_COLOURS = dict(zip(_NAMES.values(), ("#8c959f", "#24292f", *PALETTE), strict=False))
_SHAPES = dict(
    zip(_NAMES.values(), ("cross", "circle", "square", "triangle", "diamond"), strict=True)
)
_DODGE = 6  # Pixels between the methods, so that their intervals do not hide each other.
_PANEL_WIDTH = 200


def on_size_in_use(findings: Findings) -> list[str]:
    results = findings.results
    if not results.train_rows:
        return []
    others = " `report --train-rows N` analyses another size." * (len(results.sizes) > 1)
    return [
        f"Each target learned from {results.train_rows:,} rows, except where a size is named."
        f"{others}"
    ]


def on_train_rows(findings: Findings) -> list[str]:
    if not (gains := findings.size_gains):
        return []

    def pays(gain: SizeGain) -> bool:
        return gain.interval is not None and gain.interval[0] > 0

    run, paying = [*takewhile(pays, gains)], [gain for gain in gains if pays(gain)]
    if any(gain.interval is None for gain in gains):
        verdict = "Without intervals, it cannot be said up to what size transfer pays"
    elif not paying:
        verdict = "Transfer does not clearly pay at any of these sizes"
    elif run == gains:
        verdict = f"Transfer pays at every size, up to the largest of {run[-1].train_rows:,} rows"
    elif run == paying:
        verdict = f"Transfer pays up to {run[-1].train_rows:,} rows, and not clearly beyond"
    else:
        verdict = (
            f"Transfer clearly pays only at {', '.join(f'{g.train_rows:,}' for g in paying)} rows"
        )
    listed = ", ".join(
        f"{signed(g.gain, '+.1f')} with {g.train_rows:,} rows"
        + (f" ({Cell(g.interval, '+.1f').text})" if g.interval else "")
        for g in gains
    )
    metric = findings.results.metric.upper()
    return [f"{verdict}. Over the sources and targets, its mean gain in {metric} is {listed}."]


def on_rivals(findings: Findings) -> list[str]:
    sentences = []
    for rival in RIVALS:
        own = [m for m in findings.methods if m.kind == rival and m.over_vanilla_interval]
        intervals = [m.over_vanilla_interval or (0, 0) for m in own]
        ahead, behind = sum(low > 0 for low, _ in intervals), sum(high < 0 for _, high in intervals)
        if own:
            sentences.append(
                f"Of {len(own)} comparison(s) with a vanilla prompt, {rival} is clearly ahead in "
                f"{ahead} and clearly behind in {behind}."
            )
    return sentences


def methods_table(findings: Findings) -> Table | None:
    metric = findings.results.metric.upper()
    records: list[dict[str, Value]] = [
        {
            "Target": task(method.target),
            "Training rows": method.train_rows,
            "Method": _NAMES[method.kind],
            metric: Cell(method.score, strong=True),
            "95% interval": Cell(method.interval, ".1f"),
            "Over vanilla": Cell(method.over_vanilla, "+.2f"),
            "Paired interval": Cell(method.over_vanilla_interval, "+.1f"),
            "Trained parameters": method.parameters,
            "Training seconds": Cell(method.seconds, ".1f"),
            "Input tokens": Cell(method.input_tokens, ".0f"),
        }
        for method in findings.methods
    ]
    caption = (
        "Transfer is the mean over the sources, without their own training. Seconds are those of "
        "the training steps, or for in_context of choosing how many examples to write. LoRA runs "
        "on transformers, which can be slower than the prompts' engine. Tokens are for each "
        "question, with the prompt or the examples."
    )
    return from_records("methods", "Each method's score and cost", caption, records)


def size_figure(findings: Findings) -> Figure | None:
    results = findings.results
    if not (results.sizes and findings.methods):
        return None
    names = [_NAMES[kind] for kind in KINDS if any(m.kind == kind for m in findings.methods)]
    panels = [_panel(findings, target, names) for target in results.targets]
    caption = (
        f"Test {results.metric.upper()}, on the same rows at every size. Transfer is the mean over "
        "the sources. Each seed has its own draw of training rows."
    )
    if results.has_rows:
        caption += " Bars are 95% intervals over the test rows and the seeds."
    spec = {"concat": panels, "columns": 4}
    return figure("score-by-train-rows", "Score against training rows", caption, spec)


def _panel(findings: Findings, target: str, names: list[str]) -> Spec:
    results = findings.results
    points = [
        {
            **{"method": _NAMES[m.kind], "rows": m.train_rows, "score": round(m.score, 2)},
            **dict(zip(("low", "high"), (round(end, 2) for end in m.interval or ()), strict=False)),
        }
        for m in findings.methods
        if m.target == target
    ]

    def by_method(values: dict[str, str]) -> Spec:
        scale = {"domain": names, "range": [values[name] for name in names]}
        return {"field": "method", "scale": scale, "legend": {"title": None, "orient": "top"}}

    shift = {
        "xOffset": {"expr": f"(indexof({names}, datum.method) - {len(names) // 2}) * {_DODGE}"}
    }
    y = {"type": "quantitative", "title": results.metric.upper(), "scale": {"zero": False}}
    return {
        "title": {"text": f" {target} ", "color": task_colour(results, target)},
        "data": {"values": points},
        "width": _PANEL_WIDTH,
        "height": 170,
        "encoding": {
            "x": {
                "field": "rows",
                "type": "quantitative",
                "title": "Training rows",
                "scale": {"type": "log", "nice": False, "padding": 30},
                "axis": {"values": [*results.sizes], "format": ",d", "labelOverlap": False},
            },
            "color": by_method(_COLOURS),
        },
        "layer": [
            {"mark": {"type": "line", **shift}, "encoding": {"y": {"field": "score", **y}}},
            {
                "mark": {"type": "rule", **shift},
                "encoding": {"y": {"field": "low", **y}, "y2": {"field": "high"}},
            },
            {
                "mark": {"type": "point", "filled": True, "opacity": 1, "size": 45, **shift},
                "encoding": {
                    "y": {"field": "score", **y},
                    "shape": by_method(_SHAPES),
                    "tooltip": tooltip("method", "rows", "score", "low", "high"),
                },
            },
        ],
    }
