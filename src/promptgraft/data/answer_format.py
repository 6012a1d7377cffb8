"""Infer a task's answer format, and put its answers into their final text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from promptgraft.data.example import AnswerFormat, Example, Task
from promptgraft.data.fields.choice_labels import resolve_choice_labels
from promptgraft.data.fields.raw_rows import RawRow
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import column_key
from promptgraft.data.spans import holds_answer
from promptgraft.errors import InputError

YES_NO = {
    **dict.fromkeys(("true", "yes", "y"), "True"),
    **dict.fromkeys(("false", "no", "n"), "False"),
}
_ONE_ZERO = {"1": "True", "1.0": "True", "0": "False", "0.0": "False"}
_MAX_INFERRED_LABELS = 100
_MIN_SPAN_SHARE = 0.9
# Their numbers name classes.
_LABEL_COLUMNS = {"label", "class", "category", "intent", "queue", "topic", "tag", "sentiment"}
_CODE = re.compile(r"[^\W\d_]+(_[^\W_]+)+")  # Such as card_is_late.
_NUMBER_WORDS = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|twenty|thirty"
    "|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million"
)
_NUMBER = re.compile(rf"(?<![a-z_\d])(\d|({_NUMBER_WORDS})(?!\w))")


def settle_answers(
    raw_rows: Sequence[RawRow], options: ReadOptions, columns: Sequence[str], stays_open: bool
) -> tuple[AnswerFormat, tuple[str, ...]]:
    """Rewrite the rows' answers in place. Return the format and, if categorical, the labels.
    `columns` are those that hold the answers."""
    stated = options.answer_format
    _drop_markers(raw_rows, options.no_answer_markers)
    if stated == "multi-choice" or any(any(row.choices) for row in raw_rows):
        resolve_choice_labels(raw_rows, options.labels)
        _drop_markers(raw_rows, options.no_answer_markers)  # A label may name such a choice.
        if stated != "categorical":
            return stated or "multi-choice", ()
    raw_rows = [row for row in raw_rows if row.answers]
    if stated in ("extractive", "freeform"):
        return stated, ()

    counts = Counter(answer.casefold() for row in raw_rows for answer in row.answers)
    truth = _ONE_ZERO if counts.keys() <= _ONE_ZERO.keys() else YES_NO
    if counts.keys() <= truth.keys() and not raw_rows[0].choices:
        _respell(raw_rows, truth)
        return "categorical", ("True", "False")
    if stated is None:
        _refuse_stray_labels(raw_rows, counts)
        if _mostly_spans([(row.context, row.answers) for row in raw_rows]):
            return "freeform" if options.no_context else "extractive", ()
        if stays_open or not _is_closed_set(raw_rows, columns):
            return "freeform", ()

    spellings: dict[str, str] = {}
    for answer, _ in Counter(answer for row in raw_rows for answer in row.answers).most_common():
        spellings.setdefault(answer.casefold(), answer)
    if not raw_rows[0].choices:
        _respell(raw_rows, spellings)
    return "categorical", tuple(sorted(spellings.values()))


def open_label_warnings(columns: Sequence[str]) -> list[str]:
    return [
        f"The answers in {name!r} seldom recur, so the model will write its own. If they are "
        "the only labels, pass --format categorical."
        for name in columns
        if column_key(name) in _LABEL_COLUMNS
    ]


def with_more_labels(task: Task, known: Sequence[str]) -> Task:
    """Categorical over `known` and the task's own answers."""
    answers = {one for rows in task.splits.values() for row in rows for one in row.answers}
    spellings = {label.casefold(): label for label in (*sorted(answers), *known)}
    return adopt_labels(task, tuple(sorted(spellings.values())))


