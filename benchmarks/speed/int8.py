"""Is a prompt trained in int8 as good as one trained in fp32? Both are judged in fp32."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.runs import Result
from benchmarks.speed.trainings import Setting, paired_interval
from benchmarks.tables import Row
from promptgraft.settings import RECIPES

_CASES = {"siqa-noctx": (500, 60), "cosmosqa-noctx": (500, 60)}  # Validation rows and steps.
_SEEDS = (0, 1, 2)


def run(data: Path) -> list[Row]:
    results: dict[str, list[list[Result]]] = {"int8": [], "fp32": []}
    for task, (valid_rows, steps) in _CASES.items():
        setting = Setting(data, "google-t5/t5-small", task, valid_rows)
        recipe = RECIPES["default"].override({"steps": steps})
        for precision, by_task in results.items():
            by_task.append([setting.trained(recipe, seed, precision) for seed in _SEEDS])
    rough, exact = results["int8"], results["fp32"]
    rows = [_compare(task, rough[i : i + 1], exact[i : i + 1]) for i, task in enumerate(_CASES)]
    return [*rows, _compare("pooled", rough, exact)]


def _compare(name: str, rough: Sequence[list[Result]], exact: Sequence[list[Result]]) -> Row:
    ours, theirs = ([run for runs in side for run in runs] for side in (rough, exact))
    low, high = paired_interval(rough, exact)
    return {
        "task": name,
        "int8_loss": fmean(run["loss"] for run in ours),
        "fp32_loss": fmean(run["loss"] for run in theirs),
        "int8_loss_higher": sum(a["loss"] > b["loss"] for a, b in zip(ours, theirs, strict=True)),
        "of": len(ours),
        "int8_em": 100 * fmean(hit for run in ours for hit in run["hits"]),
        "fp32_em": 100 * fmean(hit for run in theirs for hit in run["hits"]),
        "em_gain_low": low,
        "em_gain_high": high,
    }
