"""How long an arena's work takes on this machine, from a timing of about a second."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from promptgraft.evaluation.answer_loss import requests_of, row_costs
from promptgraft.inference.losses import Request, request_losses
from promptgraft.search.model_options import Arena
from promptgraft.text.encoding import Encoded
from promptgraft.training.adapters import no_prompt

_TIMED_TOKENS = 500
_TIMED_OPTIONS = 20
_TRAINING_PASSES = 2.3  # A forward and a backward pass, in forward passes.
_ATTENTION_TOKENS = 2000  # A prompt of this length doubles the work for each token after it.

Timing = tuple[float, float, float]


@dataclass(frozen=True)
class Pace:
    token_seconds: float  # In a large batch.
    pass_seconds: float  # For a pass of very few tokens, as each token of an answer needs.
    option_seconds: float  # For a token of one of many options, which the output layer makes dear.
    row_tokens: float
    row_inputs: float  # More than 1 where each option is an input of its own.
    windows: float  # Read for one answer.
    answer_tokens: int  # 0 where the options are ranked.
    shares_prefix: bool
    # Of a row's options, where there are too many for its loss to compare.
    option_tokens: float = 0

    def reading(self, rows: float, prompt: int, batches: int = 1) -> float:
        """Seconds for these rows' losses, behind a prompt of that length."""
        copies = batches if self.shares_prefix else rows * self.row_inputs
        tokens = (rows * self.row_tokens + copies * prompt) * (1 + prompt / _ATTENTION_TOKENS)
        return tokens * self.token_seconds + batches * self.pass_seconds

    def answering(self, rows: int, prompt: int, batches: int = 1) -> float:
        """A batch runs as long as its longest answer, and most answers end far sooner."""
        step = batches * self.pass_seconds + rows * self.token_seconds / 2
        ranking = rows * self.windows * self.option_tokens * self.option_seconds
        return (
            self.reading(rows * self.windows, prompt, batches) + self.answer_tokens * step + ranking
        )

    @property
    def answers_cost_more(self) -> bool:
        """Otherwise they are ranked from the losses, which are known."""
        return bool(self.answer_tokens or self.option_tokens)

    def training(self, rows: int, prompt: int) -> float:
        return _TRAINING_PASSES * self.reading(rows, prompt)


def _tokens(row: Encoded) -> int:
    return sum(len(one.input) + one.tokens for one in requests_of(row, True))


def _uncompared_tokens(row: Encoded) -> int:
    if row.contest is None or requests_of(row, True)[0].answers == row.contest.answers:
        return 0
    return len(row.contest.inputs) * sum(map(len, row.contest.answers))


def time_arena(arena: Arena) -> Timing:
    """The first three fields of a `Pace`, which hold for its model in any layout."""
    backbone, rows = arena.backbone, arena.data.rows["train"]
    mean, prompt = fmean(map(_tokens, rows)), no_prompt(backbone)
    # Rows of one context would be read as one, which says nothing of a batch drawn at random.
    apart = {row.example.context or row.example.question: row for row in rows}.values()
    usual = sorted(apart, key=lambda row: abs(_tokens(row) - mean))
    timed = usual[: max(1, round(_TIMED_TOKENS / mean))]
    tiny = [[Request(rows[0].pairs[0].input[-2:], (rows[0].pairs[0].target[:1],))]]

    def seconds(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    # The first call also compiles kernels and brings the weights into memory.
    one_pass = min(seconds(lambda: request_losses(backbone, prompt, 0, tiny)) for _ in range(3))
    reading = min(seconds(lambda: row_costs(backbone, prompt, timed)) for _ in range(2))
    per_option_token = 0.0
    if (contest := timed[0].contest) and _uncompared_tokens(timed[0]):
        some = Request(contest.inputs[0], contest.answers[:_TIMED_OPTIONS])
        ranking = seconds(lambda: request_losses(backbone, prompt, 0, [[some]]))
        per_option_token = ranking / some.tokens
    return reading / sum(map(_tokens, timed)), one_pass, per_option_token


def pace_of(arena: Arena, timing: Timing) -> Pace:
    rows, encoder = arena.data.rows["train"], arena.data.encoder
    return Pace(
        *timing,
        row_tokens=fmean(map(_tokens, rows)),
        row_inputs=fmean(len(requests_of(row, True)) for row in rows),
        windows=fmean((encoder.max_windows or 1) if row.in_windows else 1 for row in rows),
        answer_tokens=0 if rows[0].contest else encoder.answer_length(rows),
        shares_prefix=arena.backbone.shares_prefix,
        option_tokens=fmean(map(_uncompared_tokens, rows)),
    )
