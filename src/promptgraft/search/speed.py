"""How long a model's work takes on this machine, from a timing of about a second."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from promptgraft.backbones.protocol import Query
from promptgraft.evaluation.answer_loss import row_costs, targets_of
from promptgraft.inference.losses import Scoring, answer_losses
from promptgraft.inference.predictor import bare
from promptgraft.search.models import ModelAndLayout
from promptgraft.text.encoding import Encoded

_TIMED_TOKENS = 500
_TIMED_OPTIONS = 20
_TRAINING_PASSES = 2.3  # A forward and a backward pass, in forward passes.
_ATTENTION_TOKENS = 2000  # A prompt of this length doubles the work for each token after it.

Timing = tuple[float, float, float]


@dataclass(frozen=True)
class Speed:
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
    return sum(len(one.input) + one.tokens for one in targets_of(row, True))


def _uncompared_tokens(row: Encoded) -> int:
    if row.ranking is None or targets_of(row, True)[0].answers == row.ranking.answers:
        return 0
    return len(row.ranking.inputs) * sum(map(len, row.ranking.answers))


def time_model(pair: ModelAndLayout) -> Timing:
    """The first three fields of a `Speed`, which hold for its model in any layout."""
    backbone, rows = pair.backbone, pair.data.rows["train"]
    mean, prompt = fmean(map(_tokens, rows)), bare(backbone).prompt
    # Rows of one context would be read as one, which says nothing of a batch drawn at random.
    apart = {row.example.context or row.example.question: row for row in rows}.values()
    usual = sorted(apart, key=lambda row: abs(_tokens(row) - mean))
    timed = usual[: max(1, round(_TIMED_TOKENS / mean))]
    first = rows[0].pairs[0]
    tiny: list[list[Scoring]] = [[(Query(prompt, first.input[-2:]), (first.target[:1],))]]

    def seconds(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    # The first call also compiles kernels and brings the weights into memory.
    one_pass = min(seconds(lambda: answer_losses(backbone, tiny)) for _ in range(3))
    reading = min(seconds(lambda: row_costs(bare(backbone), timed)) for _ in range(2))
    per_option_token = 0.0
    if (ranking := timed[0].ranking) and _uncompared_tokens(timed[0]):
        query, options = Query(prompt, ranking.inputs[0]), ranking.answers[:_TIMED_OPTIONS]
        taken = seconds(lambda: answer_losses(backbone, [[(query, options)]]))
        per_option_token = taken / sum(map(len, options))
    return reading / sum(map(_tokens, timed)), one_pass, per_option_token


def speed_of(pair: ModelAndLayout, timing: Timing) -> Speed:
    rows, encoder = pair.data.rows["train"], pair.data.encoder
    return Speed(
        *timing,
        row_tokens=fmean(map(_tokens, rows)),
        row_inputs=fmean(len(targets_of(row, True)) for row in rows),
        windows=fmean((encoder.max_windows or 1) if row.in_windows else 1 for row in rows),
        answer_tokens=0 if rows[0].ranking else encoder.answer_length(rows),
        shares_prefix=pair.backbone.shares_prefix,
        option_tokens=fmean(map(_uncompared_tokens, rows)),
    )
