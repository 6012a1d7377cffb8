"""Turn multi-choice labels into answer text, once. An unknown label is an error, never a default.

One style must explain every label of a task, so a file is never read half one way.
"""

import re
import string
from collections.abc import Sequence

from promptgraft.data.fields.raw_rows import RawRow
from promptgraft.data.options import LabelStyle
from promptgraft.errors import InputError

_MEANINGS = {
    "text": "be the text of a choice",
    "keys": "be the choices' own keys",
    "letters": "be letters",
    "from-0": "count from 0",
    "from-1": "count from 1",
}

StyleAnswers = list[tuple[str, ...] | None]  # Each row's answers, or None where the style fails.


def resolve_choice_labels(rows: Sequence[RawRow], style: LabelStyle | None) -> None:
    """Replace each row's labels with the text of the choices they name."""
    for row in rows:
        if sum(map(bool, row.choices)) < 2:
            raise InputError(
                f"{row.where}: a multi-choice row needs two choices or more. Add them, "
                "or name their columns with --column choices=NAME,NAME."
            )
    readings = {name: _read(rows, name) for name in ([style] if style else _MEANINGS)}
    whole = {name: reading for name, reading in readings.items() if None not in reading}
    if not whole:
        raise _unknown_label(rows, readings)
    if "keys" in whole:
        whole = {name: whole[name] for name in whole if name in ("text", "keys")}
    chosen, *rivals = whole.values()
    if any(rival != chosen for rival in rivals):
        index = next(i for i in range(len(rows)) if any(r[i] != chosen[i] for r in rivals))
        flags = [name for name in _MEANINGS if name != "keys" and readings[name] in whole.values()]
        raise InputError(
            f"{rows[index].where}: the label {rows[index].answers[0]!r} is ambiguous. The labels "
            f"could {' or '.join(_MEANINGS[name] for name in whole)}. "
            f"Settle it with {' or '.join(f'--labels {name}' for name in flags)}."
        )
    for row, answers in zip(rows, chosen, strict=True):
        assert answers is not None
        row.answers = answers


def _read(rows: Sequence[RawRow], style: str) -> StyleAnswers:
    def answers_of(row: RawRow) -> tuple[str, ...] | None:
        answers = []
        for label in row.answers:
            position = _position(label, row, "text" if row.answers_are_options else style)
            if position is None or position not in range(len(row.choices)):
                return None
            answers.append(row.choices[position])
        return tuple(answers) if all(answers) else None

    return [answers_of(row) for row in rows]


def _position(label: str, row: RawRow, style: str) -> int | None:
    if style == "text":
        return row.choices.index(label) if label in row.choices else _find(label, row.choices)
    if style == "keys":
        return _find(label, row.choice_keys)
    if style == "letters":
        letter = re.sub(r"(?i)^(answer|option|choice)|[\s_().]", "", label)
        return _find(letter, string.ascii_lowercase)
    number = re.fullmatch(r"([0-9]{1,4})(\.0+)?", label)
    return int(number[1]) - {"from-0": 0, "from-1": 1}[style] if number else None


def _find(label: str, names: Sequence[str]) -> int | None:
    folded = [name.casefold() for name in names]
    return folded.index(label.casefold()) if label.casefold() in folded else None


def _unknown_label(rows: Sequence[RawRow], readings: dict[str, StyleAnswers]) -> InputError:
    style = min(readings, key=lambda name: readings[name].count(None))
    row = rows[readings[style].index(None)]
    choices = ", ".join(repr(choice[:30]) for choice in row.choices)
    hint = f" The other labels appear to {_MEANINGS[style]}." if any(readings[style]) else ""
    return InputError(
        f"{row.where}: the label {', '.join(row.answers)[:60]!r} names none of the choices "
        f"({choices}).{hint} Correct it, or leave it blank to skip the row."
    )
