"""Which rows an evaluation scores, and which choose its thresholds."""

from collections.abc import Sequence
from dataclasses import replace

from promptgraft.data.answer_format import adopt_labels, with_more_labels
from promptgraft.data.example import Example, Task
from promptgraft.data.seen_rows import was_seen
from promptgraft.data.splits import SPLITS, sample, split_rows, with_validation_rows
from promptgraft.errors import InputError
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import Recipe
from promptgraft.text.task_data import limit_for_training

_MOST_TEACHING_ROWS = 500  # Each is tokenized, and only a few are written.


def with_trained_labels(task: Task, prompts: Sequence[Prompt]) -> Task:
    """A small file may show too few of a prompt's labels, and ranking fewer would be easier."""
    label_sets = {p.provenance.task.labels for p in prompts if p.provenance} - {()}
    if len(label_sets) != 1:
        return task
    task = adopt_labels(task, known := label_sets.pop())
    adds_some = task.labels != known and not set(known).isdisjoint(task.labels)
    return with_more_labels(task, known) if adds_some else task


def choose_rows(
    task: Task, prompts: Sequence[Prompt], split: str | None, limit: int | None
) -> tuple[str, tuple[Example, ...], int, list[str]]:
    """The split's name, the rows to score, how many were left out, and what to say about it."""
    if task.unsplit and not split:
        name, rows = "all", task.unsplit
    else:
        name, rows = split_rows(task, split or "test")
        rows = sample(rows, limit, task.data_seed)  # First, so that every run meets these rows.
    marks = frozenset[int]().union(*(prompt.seen_rows for prompt in prompts))
    unseen = [row for row in rows if not was_seen(row, marks)]
    count = len(rows) - len(unseen)
    seen = f"{count:,} of {len(rows):,} rows that a prompt was trained or validated on"
    if name in ("train", "valid"):
        return name, rows, 0, [f"Kept {seen}, which flatters it."] if count else []
    if not unseen:
        raise InputError(
            f"The prompts were trained or validated on every row of {task.name}. "
            "Score them on other rows, or pass --split train or --split valid to see those scores."
        )
    return (
        name,
        sample(unseen, limit, task.data_seed),
        count,
        [f"Left out {seen}."] if count else [],
    )


def threshold_rows(
    task: Task, split: str, scored: Sequence[Example], limit: int | None, recipe: Recipe
) -> Sequence[Example]:
    """Those that would choose a trained prompt's threshold, but for any that are scored."""
    if not task.abstain:
        return ()
    if task.splits.get("train") and task.splits["valid"]:
        splits = limit_for_training(task, dict.fromkeys(SPLITS, limit), recipe).splits
        taken = set(scored)
        return [row for row in splits["valid"] or splits["train"] if row not in taken]
    return sample(task.splits.get("valid", ()), limit, task.data_seed) if split == "test" else ()


def teaching_rows(
    task: Task, scored: Sequence[Example], limit: int | None, recipe: Recipe
) -> Task | None:
    """The rows that examples in the input are taken from and chosen on. None of them is scored."""
    marks = {row.fingerprint for row in scored}
    splits = {
        name: tuple(row for row in task.splits.get(name, ()) if row.fingerprint not in marks)
        for name in ("train", "valid")
    }
    if not splits["valid"] and len(splits["train"]) > 1:
        splits = with_validation_rows(splits["train"], task.data_seed)
    if not all(splits.values()):
        return None
    most = min(limit or _MOST_TEACHING_ROWS, _MOST_TEACHING_ROWS)
    return limit_for_training(replace(task, splits=splits), dict.fromkeys(SPLITS, most), recipe)
