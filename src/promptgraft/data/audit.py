"""Look in a task's rows for what would make a score mislead. It needs no model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from promptgraft.data.example import Example, Task
from promptgraft.data.groups import group_rows
from promptgraft.data.suitability import markup_warnings, suitability_warnings

# Starts the warnings that are shown in a red box. Prompt files keep them, so they quote no data.
ALARM = "CHECK THE LABELS: "

_FEW_GROUPS = 30


def about(name: str, warning: str) -> str:
    """Say whose warning it is, and keep an alarm's mark in front."""
    if warning.startswith(f"{name} "):
        return warning
    mark = ALARM if warning.startswith(ALARM) else ""
    return f"{mark}{name}: {warning.removeprefix(ALARM)}"


def row_warnings(task: Task, splits: Mapping[str, Sequence[Example]]) -> list[str]:
    """No split is empty."""
    everything = [example for split in splits.values() for example in split]
    answered = {name: rows for name in splits if (rows := [e for e in splits[name] if e.answers])}
    return [
        *(_position_warnings(answered) if answered else ()),
        *task.warnings,
        *(_label_warnings(task, answered) if answered else ()),
        *(_abstain_warnings(splits) if task.abstain else ()),
        *_context_warnings(everything),
        *_group_warnings(everything),
        *suitability_warnings(task, everything),
        *markup_warnings(task, everything),
    ]


def label_balance(task: Task, examples: Sequence[Example]) -> dict[str, int]:
    if examples and examples[0].choices:
        positions = Counter(_right_position(example) for example in examples)
        most = max(len(example.choices) for example in examples)
        return {f"option {index + 1}": positions[index] for index in range(most)}
    counts = Counter(example.answers[0] for example in examples)
    return {label: counts[label] for label in task.labels}


def commonest_position(
    examples: Sequence[Example], positions: Sequence[int | None]
) -> tuple[str, float]:
    """The option that `positions` name most often, in words, and its share."""
    counts = Counter({"the last option": 0})  # First, so that it wins a tie with "option 3".
    for example, position in zip(examples, positions, strict=True):
        if position is not None:
            counts[f"option {position + 1}"] += 1
            counts["the last option"] += position == len(example.choices) - 1
    name, count = counts.most_common(1)[0]
    return name, count / len(examples)


def _right_position(example: Example) -> int:
    return example.choices.index(example.answers[0])


def _position_warnings(splits: Mapping[str, Sequence[Example]]) -> list[str]:
    """Judge the whole task and, if that passes, each split: one file may be wrong alone."""
    groups = {"rows": [example for split in splits.values() for example in split]}
    groups |= {f"{name} rows": list(split) for name, split in splits.items() if len(split) >= 10}
    mild = []
    for name, examples in groups.items():
        if not examples[0].choices:
            return []
        position, share = commonest_position(examples, list(map(_right_position, examples)))
        chance = fmean(1 / len(example.choices) for example in examples)
        fact = f"right answer is {position} in {share:.0%} of {len(examples):,} {name}"
        # A small split lands on one position by luck now and then, so it needs far longer odds.
        without_exception = name == "rows" and share == 1 and chance ** len(examples) < 0.05
        if share >= 0.9 and (without_exception or _luck(share, chance, len(examples)) < 1e-4):
            return [
                f"{ALARM}The {fact}. A prompt that sees the choices in order will learn that "
                "position and score high without reading the question. Check how the labels were "
                "made, or shuffle the choices."
            ]
        if share - chance > max(0.1, 4 * math.sqrt(chance * (1 - chance) / len(examples))):
            mild.append(f"The {fact}, against {chance:.0%} by chance. Shuffle the choices.")
    return mild[:1]


def _luck(share: float, chance: float, rows: int) -> float:
    """Chernoff's bound on the probability that one position is right this often by chance."""
    pairs = ((share, chance), (1 - share, 1 - chance))
    return math.exp(-rows * sum(seen * math.log(seen / fair) for seen, fair in pairs if seen))


def _abstain_warnings(splits: Mapping[str, Sequence[Example]]) -> list[str]:
    unanswerable = {name: sum(not row.answers for row in rows) for name, rows in splits.items()}
    if not any(unanswerable.values()):
        return [
            "No row is unanswerable, so nothing shows when to abstain. If a text stands for no "
            "answer, name it with --no-answer-marker."
        ]
    return [
        f"{'Every' if count else 'No'} {name} row is unanswerable. Choosing when to "
        "abstain, and judging that choice, takes rows of both kinds."
        for name, count in unanswerable.items()
        if count in (0, len(splits[name]))
    ]


def _context_warnings(examples: Sequence[Example]) -> list[str]:
    missing = sum(not example.context for example in examples)
    if missing in (0, len(examples)):
        return []
    return [
        f"{missing:,} of {len(examples):,} rows have no context, while the others do. "
        "If rows share a context, repeat it in each."
    ]


def _group_warnings(examples: Sequence[Example]) -> list[str]:
    if (groups := len(set(group_rows(examples)))) >= min(_FEW_GROUPS, len(examples) / 3):
        return []
    return [
        f"These {len(examples):,} rows repeat each other or share their contexts, and form only "
        f"{groups} group(s). Intervals count the groups, so they are wide."
    ]


def _label_warnings(task: Task, splits: Mapping[str, Sequence[Example]]) -> list[str]:
    warnings = []
    counts = Counter(example.answers[0] for split in splits.values() for example in split)
    answer, count = counts.most_common(1)[0]
    if counts.total() >= 10 and count >= 0.8 * counts.total():
        mark, named = (ALARM, "one answer") if len(counts) == 1 else ("", repr(answer[:60]))
        warnings.append(
            f"{mark}The answers are imbalanced: {named} is right in "
            f"{count / counts.total():.0%} of the rows, so always giving it scores that."
        )
    if task.labels and counts.total() >= 20:
        trained = {example.answers[0] for example in splits.get("train", ())} or counts.keys()
        if rare := [label for label in counts if counts[label] == 1 or label not in trained]:
            warnings.append(
                f"{len(rare)} label(s) occur just once, or never in training, such as "
                f"{rare[0][:60]!r}. Check for a misspelling."
            )
    return warnings
