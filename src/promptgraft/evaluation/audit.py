"""Audit a task as one model reads it: its rows, and what tokens and scores do to them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from promptgraft.data.audit import label_balance, row_warnings
from promptgraft.data.example import Example, Task
from promptgraft.data.spans import holds_answer
from promptgraft.evaluation.scoring import Scorer
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Encoded, Encoder
from promptgraft.text.spelling import MOST_UNSPELLABLE
from promptgraft.text.task_data import TaskData
from promptgraft.text.tokens import Tokens

_MINUS = "\N{MINUS SIGN}"  # T5 lacks it, and a hyphen in its place scores as right.
_SIGN_OR_POINT = re.compile(r"(?<!\w)-\d|\d\.\d")


@dataclass(frozen=True)
class SplitAudit:
    rows: int
    balance: dict[str, int]  # Rows for each label, or for each position of the right option.
    cut_inputs: int
    lost_answers: int  # The answer stood in the part of the context that was cut.
    overlong_inputs: int  # Over the limit even with the whole context cut.
    cut_answers: int
    unspellable_answers: int
    best_em: float  # The most that generating can score, given this vocabulary and length.
    unanswerable: int = 0
    long_contexts: int = 0  # Those that are read in windows, and not cut.


@dataclass(frozen=True)
class Audit:
    splits: dict[str, SplitAudit]
    shared_inputs: dict[str, int]  # "train/test": test rows whose whole input is also in train.
    warnings: list[str]


def audit_task(data: TaskData, decoding: DecodeSettings) -> Audit:
    """`decoding` says how answers are made, which decides what can be reached."""
    task, encoder, scorer = data.task, data.encoder, Scorer.of(decoding, data.task.closed)
    encoded = {name: rows for name, rows in data.rows.items() if rows}
    examples = {name: [row.example for row in rows] for name, rows in encoded.items()}
    everything = [example for split in examples.values() for example in split]
    splits = {name: _audit_split(task, rows, encoder, decoding) for name, rows in encoded.items()}
    shared = {}
    for earlier, later in combinations(encoded, 2):
        inputs = set(map(_inputs, encoded[earlier]))
        shared[f"{earlier}/{later}"] = sum(_inputs(row) in inputs for row in encoded[later])

    warnings = [
        *row_warnings(task, examples),
        *_lookalike_warnings(task, everything, scorer),
        *_number_warnings(task, [example for example in everything if example.answers], scorer),
        *encoder.wording.warnings(everything),
        *_token_warnings(splits, encoder, scorer.ranked),
    ]
    for pair, count in shared.items():
        if count:
            earlier, later = pair.split("/")
            warnings.append(
                f"{count:,} of {len(encoded[later]):,} {later} rows have the same whole input as a "
                f"{earlier} row. Such overlap between splits can flatter the {later} score."
            )
    return Audit(splits, shared, warnings)


def _inputs(row: Encoded) -> frozenset[Tokens]:
    return frozenset(pair.input for pair in row.pairs)


def _audit_split(
    task: Task, rows: Sequence[Encoded], encoder: Encoder, decoding: DecodeSettings
) -> SplitAudit:
    scorer, tidy, copies = Scorer(decoding.scoring), decoding.tidy_spaces, decoding.copy_spelling
    as_written = partial(encoder.wording.answer_text, tidy=tidy, copies=copies)
    cut = [row for row in rows if row.context_shown < len(row.example.context)]
    answers = list({answer for row in rows for answer in row.example.answers})
    tokens = dict(
        zip(
            answers,
            encoder.answer_tokens(
                [a.replace(_MINUS, "-") if decoding.scoring == "values" else a for a in answers]
            ),
            strict=True,
        )
    )
    answered = [row.example for row in rows if row.example.answers]
    spelt = [[a for a in e.answers if scorer(as_written(tokens[a], e), [a])[0]] for e in answered]
    out_of_reach = sum(
        all(encoder.cut_answer(tokens[answer]) != tokens[answer] for answer in of_row)
        for of_row in spelt
    )
    return SplitAudit(
        rows=len(rows),
        balance=label_balance(task, answered),
        cut_inputs=len(cut),
        lost_answers=sum(
            holds_answer(row.example.context, row.example.answers)
            and not holds_answer(row.example.context[: row.context_shown], row.example.answers)
            for row in cut
            if not task.closed
        ),
        overlong_inputs=sum(max(map(len, _inputs(row))) > encoder.max_input_tokens for row in rows),
        cut_answers=sum(row.target_cut for row in rows),
        unspellable_answers=spelt.count([]),
        best_em=100 * ((len(rows) - out_of_reach) / len(rows)),
        unanswerable=len(rows) - len(answered),
        long_contexts=sum(row.in_windows for row in rows),
    )


def can_be_written(data: TaskData, decoding: DecodeSettings) -> bool:
    """Whether the model can give nearly every answer. It can rank what it cannot spell."""
    splits = audit_task(data, decoding).splits.values()
    lost, rows = sum(s.unspellable_answers for s in splits), sum(s.rows for s in splits)
    return data.encoder.wording.ranks or lost <= MOST_UNSPELLABLE * rows


def _lookalike_warnings(task: Task, examples: Sequence[Example], scorer: Scorer) -> list[str]:
    def has_lookalike(example: Example) -> bool:
        wrong = set(task.options(example)).difference(example.answers)
        return any(scorer(option, example.answers)[0] for option in wrong)

    count = sum(map(has_lookalike, examples)) if task.closed and not scorer.by_identity else 0
    if count <= 0.01 * len(examples):
        return []
    return [
        f"In {count:,} of {len(examples):,} rows a wrong option scores as right, because exact "
        "match ignores case, punctuation and articles. Spell such options out in words."
    ]


def _number_warnings(task: Task, examples: Sequence[Example], scorer: Scorer) -> list[str]:
    count = sum(bool(_SIGN_OR_POINT.search(example.answers[0])) for example in examples)
    if scorer.rule == "values" or task.closed or count <= 0.05 * len(examples):
        return []
    return [
        f"{count:,} of {len(examples):,} answers have a minus sign or a decimal point. The rule "
        f"{scorer.rule} ignores both, so 51 scores as right for -5.1. Set scoring=values."
    ]


def _token_warnings(splits: Mapping[str, SplitAudit], encoder: Encoder, ranked: bool) -> list[str]:
    def total(field: str) -> int:
        return sum(getattr(split, field) for split in splits.values())

    def share(field: str) -> str:
        return f"{total(field):,} of {total('rows'):,}"

    best_em = sum(split.best_em * split.rows for split in splits.values()) / total("rows")
    ceiling = (
        "Ranking the options can still choose them."
        if ranked
        else f"The best exact match that can be reached on these rows is {best_em:.1f}."
    )
    limit = f"{encoder.max_input_tokens} tokens (the setting max_input_tokens)"
    lost = (
        f" In {total('lost_answers'):,} the cut removes the answer."
        if total("lost_answers")
        else ""
    )
    messages = {
        "cut_inputs": f"{share('cut_inputs')} contexts are cut to fit {limit}.{lost}",
        "long_contexts": f"{share('long_contexts')} contexts do not fit {limit}, so each is read "
        f"in windows: the {encoder.max_windows} that best match its question (max_windows).",
        "overlong_inputs": f"{share('overlong_inputs')} inputs exceed {limit} with no context. "
        "Their questions and choices are kept whole.",
        "cut_answers": f"{share('cut_answers')} answers are cut (the setting "
        f"max_answer_tokens). {ceiling}",
        "unspellable_answers": "The model's vocabulary cannot spell "
        f"{share('unspellable_answers')} answers. {ceiling}",
    }
    return [message for field, message in messages.items() if total(field)]
