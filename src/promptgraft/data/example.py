"""The one record that every data set becomes, and the task that holds such records."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

AnswerFormat = Literal["extractive", "categorical", "multi-choice", "freeform"]
Evidence = Literal["single", "partial", "none"]


@dataclass(frozen=True, slots=True)
class Question:
    """What an `Example` asks. It has no answers, so none can leak into a prediction."""

    id: str
    question: str
    context: str = ""
    choices: tuple[str, ...] = ()
    candidate: str = ""
    written_context: str = ""

    def span_as_written(self, start: int, end: int) -> tuple[int, int]:
        """Where `context[start:end]` stands with the leading spaces and CRLFs that were read."""
        text = self.written_context
        lead = len(text) - len(text.lstrip())
        breaks = [found.start() - n for n, found in enumerate(re.finditer("\r\n", text[lead:]))]
        return lead + start + bisect_left(breaks, start), lead + end + bisect_left(breaks, end)


@dataclass(frozen=True, slots=True)
class Example:
    """One question with its answers. A field that the example lacks is empty."""

    id: str
    question: str
    answers: tuple[str, ...]  # Training uses the first, and any scores. Empty if unanswerable.
    context: str = ""
    choices: tuple[str, ...] = ()
    candidate: str = ""  # A proposed answer to be judged true or false, as in MultiRC.
    # Identifies the row as it was read, so the no-context form of a row is still that row.
    fingerprint: int = field(default=0, repr=False)
    # The context as its file has it, only where tidying it moved some characters.
    written_context: str = field(default="", repr=False, compare=False)
    place: int = field(default=0, repr=False, compare=False)  # Among the rows of its file.
    mark_with_context: int = field(default=0, repr=False, compare=False)  # If that is hidden.
    # The row as the user's file has it, for writing it out again.
    cells: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)

    @property
    def asked(self) -> Question:
        return Question(
            self.id, self.question, self.context, self.choices, self.candidate, self.written_context
        )


Asked = Question | Example


@dataclass(frozen=True)
class Task:
    """A QA data set, read and split. Make one with `load_task`."""

    name: str
    answer_format: AnswerFormat
    format_stated: bool  # By the user. Otherwise it was inferred from these rows alone.
    evidence: Evidence | None
    splits: Mapping[str, tuple[Example, ...]] = field(repr=False)  # Of train, valid and test.
    unsplit: tuple[Example, ...] = field(repr=False)  # A lone file in its own order, else empty.
    dev_is_test: bool  # The only held-out file was a validation one, so it became the test split.
    labels: tuple[str, ...]  # The closed answer set of a categorical task.
    template: str | None
    no_context: bool
    data_seed: int
    columns: Mapping[str, tuple[str, ...]]  # The columns read for each role, and the "ignored".
    left_out: int  # Rows whose answer was thrown out or, unless it abstains, is blank.
    warnings: tuple[str, ...]
    abstain: bool = False  # Unanswerable rows are kept, as examples with no answers.
    named_by_folder: bool = False  # Then its name is part of a local path, which no file records.
    valid_is_drawn: bool = False  # From its train file, since it has only one held-out split.
    question: str | None = None  # Asked of every text, where the file has no question column.
    # How to read another file like this one. Columns with their usual names are not listed.
    named_columns: Mapping[str, str | list[str]] = field(default_factory=dict, repr=False)
    no_answer_markers: tuple[str, ...] = ()

    @property
    def closed(self) -> bool:
        """Whether the answer is one of a known few, and so can be chosen by ranking."""
        return self.answer_format in ("categorical", "multi-choice")

    @property
    def asks_anew(self) -> bool:
        """Whether nearly every row has a question of its own about a context or some choices. That
        is reading, which a model has learned, and no recurring field or set of labels."""
        rows = self.splits.get("train", ())
        is_read = len(self.labels) <= 2 and any(row.context or row.choices for row in rows)
        return is_read and len({row.question for row in rows}) >= 0.9 * len(rows)

    def options(self, example: Example) -> tuple[str, ...]:
        return example.choices or self.labels
