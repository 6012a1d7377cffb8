"""Look in a task's rows for what would make a score mislead. It needs no model."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from promptgraft.data.example import Example, Task
from promptgraft.data.fields.html_text import ENTITY
from promptgraft.data.fields.parsing import DIALOGUE, dialogue_warning
from promptgraft.data.groups import group_rows

# Starts the warnings that are shown in a red box. Prompt files keep them, so they quote no data.
ALARM = "CHECK THE LABELS: "

_FEW_GROUPS = 30

_FOLLOW_UP = re.compile(
    r"(?i)(why|how|when|where|who|what)( not| else| then| so)?\W*$"
    r"|(and|what about|how about|anything else|what else) "
)
_WORKED = re.compile(r"(?<!#)####(?= *[^\s#][^\n]*\Z)|\\boxed|</think>|(?i:final answer|answer is)")
_WORKING = 20  # Characters before the result, from which they are more than a lead-in.

_MIN_MARKUP_SHARE = 0.05
_PREFIX = re.compile(r"(?:\A|(?<=[,;|]))[A-Za-z][A-Za-z_-]+:(?!//)")
_MARKUP = {
    "HTML entities": ENTITY,
    "tags": re.compile(r"</?[A-Za-z]\w*(?:\s[^<>=]*=[^<>]*)?/?>"),
    "a separator": re.compile(r"\|+"),
}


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
        *_unmarked_dialogue(task, everything),
        *(() if task.closed and everything[0].choices else _worked_solutions(everything)),
        *_several_right_options(everything),
        *_markup_warnings(task, everything),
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


def _unmarked_dialogue(task: Task, examples: Sequence[Example]) -> list[str]:
    if any(DIALOGUE in warning for warning in task.warnings):
        return []
    questions = [
        later.question
        for earlier, later in pairwise(examples)
        if later.context
        and later.context == earlier.context
        and later.question != earlier.question
        and _FOLLOW_UP.match(later.question)
    ]
    if len(questions) <= 0.02 * len(examples):
        return []
    return [f"At least {dialogue_warning(questions, len(examples))}"]


def _worked_solutions(examples: Sequence[Example]) -> list[str]:
    examples = [example for example in examples if example.answers]
    found = (_WORKED.search(example.answers[0], _WORKING) for example in examples)
    marks = [match[0] for match in found if match]
    if len(marks) <= 0.1 * len(examples):
        return []
    return [
        f"{len(marks):,} of {len(examples):,} answers are worked solutions, whose result follows "
        f'"{marks[0]}". Training and scores use the whole text, so a right result alone counts as '
        "wrong. Keep only the result as the answer."
    ]


def _several_right_options(examples: Sequence[Example]) -> list[str]:
    count = sum(bool(example.choices) and len(set(example.answers)) > 1 for example in examples)
    if not count:
        return []
    return [
        f"{count:,} of {len(examples):,} rows have several right options. Any one of them scores "
        "as right, and training teaches only the first. If they are right only together, write a "
        "row for each option, with it as the candidate and true or false as the answer."
    ]


def _markup_warnings(task: Task, examples: Sequence[Example]) -> list[str]:
    """Of markup that reading left in the answers, and that a prompt would learn to write."""
    answers = [example.answers[0] for example in examples if example.answers]
    found = {
        kind: Counter(mark[0] for mark in map(pattern.search, answers) if mark)
        for kind, pattern in _MARKUP.items()
    }
    if not task.labels:  # A label such as card:lost is meant whole.
        # Any title may have a colon, so only the same word counts as recurring.
        prefixes = Counter(p for answer in answers for p in dict.fromkeys(_PREFIX.findall(answer)))
        found["a prefix"] = Counter(dict(prefixes.most_common(1)))
    return [
        f"{marks.total():,} of {len(answers):,} answers hold {kind}, such as "
        f"{marks.most_common(1)[0][0][:40]!r}. Training and scores take that as part of the "
        "answer. If it is markup, remove it, and write several accepted answers as a list."
        for kind, marks in found.items()
        if marks.total() >= max(2, _MIN_MARKUP_SHARE * len(answers))
    ]
