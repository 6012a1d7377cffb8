"""Write answers and mistakes beside the columns that the user's rows came with."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from promptgraft.data.example import Example
from promptgraft.data.records import Unreadable, plain
from promptgraft.evaluation.evaluate import Result
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.outputs import csv_text, looks_like_formula, write_atomically
from promptgraft.progress import announce

Row = dict[str, Any]


def write_predictions(results: Sequence[Result], path: Path) -> None:
    shown = [one.name for one in fields(ScoredAnswer) if one.repr]
    rows = (
        {"id": one.id, "prompt": result.prompt} | {name: getattr(one, name) for name in shown}
        for result in results
        for one in result.predictions
    )
    write_json_lines(rows, path)


def write_mistakes(results: Sequence[Result], examples: Sequence[Example], path: Path) -> None:
    """The surest first, since those are the likeliest to be slips in the labels."""
    wrong = [
        (result, one, example)
        for result in results
        for one, example in zip(result.predictions, examples, strict=True)
        if not one.em
    ]
    wrong.sort(key=lambda found: -(found[1].confidence or 0))
    ours = ["predicted", "withheld_guess", "confidence", *["by_prompt"] * (len(results) > 1)]
    theirs = input_columns(examples, ours)
    rows = [
        [*cells_of(example, theirs).values(), one.prediction, one.withheld, one.confidence]
        + [result.prompt] * (len(results) > 1)
        for result, one, example in wrong
    ]
    write_csv([[*theirs.values(), *ours], *rows], path)


def input_columns(examples: Iterable[Example], taken: Sequence[str]) -> dict[str, str]:
    """From each of the user's columns to its name beside the `taken` ones."""
    names = {name: name for example in examples for name in _cells(example)}
    for name in filter(names.__contains__, taken):
        while names[name] in taken or names[name] in names:
            names[name] += " (input)"
    return names


def cells_of(example: Example, columns: Mapping[str, str]) -> Row:
    cells = _cells(example)
    return {
        name: None if isinstance(value := plain(cells.get(column)), Unreadable) else value
        for column, name in columns.items()
    }


def write_json_lines(rows: Iterable[Row], path: Path) -> None:
    lines = (json.dumps(row, default=_jsonable) + "\n" for row in rows)
    write_atomically(path, "".join(lines).encode())


def write_csv(rows: Sequence[Sequence[object]], path: Path) -> None:
    """`confidence` is rounded, and the user's own numbers are not."""
    place = [*rows[0]].index("confidence")
    texts = [[cell if n == place else _text(cell) for n, cell in enumerate(row)] for row in rows]
    # With the mark, a spreadsheet reads it as UTF-8.
    write_atomically(path, csv_text(texts, digits=4).encode("utf-8-sig", "replace"))
    if marked := sum(looks_like_formula(str(cell)) for row in texts for cell in row):
        announce(
            [
                f"{marked:,} cell(s) of {path} got a leading apostrophe, so that a spreadsheet "
                "does not run them. JSON Lines output keeps the exact text."
            ]
        )


def _cells(example: Example) -> Mapping[str, Any]:
    if example.cells is not None:
        return example.cells
    names = ("id", "question", "context", "choices", "candidate", "answers")
    return {name: value for name in names if (value := getattr(example, name))}


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=_jsonable, ensure_ascii=False)
    return "" if cell is None else str(cell)


def _jsonable(value: object) -> object:
    return str(value) if (simpler := plain(value)) is value else simpler