def adopt_labels(task: Task, labels: tuple[str, ...]) -> Task:
    """Make the task categorical over `labels`, if each of its answers is one of them."""
    if task.format_stated and task.answer_format != "categorical":
        return task
    # A file that holds only the yes and no of a yes/no/maybe task was read as True and False.
    truth = YES_NO | _ONE_ZERO
    spellings = {
        truth[key].casefold(): label for label in labels if (key := label.casefold()) in truth
    }
    spellings |= {label.casefold(): label for label in labels}
    examples = [example for rows in task.splits.values() for example in rows]
    if any(e.choices or any(a.casefold() not in spellings for a in e.answers) for e in examples):
        return task

    def respelt(rows: tuple[Example, ...]) -> tuple[Example, ...]:
        return tuple(
            replace(e, answers=tuple(spellings[a.casefold()] for a in e.answers)) for e in rows
        )

    splits = {name: respelt(rows) for name, rows in task.splits.items()}
    return replace(
        task,
        answer_format="categorical",
        labels=labels,
        splits=splits,
        unsplit=respelt(task.unsplit),
    )


def _drop_markers(raw_rows: Sequence[RawRow], markers: Sequence[str]) -> None:
    """A row stays answerable if it has any other answer."""
    if not markers:
        return
    folded = {marker.strip().casefold() for marker in markers}
    for row in raw_rows:
        row.answers = tuple(a for a in row.answers if a.casefold() not in folded)
    if not any(row.answers for row in raw_rows):
        raise InputError(
            "Every answer is one that --no-answer-marker names. Add rows that have an answer."
        )


def _respell(raw_rows: Sequence[RawRow], spellings: dict[str, str]) -> None:
    for row in raw_rows:
        row.answers = tuple(dict.fromkeys(spellings[a.casefold()] for a in row.answers))


def _refuse_stray_labels(raw_rows: Sequence[RawRow], counts: Counter[str]) -> None:
    """Rare values among yes and no are slips. One in over 2% of the rows is a third label."""
    for truth, words in ((YES_NO, "yes or no"), (_ONE_ZERO, "0 or 1")):
        strays = {label: count for label, count in counts.items() if label not in truth}
        rare = max(strays.values()) <= max(1, counts.total() // 50)
        if rare and sum(strays.values()) <= counts.total() / 4:
            row, label = next(
                (row, a) for row in raw_rows for a in row.answers if a.casefold() in strays
            )
            raise InputError(
                f"{row.where}: unknown label {label[:60]!r} among answers that are {words}. "
                "Correct it, or pass --format categorical to keep it as a label, or "
                "--format freeform if answers can be any text."
            )


def _mostly_spans(rows: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Of texts, each with its answers."""
    sample = rows[:: max(1, len(rows) // 500)]
    return sum(holds_answer(*row) for row in sample) >= _MIN_SPAN_SHARE * len(sample)


def _is_closed_set(raw_rows: Sequence[RawRow], columns: Sequence[str]) -> bool:
    """Whether no new answer is to be expected. A closed set could never give one."""
    labels = {row.answers[0].casefold() for row in raw_rows}
    several_answers = any(len(row.answers) > 1 for row in raw_rows)
    if not 2 <= len(labels) <= _MAX_INFERRED_LABELS or several_answers:
        return False
    # Counts, amounts and dates recur in a few rows, and still there is always another.
    numbers = 2 * sum(bool(_NUMBER.search(label)) for label in labels) > len(labels)
    is_label_column = not _LABEL_COLUMNS.isdisjoint(map(column_key, columns))
    if numbers and not is_label_column:
        return False
    rows = sorted(
        {(f"{row.question} {row.context}", row.answers[0].casefold()) for row in raw_rows}
    )
    if _are_copied(rows, labels):
        return False
    # The share of answers seen just once estimates how often the next one will be new.
    seen_once = sum(count == 1 for count in Counter(label for _, label in rows).values())
    # A few rows show many a label just once. Nobody could write such a name unseen, though.
    are_codes = 2 * sum(bool(_CODE.fullmatch(label)) for label in labels) >= len(labels)
    return seen_once <= (0.05, 0.5, 1)[are_codes + is_label_column] * len(rows)


def _are_copied(rows: Sequence[tuple[str, str]], labels: set[str]) -> bool:
    """From the input, as in "Leeds branch" and "York branch". An input that lists every label, as
    in "Positive or negative?", offers no others."""
    common = set.intersection(*(set(label.split()) for label in labels))
    telling = {one: " ".join(w for w in one.split() if w not in common) or one for one in labels}
    if not _mostly_spans([(text, [telling[label]]) for text, label in rows]):
        return False
    return not all(holds_answer(rows[0][0], [words]) for words in telling.values())
