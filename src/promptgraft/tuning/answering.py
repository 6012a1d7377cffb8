"""Get a prompt's answers, by generating them or by ranking a closed set."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from promptgraft.backbones.protocol import Backbone, Decoding, require_finite
from promptgraft.data.encoding import Encoded, Encoder
from promptgraft.data.example import Example
from promptgraft.data.metrics import exact_match, f1
from promptgraft.tuning.losses import answer_losses, in_batches
from promptgraft.tuning.predictions import Prediction
from promptgraft.tuning.settings import DecodeSettings


@dataclass(frozen=True, eq=False)
class Answerer:
    """All that decides an answer, beside the model and the question."""

    prompt: torch.Tensor  # [length, width]. Length 0 is the bare model.
    encoder: Encoder
    decoding: DecodeSettings
    labels: tuple[str, ...]  # The options of a question that has none of its own.
    answer_tokens: int | None = None  # The longest answer. None fits it to the right answers.

    def options(self, example: Example) -> tuple[str, ...]:
        """Empty where the answer is generated."""
        return (example.choices or self.labels) if self.decoding.rank_closed_sets else ()


def answer(answerer: Answerer, examples: Sequence[Example], backbone: Backbone) -> list[Prediction]:
    rows = answerer.encoder.encode(examples)
    closed = [row for row in rows if answerer.options(row.example)]
    free = [row for row in rows if not answerer.options(row.example)]
    choose = _judge_options if answerer.encoder.verdicts else _rank_options
    ranked = iter(choose(answerer, closed, backbone) if closed else ())
    written = iter(_generate(answerer, free, backbone) if free else ())
    texts = [next(ranked if answerer.options(example) else written) for example in examples]
    return [
        Prediction(e.id, e.question, t, e.answers, exact_match(t, e.answers), f1(t, e.answers))
        for e, t in zip(examples, texts, strict=True)
    ]


def _generate(answerer: Answerer, rows: Sequence[Encoded], backbone: Backbone) -> list[str]:
    own, length = answerer.decoding, answerer.answer_tokens or answerer.encoder.answer_length(rows)
    # The paper counts the decoder's start token in its 20, which leaves 19 new ones.
    decoding = Decoding(length - 1, own.beams, own.length_penalty, own.no_repeat_ngram)
    answers = in_batches(
        *(backbone, answerer.prompt, [row.input for row in rows], own.beams, own.beams),
        lambda _, queries: backbone.generate(queries, decoding),
    )
    return [backbone.tokenizer.decode(tokens, tidy=own.tidy_spaces) for tokens in answers]


def _rank_options(answerer: Answerer, rows: Sequence[Encoded], backbone: Backbone) -> list[str]:
    """Each row's likeliest option, by the probability of its whole text and end token."""
    encoder, options = answerer.encoder, [answerer.options(row.example) for row in rows]
    texts = list({text for group in options for text in group})
    tokens = dict(zip(texts, map(encoder.cut_answer, encoder.answer_tokens(texts)), strict=True))
    groups = [[tokens[text] for text in group] for group in options]
    losses = answer_losses(backbone, answerer.prompt, [row.input for row in rows], groups)
    require_finite(torch.tensor([[sum(totals)] for totals in losses]))
    # Options with the same tokens tie. Rounding must not pick among them.
    return [
        names[group.index(group[totals.index(min(totals))])]
        for names, group, totals in zip(options, groups, losses, strict=True)
    ]


def _judge_options(answerer: Answerer, rows: Sequence[Encoded], backbone: Backbone) -> list[str]:
    """Each row's option whose own input gives the best odds of "right" against "wrong"."""
    # Each distinct input runs once, so options with the same tokens tie exactly.
    inputs = list(dict.fromkeys(pair.input for row in rows for pair in row.pairs))
    verdicts = [answerer.encoder.verdicts] * len(inputs)
    losses = answer_losses(backbone, answerer.prompt, inputs, verdicts)
    odds = {tokens: wrong - right for tokens, (right, wrong) in zip(inputs, losses, strict=True)}
    require_finite(torch.tensor(list(odds.values()))[:, None])
    own = ([odds[pair.input] for pair in row.pairs] for row in rows)
    return [row.example.choices[o.index(max(o))] for row, o in zip(rows, own, strict=True)]
