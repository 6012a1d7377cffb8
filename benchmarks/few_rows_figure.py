"""Draw the README's picture from the saved results of `benchmarks.few_rows`."""

import json
from pathlib import Path

import vl_convert

from promptgraft.reporting.charts.figure import PALETTE

_FOLDER = Path(__file__).parent / "results/few-rows"
_TASKS = {"ropes": "ROPES", "strategyqa": "StrategyQA", "arc_easy": "ARC-Easy"}
_METHODS = {
    "bare": ("Bare model", "#8c959f"),
    "examples-untrained": ("Examples in the input", "#8c959f"),
    "few-rows": ("Prompt from a fresh start", PALETTE[0]),
    "examples": ("Prompt from the examples", PALETTE[0]),
}


def main() -> None:
    found = json.loads((_FOLDER / "trial-tasks.json").read_text())["methods"]
    points = [
        {"task": title, "method": name, "colour": colour, "f1": f1}
        for method, (name, colour) in _METHODS.items()
        for task, title in _TASKS.items()
        for f1 in found[method][task]["f1"]
    ]
    x = {"field": "f1", "type": "quantitative", "title": "Test score"}
    y = {"field": "method", "title": None, "sort": [name for name, _ in _METHODS.values()]}
    bars = {"x": x | {"aggregate": "mean"}, "color": {"field": "colour", "scale": None}}
    spec = {
        "data": {"values": points},
        "background": "white",
        "facet": {"column": {"field": "task", "title": None, "sort": [*_TASKS.values()]}},
        "spec": {
            "width": 160,
            "encoding": {"y": y},
            "layer": [
                {"mark": "bar", "encoding": bars},
                {"mark": {"type": "circle", "color": "black", "size": 16}, "encoding": {"x": x}},
            ],
        },
    }
    (_FOLDER / "trial-tasks.svg").write_text(vl_convert.vegalite_to_svg(spec))


if __name__ == "__main__":
    main()
