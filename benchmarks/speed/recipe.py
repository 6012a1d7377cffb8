"""Does the default recipe reach in a tenth of the time what the paper's reaches in 500 steps?"""

from pathlib import Path
from statistics import median

from benchmarks.speed.timing import interleave
from benchmarks.speed.trainings import Setting, paired_interval
from benchmarks.tables import Row
from promptgraft.settings import RECIPES, Recipe

_PAPER = RECIPES["paper"].override({"steps": 500})
_SMALL, _BASE = "google-t5/t5-small", "google-t5/t5-base"

# Validation rows, and the default recipe's steps: as many as fit in a tenth of the paper's time.
CASES = {
    (_SMALL, "siqa"): (1000, 110),
    (_SMALL, "siqa-noctx"): (1000, 115),
    (_SMALL, "cosmosqa-noctx"): (1000, 85),
    (_BASE, "siqa-noctx"): (500, 110),
}


def run(data: Path) -> list[Row]:
    return [
        _compare(Setting(data, model, task, valid_rows), steps)
        for (model, task), (valid_rows, steps) in CASES.items()
    ]


def _compare(setting: Setting, steps: int) -> Row:
    default = RECIPES["default"].override({"steps": steps})
    ours, paper, baselines = setting.trained(default), setting.trained(_PAPER), setting.baselines()
    low, high = paired_interval([[ours]], [[paper]])
    return {
        "model": setting.model.partition("/")[2],
        "task": setting.task,
        "rows": len(ours["hits"]),
        "steps": steps,
        "time_share": _time_share(setting, default),
        "loss": ours["loss"],
        "paper_loss": paper["loss"],
        "em": ours["em"],
        "paper_em": paper["em"],
        "em_gain_low": low,
        "em_gain_high": high,
        "no_prompt_em": baselines["no_prompt"],
        "trivial_em": baselines["trivial"],
    }


def _time_share(setting: Setting, default: Recipe) -> float:
    """The default run's wall time over that of 500 paper steps, from interleaved steps of each."""
    ours, paper = setting.optimizer(default), setting.optimizer(_PAPER)
    for optimizer in (ours, paper):
        optimizer.step()
    burst = 2
    seconds = interleave(
        {"paper": lambda _: paper.step(), "default": lambda _: [ours.step() for _ in range(burst)]},
        rounds=20,
    )
    ratio = median(a / burst / b for a, b in zip(seconds["default"], seconds["paper"], strict=True))
    return ratio * ours.total_steps / paper.total_steps
