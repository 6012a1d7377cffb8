"""Score bare models in each layout, and under each rule for ranking options.

python -m benchmarks.quality.layouts MODEL [--tasks NAME...] > results.json
"""

import argparse
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np

import promptgraft
from benchmarks.quality.tasks import SOURCES, public_task
from benchmarks.runs import cpu_model, remembered
from benchmarks.scoring import scored_answers
from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.data.example import Example
from promptgraft.data.splits import sample
from promptgraft.evaluation.intervals import paired_differences
from promptgraft.evaluation.layout_choice import default_layout
from promptgraft.inference.losses import answer_losses
from promptgraft.inference.predictor import bare
from promptgraft.inference.ranking import best_option, option_costs
from promptgraft.settings import RECIPES, RankRule
from promptgraft.text.layouts import LAYOUTS, usual_rule
from promptgraft.text.task_data import TaskData, encode_task

Scores = dict[str, list[float]]  # Under each rule: 0 or 1 for an option, F1 for a written answer.

RULES: tuple[RankRule, ...] = get_args(RankRule)
# Its inputs and losses hold all that the other rules need, so one pass serves every rule.
_RECIPE = RECIPES["default"].override(
    {"rank_by": "calibrated", "scoring": "squad", "long_contexts": "cut"}
)
_CHUNK = 60
_FAR_BEHIND = 2  # In standard errors of the paired difference, under its own best rule.


def scores_by_layout(
    model: Backbone, task: promptgraft.Task, layouts: list[str], rows: int
) -> dict[str, Scores]:
    """The first layout meets every row. Another stops once it is far behind that one."""
    test = sample(task.splits["test"], rows, task.data_seed)
    test = tuple(test[index] for index in np.random.default_rng(0).permutation(len(test)))
    found: dict[str, Scores] = {layout: {rule: [] for rule in RULES} for layout in layouts}
    for layout, by_rule in found.items():
        for first in range(0, len(test), _CHUNK):
            for rule, more in _scores(model, task, test[first : first + _CHUNK], layout).items():
                by_rule[rule] += more
            lead = found[layouts[0]][usual_rule(task.labels)][: first + _CHUNK]
            gaps = np.subtract(lead, max(by_rule.values(), key=fmean))
            if gaps.mean() > _FAR_BEHIND * gaps.std(ddof=1) / len(gaps) ** 0.5:
                break
    return found


def _scores(
    model: Backbone, task: promptgraft.Task, test: tuple[Example, ...], layout: str
) -> Scores:
    data = encode_task(
        replace(task, splits={"test": test}, template=layout), model.tokenizer, _RECIPE
    )
    tokens = json.dumps([[row.pairs, row.ranking] for row in data.rows["test"]])
    what = [model.identity.weights, model.precision, hashlib.sha256(tokens.encode()).hexdigest()]
    return remembered("layout", what, lambda: (_ranked if task.closed else _written)(model, data))


def _written(model: Backbone, data: TaskData) -> Scores:
    found = scored_answers(data, _RECIPE.decoding, data.rows["test"], bare, model)
    return {rule: [one.f1 for one in found] for rule in RULES}


def _ranked(model: Backbone, data: TaskData) -> Scores:
    rankings = [row.ranking for row in data.rows["test"] if row.ranking]
    empty = bare(model).prompt
    work = [[(Query(empty, tokens), one.answers) for tokens in one.inputs] for one in rankings]
    losses = answer_losses(model, work)
    scores: Scores = {rule: [] for rule in RULES}
    for row, ranking, row_losses in zip(data.rows["test"], rankings, losses, strict=True):
        for rule in RULES:
            under = ranking._replace(rule=rule) if ranking.rule == "calibrated" else ranking
            option = ranking.options[best_option(under, option_costs(under, row_losses))]
            scores[rule].append(float(option in row.example.answers))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quality.layouts", description=__doc__
    )
    parser.add_argument("model")
    parser.add_argument("--tasks", nargs="+", default=SOURCES)
    parser.add_argument("--layouts", nargs="+", default=[*LAYOUTS], choices=LAYOUTS)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    model = cpu_model(options.model, options.precision)
    has_chat = not isinstance(model.tokenizer.chat, str)
    default = default_layout(model.tokenizer, [], _RECIPE, None).template
    layouts = [*dict.fromkeys([default, *(n for n in options.layouts if n != "chat" or has_chat)])]
    tasks = {}
    for name in options.tasks:
        task = public_task(options.data, name)
        found = scores_by_layout(model, task, layouts, options.rows)
        scores = {layout: np.array(found[layout][usual_rule(task.labels)]) for layout in layouts}
        best = max(
            (n for n in scores if len(scores[n]) == len(scores[default])),
            key=lambda n: scores[n].mean(),
        )
        gaps = scores[default] - scores[best]
        tasks[name] = {
            "scores": {layout: 100 * fmean(scores[layout]) for layout in scores},
            "rows": {layout: len(scores[layout]) for layout in scores},
            "best": best,
            "default_minus_best": 100 * fmean(gaps),
            "interval": paired_differences([gaps[None]])[0].interval(),
        }
        if task.closed:
            tasks[name]["by_rule"] = {
                layout: {rule: 100 * fmean(found[layout][rule]) for rule in RULES}
                for layout in scores
            }
    setup = {key: getattr(options, key) for key in ("model", "precision", "rows")}
    print(json.dumps({**setup, "default": default, "tasks": tasks}, indent=1))


if __name__ == "__main__":
    main()
