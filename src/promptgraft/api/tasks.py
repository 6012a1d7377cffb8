"""Load a task from whatever the caller has."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.data.catalog import CATALOG
from promptgraft.data.example import AnswerFormat, Evidence, Task
from promptgraft.data.loading import read_task
from promptgraft.data.options import LabelStyle
from promptgraft.text.template import TaskOptions
from promptgraft.validation import validate

PathLike = str | os.PathLike[str]
Data = PathLike | Iterable[Any]
ColumnNames = Mapping[str, str | int | Sequence[str | int]]


@dataclass(frozen=True)
class ListedTask:
    name: str
    answer_format: AnswerFormat
    evidence: Evidence
    train: int
    valid: int
    test: int
    repository: str  # On the Hugging Face hub.


def list_tasks() -> list[ListedTask]:
    """The paper's 16 tasks. Each name can be given to `load_task`."""
    return [
        ListedTask(name, task.answer_format, task.evidence, **task.rows, repository=task.repository)
        for name, task in CATALOG.items()
    ]


@public()
def load_task(
    data: Data,
    *,
    name: str | None = None,
    columns: ColumnNames | None = None,
    answer_format: AnswerFormat | None = None,
    evidence: Evidence | None = None,
    labels: LabelStyle | None = None,
    template: str | None = None,
    no_context: bool = False,
    data_seed: int = 0,
    encoding: str = "utf-8",
    sheet: str | None = None,
    no_header: bool = False,
    abstain: bool = False,
    no_answer_markers: Sequence[str] = (),
) -> Task:
    """Read and split a QA data set.

    `data` is a file, a folder of split files, a name from `list_tasks`, an `hf://datasets/...`
    address, rows in memory (a list of dictionaries, a `datasets.Dataset`, a data frame), or a
    dictionary from split names to such rows.
    `columns` maps a role (question, context, answer, choices, candidate, id) to its columns, or to
    paths into them such as `ctxs.0.text`. With `no_header`, columns are numbers from 1.
    `labels` says how multi-choice labels name a choice, where the data leaves that open.
    `abstain` keeps unanswerable rows, as examples with no answers. `no_answer_markers` are the
    answers that mean "none", and imply it.
    """
    options = {
        "columns": columns or {},
        "answer_format": answer_format,
        "evidence": evidence,
        "labels": labels,
        "template": template,
        "no_context": no_context,
        "encoding": encoding,
        "sheet": sheet,
        "no_header": no_header,
        "abstain": abstain,
        "no_answer_markers": no_answer_markers,
    }
    return read_task(data, validate(TaskOptions, options, "Data options"), data_seed, name)


def as_task(task: Task | Data) -> Task:
    return task if isinstance(task, Task) else load_task(task)
