"""Synthetic tasks in three answer formats, for a demo on any model. They measure nothing real."""

import itertools
import random
from typing import Any

Row = dict[str, Any]

_NAMES = (
    "Anna Ben Clara David Emma Frank Grace Henry Julia Kevin Laura Martin Nina Oliver Paul Rose"
)
_THINGS = "book key lamp cup hat ball coat bag clock pen phone ring"
_COLOURS = "red blue green black white yellow brown pink"
_PLACES = "kitchen garden office garage car hall shop park"
_SPLIT_ROWS = {"train": 240, "valid": 24, "test": 60}


def synthetic_tasks() -> dict[str, dict[str, list[Row]]]:
    """Task name to split name to rows. No fact appears twice in a task."""
    makers = {"synthetic-span": _span, "synthetic-yes-no": _yes_no, "synthetic-choice": _choice}
    facts = list(
        itertools.product(_NAMES.split(), _COLOURS.split(), _THINGS.split(), _PLACES.split())
    )
    tasks = {}
    for name, make in makers.items():
        generator = random.Random(name)
        rows = (
            make(*fact, generator) for fact in generator.sample(facts, sum(_SPLIT_ROWS.values()))
        )
        tasks[name] = {split: list(itertools.islice(rows, n)) for split, n in _SPLIT_ROWS.items()}
    return tasks


def _span(name: str, colour: str, thing: str, place: str, generator: random.Random) -> Row:
    """The answer is the bare noun, where T5 by itself would give the colour too."""
    return {
        "question": f"What did {name} lose?",
        "context": f"{name} lost a {colour} {thing} in the {place}.",
        "answer": thing,
    }


def _yes_no(name: str, colour: str, thing: str, place: str, generator: random.Random) -> Row:
    found = generator.random() < 0.5
    verb = "found" if found else "never found"
    return {
        "question": f"Did {name} find the {thing}?",
        "context": f"{name} {verb} the {colour} {thing} in the {place}.",
        "answer": "yes" if found else "no",
    }


def _choice(name: str, colour: str, thing: str, place: str, generator: random.Random) -> Row:
    """Every option stands in the context, so spotting a repeated word is not enough."""
    choices = [colour, thing, place]
    generator.shuffle(choices)
    return {
        "question": "Which is the place?",
        "context": f"{name} left a {colour} {thing} near the {place}.",
        "choices": choices,
        "answer": place,
    }
