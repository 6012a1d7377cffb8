"""Synthetic tasks for the demos. They measure nothing real."""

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

_PEOPLE = ["Amara", "Boris", "Chen", "Dalia", "Erik", "Farah", "Goran", "Hana", "Ivo", "Jonas"]
_MACHINES = ["boiler", "freezer", "printer", "lift", "oven", "forklift", "dryer", "scanner"]
_PARTS = ["belt", "fuse", "valve", "filter", "cable", "bearing", "switch", "hose"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
_NOTE_ROWS = {"train": 16, "test": 100}

_NOTES = [
    "{reporter} reported the {machine} on {reported}. {mender} replaced its {part} on {mended}, "
    "then checked the {other}.",
    "On {mended}, {mender} put a new {part} in the {machine}, which {reporter} had reported on "
    "{reported}. The {other} was fine.",
    "The {other} works, but {reporter} reported the {machine} on {reported}. It had a worn {part}, "
    "and {mender} mended it on {mended}.",
]
_QUESTIONS = {
    "reporter": "Who reported the fault?",
    "mender": "Who did the repair?",
    "machine": "Which machine was faulty?",
    "part": "Which part was changed?",
    "reported": "When was the fault reported?",
    "mended": "When was the repair done?",
}


def synthetic_tasks() -> dict[str, dict[str, list[Row]]]:
    """Task name to split name to rows, in three answer formats. No fact appears twice in a task."""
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


def repair_notes() -> dict[str, list[dict[str, str]]]:
    """Split name to rows. A note names two people, two machines and two days, so a prompt that only
    learns the form of an answer still gets many wrong."""
    generator = random.Random("repair notes")
    asked = [*_QUESTIONS]
    return {
        split: [_note_row(asked[number % len(asked)], generator) for number in range(rows)]
        for split, rows in _NOTE_ROWS.items()
    }


def _note_row(asked: str, generator: random.Random) -> dict[str, str]:
    facts = {"part": generator.choice(_PARTS)}
    facts["reporter"], facts["mender"] = generator.sample(_PEOPLE, 2)
    facts["machine"], facts["other"] = generator.sample(_MACHINES, 2)
    facts["reported"], facts["mended"] = sorted(generator.sample(_DAYS, 2), key=_DAYS.index)
    context = generator.choice(_NOTES).format(**facts)
    return {"question": _QUESTIONS[asked], "context": context, "answer": facts[asked]}
