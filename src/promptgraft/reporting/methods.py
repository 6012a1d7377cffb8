"""The report's section on rivals and sizes: its sentences, its table and its figure."""

from itertools import takewhile

from promptgraft.analysis.findings import Findings
from promptgraft.analysis.methods import KINDS, SizeGain
from promptgraft.reporting.charts.figure import PALETTE, Figure, Spec, figure, task_title, tooltip
from promptgraft.reporting.tables.table import (
    ReportTable,
    TableCell,
    Value,
    from_records,
    signed,
    task,
)
from promptgraft.reporting.wording import RIVAL_NAMES, count, opening

_NAMES = dict(zip(KINDS, ("no prompt", "vanilla", "transfer", *RIVAL_NAMES.values()), strict=True))
_COLOURS = dict(zip(_NAMES.values(), ("#8c959f", "#24292f", *PALETTE), strict=False))
_SHAPES = dict(
    zip(_NAMES.values(), ("cross", "circle", "square", "triangle", "diamond"), strict=True)
)
_DODGE = 6  # Pixels between the methods, so that their intervals do not hide each other.


def on_size_in_use(findings: Findings) -> list[str]:
    results = findings.results
    if not results.train_rows:
        return []
    others = " For another, run report with --train-rows." * (len(results.sizes) > 1)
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
        verdict = "scores alone cannot say up to what size transfer pays"
    elif not paying:
        verdict = "transfer does not clearly pay at any of these sizes"
    elif run == gains:
        verdict = f"transfer pays at every size, up to the largest of {run[-1].train_rows:,} rows"
    elif run == paying:
        verdict = f"transfer pays up to {run[-1].train_rows:,} rows, and not clearly beyond"
    else:
        verdict = (
            f"transfer clearly pays only at {', '.join(f'{g.train_rows:,}' for g in paying)} rows"
        )
    listed = ", ".join(
        f"{signed(g.gain, '+.1f')} with {g.train_rows:,} rows"
        + (f" ({TableCell(g.interval, '+.1f').text})" if g.interval else "")
        for g in gains
    )
    metric = findings.results.metric.upper()
    return [
        f"On average over the sources and targets, {verdict}. The mean gain in {metric} is "
        f"{listed}."
    ]


def on_rivals(findings: Findings) -> list[str]:
    """These count the advice's own comparisons, so that the two cannot disagree."""
    sentences = []
    for rival, name in RIVAL_NAMES.items():
        leads = [advice.rivals[rival] for advice in findings.advice if rival in advice.rivals]
        if standings := [lead.standing for lead in leads if lead.standing]:
            sentences.append(
                f"{opening(name)} is clearly ahead of the advised start in "
                f"{standings.count('ahead')} of {count(len(standings), 'case')}, and clearly "
                f"behind in {standings.count('behind')}."
            )
    return sentences


def methods_table(findings: Findings) -> ReportTable | None:
    metric = findings.results.metric.upper()
    records: list[dict[str, Value]] = [
        {
            "Target": task(method.target),
            "Rows": method.train_rows,
            "Method": _NAMES[method.kind],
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


def size_figure(findings: Findings) -> Figure | None:
    results = findings.results
    if not (results.sizes and findings.methods):
        return None
    names = [_NAMES[kind] for kind in KINDS if any(m.kind == kind for m in findings.methods)]
    panels = [_panel(findings, target, names) for target in results.targets]
    caption = (
        f"Test {results.metric.upper()}, on the same rows at every size. Transfer is the mean over "
        "the sources. Each seed has its own draw of training rows. The methods stand a little "
        "apart at each size."
    )
    if results.has_rows:
        caption += " Bars are 95% intervals over the test rows and the seeds."
    spec = {"concat": panels, "columns": 4 if len(results.sizes) <= 4 else 3}
    return figure("score-by-train-rows", "Score against training rows", caption, spec)


def _panel(findings: Findings, target: str, names: list[str]) -> Spec:
    results = findings.results
    points = [
        {
            "method": _NAMES[m.kind],
            "rows": m.train_rows,
            "score": round(m.score, 2),
            **dict(zip(("low", "high"), (round(end, 2) for end in m.interval or ()), strict=False)),
            "interval": TableCell(m.interval, ".1f").text,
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
        "title": task_title(results, target),
        "data": {"values": points},
        "width": min(max(200, 55 * len(results.sizes)), 300),
        "height": 170,
        "encoding": {
            "x": {
                "field": "rows",
                "type": "quantitative",
                "title": "Training rows",
                "scale": {"type": "log", "nice": False, "padding": 30},
                "axis": {"values": [*results.sizes], "format": ",d", "labelOverlap": "greedy"},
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
                    "tooltip": tooltip("method", "rows", "score", *["interval"] * results.has_rows),
                },
            },
        ],
    }
