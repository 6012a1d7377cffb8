"""Made-up tasks, for the demos and for timing. They measure nothing real."""

import random
from itertools import cycle, islice, product
from typing import Any

from promptgraft.data.catalog import CatalogTask
from promptgraft.data.example import Task
from promptgraft.data.loading import read_task
from promptgraft.data.options import ReadOptions
from promptgraft.data.splits import SPLITS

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

_STAND_IN_ROWS = 64
# Each word is one token.
_PROSE = "the old house by the river was built when the town was small and few people lived there"
_LABEL_TOKENS = 5  # "question:", the row's number and the end token.


def synthetic_tasks() -> dict[str, dict[str, list[Row]]]:
    """Task name to split name to rows, in three answer formats. No fact appears twice in a task."""
    makers = {"synthetic-span": _span, "synthetic-yes-no": _yes_no, "synthetic-choice": _choice}
    facts = list(product(_NAMES.split(), _COLOURS.split(), _THINGS.split(), _PLACES.split()))
    tasks = {}
    for name, make in makers.items():
        generator = random.Random(name)
        rows = (
            make(*fact, generator) for fact in generator.sample(facts, sum(_SPLIT_ROWS.values()))
        )
        tasks[name] = {split: list(islice(rows, n)) for split, n in _SPLIT_ROWS.items()}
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


def stand_in(name: str, entry: CatalogTask, options: ReadOptions) -> Task:
    """A few rows with the shape of a catalog task, to time it without its download."""

    def words(count: int, first: int) -> str:
        return " ".join(islice(cycle(_PROSE.split()), first, first + max(count, 0)))

    def row(split: str, number: int) -> Row:
        choices = [words(entry.answer_tokens - 1, number + i) for i in range(entry.choices)]
        question = entry.question_tokens - _LABEL_TOKENS - entry.choices * (entry.answer_tokens + 1)
        answer = words(entry.answer_tokens - 1, number)
        return {
            "question": f"{split} {number} {words(question, number)}",
            "context": words(entry.context_tokens, number),
            "choices": choices,
            "answer": number % 2 == 0 if entry.answer_format == "categorical" else answer,
        }

    rows = {split: [row(split, number) for number in range(_STAND_IN_ROWS)] for split in SPLITS}
    plain = entry.read_options(options).model_copy(update={"columns": {}, "labels": "text"})
    return read_task(rows, plain, 0, name)
