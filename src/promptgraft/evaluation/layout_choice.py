"""Which layout a task gets when its user names none."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example, Task
from promptgraft.data.splits import sample
from promptgraft.errors import InputError
from promptgraft.inference.predict import answer
from promptgraft.progress import logger
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import VERSION_1, Recipe
from promptgraft.text.encoding import Encoder
from promptgraft.text.layouts import LAYOUTS
from promptgraft.text.task_data import encode_task
from promptgraft.text.template import judges_options, shows_field
from promptgraft.text.tokens import Tokenizer
from promptgraft.training.adapters import no_prompt

_TRIAL_ROWS = 48
_CLEAR_LEAD = 2  # In standard errors. Among few rows, a smaller lead is mostly luck.


class Choice(NamedTuple):
    template: str | None  # None is the tokenizer's fixed layout.
    reason: str


def own_setting(prompt: Prompt, name: str) -> Any:
    """Of a setting that goes with a prompt's layout."""
    return (VERSION_1 | (prompt.provenance.settings if prompt.provenance else {}))[name]


def own_template(prompt: Prompt) -> str | None:
    return prompt.provenance.task.template if prompt.provenance else None


def fits(template: str | None, examples: Sequence[Example]) -> bool:
    """Whether a prompt's own text has a place for these rows' options."""
    if template is None or template in LAYOUTS:
        return True
    has = {field: any(getattr(e, field) for e in examples) for field in ("choices", "candidate")}
    if judges_options(template) and not has["choices"]:
        return False
    return all(shows_field(template, field) for field in has if has[field])


def fitting_template(prompt: Prompt, examples: Sequence[Example]) -> str | None:
    """The fixed layout has a place for everything."""
    return own if fits(own := own_template(prompt), examples) else None


def commonest_layout(
    prompts: Sequence[Prompt], examples: Sequence[Example]
) -> tuple[str | None, dict[str, str]]:
    """The template, and the settings that go with it. Runs that are compared must share them."""

    def of(prompt: Prompt) -> tuple[str | None, tuple[tuple[str, str], ...]]:
        # A recorded rule suited the prompt's own task. Without one, it has always been "total".
        recorded = prompt.provenance and "rank_by" in prompt.provenance.settings
        names = ["prompt_place", "long_contexts", *([] if recorded else ["rank_by"])]
        return fitting_template(prompt, examples), tuple((n, own_setting(prompt, n)) for n in names)

    template, settings = Counter(map(of, prompts)).most_common(1)[0][0]
    return template, dict(settings)


def layout_warnings(prompt: Prompt, encoder: Encoder) -> list[str]:
    if found := mismatch_warnings(prompt.name, own_template(prompt), encoder):
        return found
    if replace(encoder, prompt_place=own_setting(prompt, "prompt_place")).place == encoder.place:
        return []
    return [f"{prompt.name} was trained with another prompt_place than {encoder.prompt_place!r}."]


def mismatch_warnings(name: str, own: str | None, encoder: Encoder) -> list[str]:
    own, used = own or encoder.tokenizer.fixed_layout, encoder.template
    if own == used:
        return []
    if judges_options(own) and not judges_options(used):
        return [
            f"{name} was trained to give a verdict on one option at a time, and here it must "
            f"give the answer itself. Its template is: {own}"
        ]
    return [f"{name} was trained in the layout {own!r}, and is used here in {used!r}."]


def suited(name: str, tasks: Sequence[Task]) -> str:
    """Flan-T5 has a word for no answer, which only tasks that may have none should offer it."""
    if name not in ("lettered", "unanswerable"):
        return name
    declines = tasks and all(task.abstain for task in tasks) and not all(t.closed for t in tasks)
    return "unanswerable" if declines else "lettered"


def likely_layouts(tokenizer: Tokenizer, tasks: Sequence[Task]) -> list[str]:
    """The likeliest first."""
    names = tokenizer.likely.layouts
    if any(task.answer_format == "multi-choice" for task in tasks):
        names += tokenizer.likely.for_choices
    return [suited(name, tasks) for name in names]


def default_layout(
    tokenizer: Tokenizer,
    tasks: Sequence[Task],
    recipe: Recipe,
    model: Callable[[], Backbone] | None,
) -> Choice:
    """`model` is called only where facts leave the choice open. Without it they alone decide."""
    if not recipe.limits.choose_layout:
        return Choice(None, "the recipe's")
    names = likely_layouts(tokenizer, tasks)
    if len(names) == 1:
        return Choice(names[0], "the model's own")
    trainable = [task for task in tasks if task.splits.get("train")]
    if not (trainable and model):
        return Choice(names[0], "the likeliest, since no training rows can settle it")
    scores = _trial(names, trainable, recipe, model())
    usual = scores.get(names[0], np.zeros(0))
    ahead = [name for name, own in scores.items() if len(usual) and clearly_above_0(own - usual)]
    best = max(ahead, key=lambda name: scores[name].mean(), default=names[0])
    listed = ", ".join(f"{name} {100 * own.mean():.0f}" for name, own in scores.items())
    reason = f"from the bare model's F1 on {len(usual)} training rows: {listed}"
    logger.info("The layout is %s, %s.", best, reason)
    return Choice(best, reason)


def _trial(
    names: Sequence[str], tasks: Sequence[Task], recipe: Recipe, backbone: Backbone
) -> dict[str, np.ndarray]:
    """Each row's F1 in each layout that the model can take."""
    scores = {}
    for name in names:
        found = []
        with suppress(InputError):  # If it is the chosen layout's, the work itself raises it again.
            for task in tasks:
                rows = sample(
                    task.splits["train"], math.ceil(_TRIAL_ROWS / len(tasks)), task.data_seed
                )
                view = replace(task, splits={}, template=name)
                data = encode_task(view, backbone.tokenizer, recipe)
                found += answer(data.answerer(no_prompt(backbone), recipe.decoding), rows, backbone)
            scores[name] = np.array([one.f1 for one in found])
    return scores


def clearly_above_0(gaps: np.ndarray, lead: float = _CLEAR_LEAD) -> bool:
    """One tie is added, or a lead on a single row would have no spread and look certain."""
    gaps = np.append(gaps, 0)
    return bool(gaps.mean() > lead * gaps.std(ddof=1) / len(gaps) ** 0.5)
