"""Turn multi-choice labels into answer text, once. An unknown label is an error, never a default.

One style must explain every label of a task, so a file is never read half one way.
"""

import re
import string
from collections.abc import Callable, Sequence

from promptgraft.data.drafts import Draft
from promptgraft.data.options import LabelStyle
from promptgraft.errors import InputError


def _by_text(label: str, draft: Draft) -> int | None:
    if label in draft.choices:
        return draft.choices.index(label)
    return _find(label, draft.choices)


def _by_key(label: str, draft: Draft) -> int | None:
    return _find(label, draft.choice_keys)


def _by_letter(label: str, draft: Draft) -> int | None:
    return _find(re.sub(r"(?i)^(answer|option|choice)|[\s_().]", "", label), string.ascii_lowercase)


def _by_number(first: int) -> Callable[[str, Draft], int | None]:
    def position(label: str, draft: Draft) -> int | None:
        number = re.fullmatch(r"([0-9]{1,4})(\.0+)?", label)
        return int(number[1]) - first if number else None

    return position


def _find(label: str, names: Sequence[str]) -> int | None:
    folded = [name.casefold() for name in names]
    return folded.index(label.casefold()) if label.casefold() in folded else None


_STYLES = {
    "text": _by_text,
    "keys": _by_key,
    "letters": _by_letter,
    "from-0": _by_number(0),
    "from-1": _by_number(1),
}
_MEANINGS = {
    "text": "be the text of a choice",
    "keys": "be the choices' own keys",
    "letters": "be letters",
    "from-0": "count from 0",
    "from-1": "count from 1",
}

Reading = list[tuple[str, ...] | None]  # Each draft's answers, or None where the style fails.


def resolve_choice_labels(drafts: Sequence[Draft], style: LabelStyle | None) -> None:
    """Replace each draft's labels with the text of the choices they name."""
    for draft in drafts:
        if sum(map(bool, draft.choices)) < 2:
            raise InputError(
                f"{draft.where}: a multi-choice row needs two choices or more. Add them, "
                "or name their columns with --column choices=NAME,NAME."
            )
    readings = {name: _read(drafts, name) for name in ([style] if style else _STYLES)}
    whole = {name: reading for name, reading in readings.items() if None not in reading}
    if not whole:
        raise _unknown_label(drafts, readings)
    if "keys" in whole:
        whole = {name: whole[name] for name in whole if name in ("text", "keys")}
    chosen, *rivals = whole.values()
    if any(rival != chosen for rival in rivals):
        row = next(i for i in range(len(drafts)) if any(r[i] != chosen[i] for r in rivals))
        flags = [name for name in _STYLES if name != "keys" and readings[name] in whole.values()]
        raise InputError(
            f"{drafts[row].where}: the label {drafts[row].answers[0]!r} is ambiguous. The labels "
            f"could {' or '.join(_MEANINGS[name] for name in whole)}. "
            f"Settle it with {' or '.join(f'--labels {name}' for name in flags)}."
        )
    for draft, answers in zip(drafts, chosen, strict=True):
        assert answers is not None
        draft.answers = answers


def _read(drafts: Sequence[Draft], style: str) -> Reading:
    def answers_of(draft: Draft) -> tuple[str, ...] | None:
        answers = []
        for label in draft.answers:
            position = _STYLES["text" if draft.answers_are_options else style](label, draft)
            if position is None or position not in range(len(draft.choices)):
                return None
            answers.append(draft.choices[position])
        return tuple(answers) if all(answers) else None

    return [answers_of(draft) for draft in drafts]


def _unknown_label(drafts: Sequence[Draft], readings: dict[str, Reading]) -> InputError:
    style = min(readings, key=lambda name: readings[name].count(None))
    draft = drafts[readings[style].index(None)]
    choices = ", ".join(repr(choice[:30]) for choice in draft.choices)
    hint = f" The other labels appear to {_MEANINGS[style]}." if any(readings[style]) else ""
    return InputError(
        f"{draft.where}: the label {', '.join(draft.answers)[:60]!r} names none of the choices "
        f"({choices}).{hint} Correct it, or leave it blank to skip the row."
    )
