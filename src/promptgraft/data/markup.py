"""Markup that reading left in the answers, and that a prompt would learn to write."""

import re
from collections import Counter
from collections.abc import Sequence

from promptgraft.data.example import Example, Task
from promptgraft.data.html_text import ENTITY

_MIN_SHARE = 0.05
_PREFIX = re.compile(r"(?:\A|(?<=[,;|]))[A-Za-z][A-Za-z_-]+:(?!//)")
_KINDS = {
    "HTML entities": ENTITY,
    "tags": re.compile(r"</?[A-Za-z]\w*(?:\s[^<>=]*=[^<>]*)?/?>"),
    "a separator": re.compile(r"\|+"),
}


def markup_warnings(task: Task, examples: Sequence[Example]) -> list[str]:
    answers = [example.answers[0] for example in examples if example.answers]
    found = {
        kind: Counter(mark[0] for mark in map(pattern.search, answers) if mark)
        for kind, pattern in _KINDS.items()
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
        if marks.total() >= max(2, _MIN_SHARE * len(answers))
    ]
