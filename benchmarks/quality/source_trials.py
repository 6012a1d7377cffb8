"""What a source gives a trial task that it has not seen. These trials decide what ships.

    python -m benchmarks.quality.source_trials

Beside the built-in sources it tries some that it trains itself, from the same episodes. A run takes
the few-row recipe's steps on all its rows, in bf16. A saved run is not repeated.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import torch

from benchmarks.quality.tasks import FLAN_T5, draw_of
from benchmarks.runs import chosen_by_flags, cpu_model
from benchmarks.tables import markdown
from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.prompts.files import find_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import RECIPES
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.setup import set_up, training_task
from promptgraft.training.starts import Start
from tools.sources import lessons
from tools.sources.lessons import Episode
from tools.sources.meta_training import meta_train
from tools.sources.skills import SKILLS, Skill

SAVED = Path(__file__).parent / "results/source-trials.jsonl"
_WORK = Path("runs/sources")
_RECIPE = RECIPES["default"].override({"prompt_length": 16})
_TEST_ROWS = 100
_DRAWN_TWICE = ("due", "snips/GetWeather")

FRESH, OWN, HURRIED, PLAIN, JOINT = STARTS = ("fresh", "own", "hurried", "plain", "joint")
_TITLES = {
    FRESH: "Fresh",
    OWN: "Its own source",
    HURRIED: "The same, in a third of the steps",
    PLAIN: "Trained without offsets",
    JOINT: "One source for all",
}
TASKS = {
    "values": ["due"],
    "fields": ["snips/GetWeather", "snips/SearchScreeningEvent"],
    "labels": ["clinc/home", "route"],
    "clauses": ["policyqa", "covidqa"],
}
_SHORT = [SKILLS[f"flan-t5-base-{skill}"] for skill in ("values", "fields", "labels")]
_CLAUSES = Skill("", (), lessons.widening, ("squad",), steps=80)


class Trial(NamedTuple):
    task: str
    rows: int
    start: str
    draw: int

    @property
    def skill(self) -> str:
        return next(skill for skill, tasks in TASKS.items() if self.task in tasks)


def trials() -> Iterator[Trial]:
    for skill, tasks in TASKS.items():
        # Every set of labels has one convention, so that source has no offsets to leave out.
        few = [FRESH, OWN, *{"clauses": [], "labels": [JOINT]}.get(skill, [JOINT, PLAIN])]
        more = [FRESH, OWN, *[HURRIED] * (skill != "clauses")]
        for task in tasks:
            for draw in range(1 + (task in _DRAWN_TWICE)):
                yield from (Trial(task, 8, start, draw) for start in few)
                yield from (Trial(task, 32, start, draw) for start in more)


def _trained(name: str, episode_at: Callable[[int], Episode], steps: int) -> torch.Tensor:
    if not (path := _WORK / f"trial-{name}.pt").exists():
        _WORK.mkdir(parents=True, exist_ok=True)
        torch.save(meta_train(cpu_model(FLAN_T5, "bf16"), episode_at, steps), path)
    return torch.load(path)


def source_of(data: Path, skill: str, start: str) -> torch.Tensor:
    def of_any(number: int) -> Episode:
        (one,) = Random(number).choices(_SHORT, [one.steps for one in _SHORT])
        return one.episode(data, number)

    if start == JOINT:
        return _trained(JOINT, of_any, sum(one.steps for one in _SHORT))
    if not (own := SKILLS.get(name := f"flan-t5-base-{skill}")):
        return _trained(skill, partial(_CLAUSES.episode, data), _CLAUSES.steps)
    if start == PLAIN:
        return _trained(skill, lambda n: own.episode(data, n)._replace(house=None), own.steps)
    return find_prompt(f"builtin:{name}").tensor


def measure(data: Path, trial: Trial, model: Backbone) -> float:
    """F1 for long answers, and otherwise EM."""
    task, test = draw_of(data, trial.task, trial.rows, trial.draw, _TEST_ROWS)
    rows = training_task(task, None, True, _RECIPE)
    (spec,) = set_up([Start()], [rows], model, _RECIPE, None, trial.draw).specs
    if trial.start != FRESH:
        source = Prompt(trial.start, source_of(data, trial.skill, trial.start))
        spec = replace(spec, adapter=PlainPrompt(source))
    if trial.start == HURRIED:
        steps = round(spec.training.total_steps(trial.rows) / 3)
        spec = replace(spec, training=spec.training.model_copy(update={"steps": steps}))
    optimizer = Optimizer(spec, model, _RECIPE.execution)
    while optimizer.steps_done < optimizer.total_steps:
        optimizer.step()
    scored = HeldOut.whole(spec.data, spec.decoding, spec.data.encoder.encode(test))
    trained = partial(spec.adapter.apply, optimizer.snapshot().tensors)
    answers = scored.answers([trained], model, threshold=0).scored
    return round(100 * fmean(a.f1 if trial.skill == "clauses" else a.em for a in answers), 1)


def saved_scores() -> dict[Trial, float]:
    lines = map(json.loads, SAVED.read_text().splitlines() if SAVED.exists() else [])
    return {Trial(*line[:-1]): line[-1] for line in lines}


def table(scores: dict[Trial, float]) -> str:
    found: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in filter(scores.__contains__, trials()):
        found[trial.skill, trial.rows][trial.start].append(scores[trial])
    lines = [
        [f"`{skill}`", str(rows), *(f"{fmean(of[s]):.1f}" if of[s] else "" for s in STARTS)]
        for (skill, rows), of in found.items()
    ]
    return markdown(["Skill", "Rows", *_TITLES.values()], lines)


def main() -> None:
    data, chosen = chosen_by_flags(trials(), __doc__)
    for trial in chosen:
        if trial not in saved_scores():
            score = measure(data, trial, cpu_model(FLAN_T5, "bf16"))
            with SAVED.open("a") as file:
                print(json.dumps([*trial, score]), file=file)
    print(table(saved_scores()))


if __name__ == "__main__":
    main()
