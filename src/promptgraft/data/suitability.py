"""Rows that were read rightly, and still are not the plain questions that scores assume."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from promptgraft.data.example import Example, Task
from promptgraft.data.fields.html_text import ENTITY

_DIALOGUE = "are later turns of a dialogue"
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


def suitability_warnings(task: Task, examples: Sequence[Example]) -> list[str]:
    warnings = []
    if not any(_DIALOGUE in warning for warning in task.warnings):
        warnings += _unmarked_dialogue(examples)
    if not (task.closed and examples[0].choices):
        warnings += _worked_solutions(examples)
    return warnings + _several_right_options(examples)


def dialogue_warning(questions: Sequence[str], rows: int, flag: str | None = None) -> str:
    fix = f"Put those into the context with {flag}" if flag else "Add those to its context."
    return (
        f"{len(questions):,} of {rows:,} rows {_DIALOGUE}. A question such as "
        f"{min(questions, key=len)[:60]!r} stands without its history, the earlier turns. {fix}"
    )


def _unmarked_dialogue(examples: Sequence[Example]) -> list[str]:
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


def markup_warnings(task: Task, examples: Sequence[Example]) -> list[str]:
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
