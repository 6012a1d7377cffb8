"""Look for what would make a score mislead, before any training."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from promptgraft.data.baselines import commonest_position
from promptgraft.data.encoding import Encoded, Encoder
from promptgraft.data.example import Example, Task
from promptgraft.data.groups import group_rows
from promptgraft.data.markup import markup_warnings
from promptgraft.data.metrics import holds_answer
from promptgraft.data.scoring import Scorer
from promptgraft.data.suitability import suitability_warnings
from promptgraft.data.template import shows_field
from promptgraft.data.tokens import Tokens

# Starts the warnings that are shown in a red box. Prompt files keep them, so they quote no data.
ALARM = "CHECK THE LABELS: "

_SIGN_OR_POINT = re.compile(r"(?<!\w)-\d|\d\.\d")
_FEW_GROUPS = 30

AnswerText = Callable[[Tokens, Example], str]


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


def about(name: str, warning: str) -> str:
    """Say whose warning it is, and keep an alarm's mark in front."""
    if warning.startswith(f"{name} "):
        return warning
    mark = ALARM if warning.startswith(ALARM) else ""
    return f"{mark}{name}: {warning.removeprefix(ALARM)}"


def audit_task(
    task: Task,
    encoded: Mapping[str, Sequence[Encoded]],
    encoder: Encoder,
    *,
    scorer: Scorer,
    as_written: AnswerText,
) -> Audit:
    """`scorer` and `as_written` say how answers are made, which decides what can be reached."""
    encoded = {name: rows for name, rows in encoded.items() if rows}
    examples = {name: [row.example for row in rows] for name, rows in encoded.items()}
    everything = [example for split in examples.values() for example in split]
    answered = {
        name: rows for name in examples if (rows := [e for e in examples[name] if e.answers])
    }
    splits = {
        name: _audit_split(task, rows, encoder, Scorer(scorer.rule), as_written)
        for name, rows in encoded.items()
    }
    shared = {}
    for earlier, later in combinations(encoded, 2):
        inputs = set(map(_inputs, encoded[earlier]))
        shared[f"{earlier}/{later}"] = sum(_inputs(row) in inputs for row in encoded[later])

    warnings = [
        *(_position_warnings(answered) if answered else ()),
        *task.warnings,
        *(_label_warnings(task, answered) if answered else ()),
        *_abstain_warnings(task, splits),
        *_lookalike_warnings(task, everything, scorer),
        *_number_warnings(task, [example for example in everything if example.answers], scorer),
        *_context_warnings(everything),
        *_group_warnings(everything),
        *alike_warnings(encoder, everything),
        *suitability_warnings(task, everything),
        *markup_warnings(task, everything),
        *template_warnings(encoder.template, everything),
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
    task: Task, rows: Sequence[Encoded], encoder: Encoder, scorer: Scorer, as_written: AnswerText
) -> SplitAudit:
    cut = [row for row in rows if row.context_shown < len(row.example.context)]
    answers = list({answer for row in rows for answer in row.example.answers})
    tokens = dict(zip(answers, encoder.answer_tokens(answers), strict=True))
    answered = [row.example for row in rows if row.example.answers]
    spelt = [[a for a in e.answers if scorer(as_written(tokens[a], e), [a])[0]] for e in answered]
    out_of_reach = sum(
        all(encoder.cut_answer(tokens[answer]) != tokens[answer] for answer in own) for own in spelt
    )
    return SplitAudit(
        rows=len(rows),
        balance=_balance(task, answered),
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


def _balance(task: Task, examples: Sequence[Example]) -> dict[str, int]:
    if examples and examples[0].choices:
        positions = Counter(_right_position(example) for example in examples)
        most = max(len(example.choices) for example in examples)
        return {f"option {index + 1}": positions[index] for index in range(most)}
    counts = Counter(example.answers[0] for example in examples)
    return {label: counts[label] for label in task.labels}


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


def _abstain_warnings(task: Task, splits: Mapping[str, SplitAudit]) -> list[str]:
    if not task.abstain:
        return []
    if not any(split.unanswerable for split in splits.values()):
        return [
            "No row is unanswerable, so nothing shows when to abstain. If a text stands for no "
            "answer, name it with --no-answer-marker."
        ]
    return [
        f"{'Every' if split.unanswerable else 'No'} {name} row is unanswerable. Choosing when to "
        "abstain, and judging that choice, takes rows of both kinds."
        for name, split in splits.items()
        if split.unanswerable in (0, split.rows)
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


def alike_warnings(encoder: Encoder, examples: Sequence[Example]) -> list[str]:
    return [
        f"In {len(pairs):,} row(s) the model's vocabulary cannot tell two options apart, such as "
        f"{one[:60]!r} and {other[:60]!r}."
        for pairs in [encoder.wording.alike_options(examples)]
        for one, other in pairs[:1]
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


def template_warnings(template: str, examples: Sequence[Example]) -> list[str]:
    return [
        f"The template has no {{{field}}}, so the model never sees that part of the data."
        for field in ("context", "choices", "candidate")
        if not shows_field(template, field) and any(getattr(e, field) for e in examples)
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
