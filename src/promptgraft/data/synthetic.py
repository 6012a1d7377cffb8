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

_MACHINES = ["boiler", "freezer", "printer", "lift", "oven", "forklift", "dryer", "scanner"]
_MONTHS = "January February March April May June July August September October November December"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ONES = "one two three four five six seven eight nine"
_NOTE_ROWS = {"train": 8, "test": 100}
_NOTES = [
    "The {machine} was mended on {day}, for {cost}. It took {screws} screws. Guarantee: {period}.",
    "Guaranteed for {period}: the {machine}, repaired on {day} with {screws} screws, for {cost}.",
    "On {day}, we put {screws} screws in the {machine} and charged {cost}. Guaranteed for "
    "{period}.",
]
_QUESTIONS = {
    "day": "When was it repaired?",
    "period": "How long is the guarantee?",
    "cost": "What did it cost?",
    "screws": "How many screws?",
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
    """Split name to rows. Each of four fields has a house format, and only two training rows. More
    steps on those cannot teach all the ways in which a value is written."""
    generator = random.Random("repair notes")
    return {
        split: [_note_row(field, generator) for field in islice(cycle(_QUESTIONS), rows)]
        for split, rows in _NOTE_ROWS.items()
    }


def _note_row(asked: str, generator: random.Random) -> dict[str, str]:
    def number() -> tuple[str, int]:
        tens, ones = generator.randrange(8), generator.randrange(9)
        return f"{_TENS.split()[tens]}-{_ONES.split()[ones]}", 10 * tens + ones + 21

    day = date(2024, 1, 1) + timedelta(generator.randrange(1500))
    month, price = _MONTHS.split()[day.month - 1], 13 * generator.randrange(80, 700)
    days = [f"{day.day} {month} {day.year}", f"{month} {day.day}, {day.year}"]
    (words, count), unit = number(), generator.choice(["days", "weeks", "months"])
    in_words, amount = number()
    values = {  # As it is written, and as it is wanted.
        "day": (generator.choice([*days, f"{month[:3]} {day.day}, {day.year}"]), day),
        "period": (f"{words} {unit}", f"{count} {unit}"),
        "cost": generator.choice([(f"${price:,}", price), (f"{in_words} dollars", amount)]),
        "screws": number(),
    }
    written = {field: text for field, (text, _) in values.items()}
    context = generator.choice(_NOTES).format(machine=generator.choice(_MACHINES), **written)
    return {"question": _QUESTIONS[asked], "context": context, "answer": str(values[asked][1])}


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
