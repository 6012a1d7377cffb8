"""Get a prompt's answers, by generating them or by ranking a closed set."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from promptgraft.backbones.protocol import Backbone, Decoding, require_finite
from promptgraft.data.encoding import Contest, Encoded, Encoder
from promptgraft.data.example import Example
from promptgraft.data.metrics import exact_match, f1
from promptgraft.tuning.losses import Request, in_batches, request_losses
from promptgraft.tuning.predictions import Prediction
from promptgraft.tuning.ranking import best_option, option_costs
from promptgraft.tuning.settings import DecodeSettings


@dataclass(frozen=True, eq=False)
class Answerer:
    """All that decides an answer, beside the model and the question."""

    prompt: torch.Tensor  # [length, width]. Length 0 is the bare model.
    encoder: Encoder
    decoding: DecodeSettings
    answer_tokens: int | None = None  # The longest answer. None fits it to the right answers.


def answer(answerer: Answerer, examples: Sequence[Example], backbone: Backbone) -> list[Prediction]:
    rows = answerer.encoder.encode(examples)
    contests, free = [r.contest for r in rows if r.contest], [r for r in rows if not r.contest]
    ranked = iter(_rank(answerer, contests, backbone) if contests else ())
    written = iter(_generate(answerer, free, backbone) if free else ())
    texts = [next(ranked if row.contest else written) for row in rows]
    return [
        Prediction(e.id, e.question, t, e.answers, exact_match(t, e.answers), f1(t, e.answers))
        for e, t in zip(examples, texts, strict=True)
    ]


def _generate(answerer: Answerer, rows: Sequence[Encoded], backbone: Backbone) -> list[str]:
    own, encoder, wording = answerer.decoding, answerer.encoder, answerer.encoder.wording
    # The paper counts the decoder's start token in its 20, which leaves 19 new ones.
    length = (answerer.answer_tokens or encoder.answer_length(rows)) - 1
    stops = (encoder.end_token,) if wording.chat else ()
    decoding = Decoding(length, own.beams, own.length_penalty, own.no_repeat_ngram, stops)
    answers = in_batches(
        *(backbone, answerer.prompt, encoder.place, [row.input for row in rows]),
        *(own.beams, own.beams, lambda _, queries: backbone.generate(queries, decoding)),
    )
    texts = (backbone.tokenizer.decode(tokens, tidy=own.tidy_spaces) for tokens in answers)
    return [
        wording.form(row.example).option_in(text, wording.options(row.example))
        for row, text in zip(rows, texts, strict=True)
    ]


def _rank(answerer: Answerer, contests: Sequence[Contest], backbone: Backbone) -> list[str]:
    requests = [[Request(tokens, one.answers) for tokens in one.inputs] for one in contests]
    losses = request_losses(backbone, answerer.prompt, answerer.encoder.place, requests)
    require_finite(torch.stack([own.sum() for own in losses])[:, None])
    return [
        contest.options[best_option(contest, option_costs(contest, own))]
        for contest, own in zip(contests, losses, strict=True)
    ]
