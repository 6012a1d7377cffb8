"""Draw the README's picture from the cells that `benchmarks.quality.one_command` has saved."""

import vl_convert

from benchmarks.quality.one_command import (
    BARE,
    EXAMPLES,
    FOLDER,
    FRESH,
    METHODS,
    SELECT,
    read_cells,
)
from benchmarks.quality.one_command_table import whole_draws
from benchmarks.quality.tasks import TARGETS, TITLES
from promptgraft.reporting.charts import PALETTE

_METHODS = {method: METHODS[method].strip("`") for method in (SELECT, FRESH, EXAMPLES, BARE)}
_GREY = "#8c959f"


def main() -> None:
    cells = read_cells(FOLDER)
    bars = [
        {"task": TITLES[task], "method": name, "f1": 100 * float(scores.mean())}
        | {"colour": PALETTE[0] if method == SELECT else _GREY}
        for method, name in _METHODS.items()
        for task, scores in (whole_draws(cells, "smollm2", method, TARGETS) or {}).items()
    ]
    spec = {
        "data": {"values": bars},
        "background": "white",
        "facet": {"field": "task", "title": None, "sort": [TITLES[task] for task in TARGETS]},
        "columns": 3,
        "spec": {
            "width": 160,
            "mark": "bar",
            "encoding": {
                "x": {"field": "f1", "type": "quantitative", "title": "Test score"},
                "y": {"field": "method", "title": None, "sort": [*_METHODS.values()]},
                "color": {"field": "colour", "scale": None},
            },
        },
    }
    FOLDER.with_suffix(".svg").write_text(vl_convert.vegalite_to_svg(spec))


if __name__ == "__main__":
    main()
