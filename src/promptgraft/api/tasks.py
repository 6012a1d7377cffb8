"""Load a task from whatever the caller has."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from promptgraft.api.boundary import public
from promptgraft.data.catalog import CATALOG
from promptgraft.data.example import AnswerFormat, Evidence, Task
from promptgraft.data.loading import Earlier, read_task
from promptgraft.data.options import LabelStyle
from promptgraft.data.records import ColumnsNotFoundError
from promptgraft.errors import InputError
from promptgraft.prompts.provenance import Provenance
from promptgraft.text.template import TaskOptions
from promptgraft.validation import validate

if TYPE_CHECKING:
    from promptgraft.prompts.prompt import Prompt

_Read = TypeVar("_Read")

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
    like: "Prompt | None" = None,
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
    `like` is a trained prompt, whose columns and abstaining then need not be given again.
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
    if like is not None and not hasattr(like, "provenance"):
        raise InputError(f"like is {like!r:.80}. Give a prompt, as load_prompt returns it.")
    record = like.provenance if like else None
    earlier = record and Earlier(
        record.task.question, record.abstain_below is not None, not record.task.labels
    )

    def read(rows: Data, checked: TaskOptions) -> Task:
        return read_task(rows, checked, data_seed, name, like=earlier or Earlier(), keep_cells=True)

    return read_as_trained(read, data, options, record)


def as_task(task: Task | Data, prompts: "Sequence[Prompt]" = (), **reading: Any) -> Task:
    """Rows are read like those of the first prompt that has a record."""
    like = next((prompt for prompt in prompts if prompt.provenance), None)
    return task if isinstance(task, Task) else load_task(task, **reading, like=like)


def read_as_trained(
    read: Callable[[Data, TaskOptions], _Read],
    data: Data,
    given: Mapping[str, Any],
    record: Provenance | None,
) -> _Read:
    """By the columns on record, if the data has them. What the caller names comes first."""
    options = validate(TaskOptions, given, "Data options")
    if record is None:
        return read(data, options)
    markers = options.no_answer_markers or record.task.no_answer_markers
    options = options.model_copy(update={"no_answer_markers": markers})
    if record.task.columns and not (record.task.question and options.columns.get("question")):
        data = [*data] if isinstance(data, Iterator) else data
        with suppress(ColumnsNotFoundError):
            columns = record.task.columns | options.columns
            return read(data, options.model_copy(update={"columns": columns}))
    return read(data, options)
