"""Made-up tasks, for the demos and for timing. They measure nothing real."""

import random
from datetime import date, timedelta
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
_MONTHS = "January February March April May June July August September October November December"
_COUNTS = "two three four five six seven eight nine ten eleven twelve"
_NOTE_ROWS = {"train": 8, "test": 100}
_NOTES = [
    "{mender} mended the {machine} on {day}, and guarantees it for {period}.",
    "The {machine} is under guarantee for {period}. {mender} repaired it on {day}.",
    "On {day}, {mender} fixed the {machine}. Guarantee: {period}.",
]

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
    """Split name to rows. Answers are in a house format, and a few rows cannot show every way to
    write a date. So more steps on them cannot teach all that the test rows need."""
    generator = random.Random("repair notes")
    return {
        split: [_note_row(number % 2 > 0, generator) for number in range(rows)]
        for split, rows in _NOTE_ROWS.items()
    }


def _note_row(asks_day: bool, generator: random.Random) -> dict[str, str]:
    day = date(2024, 1, 1) + timedelta(generator.randrange(1500))
    month, number = _MONTHS.split()[day.month - 1], day.day
    forms = [
        f"{number} {month} {day.year}",
        f"{month[:3]}. {number}, {day.year}",
        f"{number:02}-{month[:3].upper()}-{day.year}",
        f"{day.month}/{number}/{day:%y}",
        f"{day:%d.%m.%Y}",
    ]
    count, word = generator.choice([*enumerate(_COUNTS.split(), 2)])
    unit = generator.choice(["weeks", "months", "years"])
    context = generator.choice(_NOTES).format(
        mender=generator.choice(_PEOPLE),
        machine=generator.choice(_MACHINES),
        day=generator.choice(forms),
        period=f"{word} {unit}",
    )
    if asks_day:
        return {"question": "When was it repaired?", "context": context, "answer": f"{day}"}
    return {
        "question": "How long is the guarantee?",
        "context": context,
        "answer": f"{count} {unit}",
    }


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
    plain = entry.read_options(options).model_copy(
        update={"columns": {}, "labels": "text" if entry.choices else None}
    )
    return read_task(rows, plain, 0, name)
