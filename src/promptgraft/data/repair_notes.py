"""The demo's task: questions on synthetic repair notes. It measures nothing real.

A note names two people, two machines and two days, so a prompt that only learns the form of an
answer still gets many wrong.
"""

import random

_PEOPLE = ["Amara", "Boris", "Chen", "Dalia", "Erik", "Farah", "Goran", "Hana", "Ivo", "Jonas"]
_MACHINES = ["boiler", "freezer", "printer", "lift", "oven", "forklift", "dryer", "scanner"]
_PARTS = ["belt", "fuse", "valve", "filter", "cable", "bearing", "switch", "hose"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
_SPLIT_ROWS = {"train": 16, "test": 100}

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


def repair_notes() -> dict[str, list[dict[str, str]]]:
    """Split name to rows."""
    generator = random.Random("repair notes")
    asked = [*_QUESTIONS]
    return {
        split: [_row(asked[number % len(asked)], generator) for number in range(rows)]
        for split, rows in _SPLIT_ROWS.items()
    }


def _row(asked: str, generator: random.Random) -> dict[str, str]:
    facts = {"part": generator.choice(_PARTS)}
    facts["reporter"], facts["mender"] = generator.sample(_PEOPLE, 2)
    facts["machine"], facts["other"] = generator.sample(_MACHINES, 2)
    facts["reported"], facts["mended"] = sorted(generator.sample(_DAYS, 2), key=_DAYS.index)
    context = generator.choice(_NOTES).format(**facts)
    return {"question": _QUESTIONS[asked], "context": context, "answer": facts[asked]}
