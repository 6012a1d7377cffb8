"""The rows that teach each skill, a few at a time, as one user's task would hold them."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from promptgraft.data.example import Example
from tools.sources import values
from tools.sources.notes import note
from tools.sources.records import record

# No source trains on these, so that they can stand for a user's task.
TRIAL_DOMAINS = {"GetWeather", "SearchScreeningEvent", "home", "kitchen_and_dining"}

_KINDS = [
    *(values.date, values.duration, values.time, values.money),
    *(values.measure, values.count, values.person, values.town, values.goods),
]
_REWRITTEN = [*_KINDS, *[values.date] * 10, *[values.duration] * 3]
_COPIED = [*_KINDS, values.thing]
_ABSENT_SHARE = 0.3
_SQUAD_FILES = {"train": "train-part.json", "test": "dev-v1.1.json"}
_SHORT_CONTEXT = 650  # Characters.
_ENDS = {None: r"[,;:.?!]\s|$", "sentence": r"[.?!]\s|$"}
_COMMONEST_SHARE = {"copied": 0.6, "rewritten": 0.8}


class Episode(NamedTuple):
    rows: list[Example]
    house: str | None  # Names the convention of its answers. None is the commonest.
    abstains: bool = False
    labels: tuple[str, ...] = ()


class Data(NamedTuple):
    folder: Path
    split: str


Teacher = Callable[[Data, int, Random], Episode]  # It is given a number of rows.


def _example(question: str, context: str, answer: str) -> Example:
    return Example("", question, (answer,) if answer else (), context)


def _from_notes(make: values.Maker, way: str, size: int, random: Random) -> Episode:
    usual, *others = getattr(make(random), way)
    form = random.choice(others) if others and random.random() > _COMMONEST_SHARE[way] else usual
    abstains, rows = random.random() < 0.5, []
    for _ in range(size):
        write = record if way == "rewritten" and random.random() < 0.65 else note
        question, context, value = write(make, random.random() >= abstains * _ABSENT_SHARE, random)
        rows.append(_example(question, context, getattr(value, way)[form] if value else ""))
    return Episode(rows, None if form == usual else f"{way} {form}", abstains)


@cache
def _rows_by(data: Data, task: str, column: str) -> dict[str, dict[str, list[Example]]]:
    """By domain, and then by that column."""
    found: dict[str, dict[str, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for line in gzip.decompress(
        (data.folder / task / f"{data.split}.jsonl.gz").read_bytes()
    ).splitlines():
        if (row := json.loads(line))["domain"] not in TRIAL_DOMAINS:
            example = _example(row["question"], row["context"], row["answer"])
            found[row["domain"]][row[column]].append(example)
    return found


def rewriting(data: Data, size: int, random: Random) -> Episode:
    return _from_notes(random.choice(_REWRITTEN), "rewritten", size, random)


def copying(data: Data, size: int, random: Random) -> Episode:
    if random.random() < 0.55:
        return _from_notes(random.choice(_COPIED), "copied", size, random)
    domain, by_question = random.choice([*_rows_by(data, "snips", "question").items()])
    abstains = random.random() < 0.75
    rows = [row for rows in by_question.values() for row in rows if abstains or row.answers]
    return Episode(random.sample(rows, size), domain, abstains)


def labelling(data: Data, size: int, random: Random) -> Episode:
    """Most of a set's labels come from one domain, since those are the hard ones to tell apart."""
    near, far = random.sample([*_rows_by(data, "clinc", "answer").values()], 2)
    every = near | far
    labels = random.sample([*near], random.randint(3, 7)) + random.sample([*far], 1)
    question = random.choice(["Which intent?", "What is the topic?", "What is the label?"])
    rows = [
        _example(question, random.choice(every[label]).context, label)
        for label in random.choices(labels, k=size)
    ]
    return Episode(rows, None, labels=tuple(random.sample(labels, len(labels))))


@cache
def _squad_spans(data: Data) -> list[tuple[str, str, int, int]]:
    """Each question with its context, and where its answer begins and ends."""
    articles = json.loads((data.folder / "squad" / _SQUAD_FILES[data.split]).read_bytes())["data"]
    return [
        (qa["question"], text, span["answer_start"], span["answer_start"] + len(span["text"]))
        for article in articles
        for paragraph in article["paragraphs"]
        if len(text := paragraph["context"]) <= _SHORT_CONTEXT
        for qa in paragraph["qas"]
        for span in qa["answers"][:1]
    ]


def widening(data: Data, size: int, random: Random) -> Episode:
    """The clause around a SQuAD answer, or in some houses its sentence."""
    house, rows = random.choice([None, None, "sentence"]), []
    for question, context, first, last in random.sample(_squad_spans(data), size):
        ends = [*re.finditer(_ENDS[house], context)]
        first = max((end.end() for end in ends if end.end() <= first), default=0)
        last = min(end.start() for end in ends if end.start() >= last)
        rows.append(_example(question, context, context[first:last].strip()))
    return Episode(rows, house)
