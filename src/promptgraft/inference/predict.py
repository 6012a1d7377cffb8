"""Get a prompt's answers, by generating them or by ranking a closed set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone, Decoding, Written, before_end, require_finite
from promptgraft.data.example import Example
from promptgraft.data.groups import origin_of
from promptgraft.data.spans import find_span
from promptgraft.evaluation.abstaining import abstained, declines
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference.cache import recalled
from promptgraft.inference.losses import Request, in_batches, request_losses
from promptgraft.inference.ranking import best_option, option_costs
from promptgraft.inference.verification import log_chance_right
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Contest, Encoded, Encoder
from promptgraft.text.tokens import Tokens
from promptgraft.text.windows import Window

# In nats, for the whole range of relevance. A model is often sure of an answer from a window that
# has nothing to do with the question, so its confidence alone chooses badly.
RELEVANCE_WEIGHT = 4.0


@dataclass(frozen=True, eq=False)
class Answerer:
    """All that decides an answer, beside the model and the question."""

    prompt: torch.Tensor  # [length, width]. Length 0 is the bare model.
    encoder: Encoder
    decoding: DecodeSettings
    answer_tokens: int | None = None  # The longest answer. None fits it to the right answers.
    # With a number, an empty answer is never written: its chance lowers the confidence instead.
    abstain_below: float | None = None


class Reading(NamedTuple):
    text: str
    log_confidence: float
    window: Window


def answer(
    answerer: Answerer, examples: Sequence[Example], backbone: Backbone
) -> list[ScoredAnswer]:
    best = [best_reading(own, RELEVANCE_WEIGHT) for own in read(answerer, examples, backbone)]
    wording = answerer.encoder.wording
    if answerer.abstain_below is not None and wording.layout.looks_again:
        own = [i for i, e in enumerate(examples) if e.context and not wording.options(e)]
        answers = [(examples[i], best[i].text, best[i].window) for i in own]
        chances = log_chance_right(answerer.encoder, answers, backbone) if own else []
        for index, chance in zip(own, chances, strict=True):
            best[index] = best[index]._replace(log_confidence=chance)
    predictions = [_prediction(answerer, *pair) for pair in zip(examples, best, strict=True)]
    return abstained(predictions, answerer.abstain_below)


def read(
    answerer: Answerer, examples: Sequence[Example], backbone: Backbone
) -> list[list[Reading]]:
    """Each example's answer from each window that is read."""
    inputs = answerer.encoder.readings(examples)
    rows = [row for own in inputs for row, _ in own]
    contests, free = [r.contest for r in rows if r.contest], [r for r in rows if not r.contest]
    ranked = iter(_rank(answerer, contests, backbone) if contests else ())
    written = iter(_generate(answerer, free, backbone) if free else ())
    return [
        [Reading(*next(ranked if row.contest else written), w) for row, w in own] for own in inputs
    ]


def best_reading(readings: Sequence[Reading], relevance_weight: float) -> Reading:
    return max(
        readings,
        key=lambda r: (bool(r.text), r.log_confidence + relevance_weight * r.window.relevance),
    )


def _prediction(answerer: Answerer, example: Example, best: Reading) -> ScoredAnswer:
    wording, text = answerer.encoder.wording, best.text
    em, f1 = Scorer(answerer.decoding.scoring, wording.ranks and bool(wording.options(example)))(
        text, example.answers
    )
    # A label such as True is a verdict on the context, and no place in it.
    span = None if text in wording.labels else find_span(text, example.context, *best.window[:2])
    confidence = min(1.0, math.exp(best.log_confidence))
    span = span and example.span_as_written(*span)
    scored = (example.answers, em, f1, confidence, span, origin_of(example))
    return ScoredAnswer(example.id, example.question, text, *scored)


def _generate(
    answerer: Answerer, rows: Sequence[Encoded], backbone: Backbone
) -> list[tuple[str, float]]:
    own, encoder, wording = answerer.decoding, answerer.encoder, answerer.encoder.wording
    decoding = Decoding(
        # The paper counts the decoder's start token in its 20, which leaves 19 new ones.
        (answerer.answer_tokens or encoder.answer_length(rows)) - 1,
        *(own.beams, own.length_penalty, own.no_repeat_ngram),
        stop_tokens=(encoder.end_token,) if wording.chat else (),
        must_write=answerer.abstain_below is not None,
    )

    def write(inputs: Sequence[Tokens]) -> list[Written]:
        return in_batches(
            *(backbone, answerer.prompt, encoder.place, inputs),
            *(own.beams, own.beams, lambda _, queries: backbone.write(queries, decoding)),
        )

    inputs = [row.input for row in rows]
    answers = recalled(backbone, answerer.prompt, (encoder.place, decoding), inputs, write)
    found = []
    for row, (tokens, log_probability) in zip(rows, answers, strict=True):
        tokens = before_end(tokens, encoder.end_token, *encoder.tokenizer.other_ends)
        text = wording.answer_text(
            tokens, row.example, tidy=own.tidy_spaces, copies=own.copy_spelling
        )
        text = wording.form(row.example).option_in(text, wording.options(row.example))
        declined = decoding.must_write and declines(text, row.example.context)
        found.append((text, -math.inf if declined else log_probability))
    return found


def _rank(
    answerer: Answerer, contests: Sequence[Contest], backbone: Backbone
) -> list[tuple[str, float]]:
    """The confidence is the best option's share, times the chance that any option is right."""
    requests = [[Request(tokens, one.answers) for tokens in one.inputs] for one in contests]
    abstains, nothing = answerer.abstain_below is not None, ((answerer.encoder.end_token,),)
    silences = [
        [Request(one.inputs[0], nothing)] for one in contests if abstains and one.rule != "verdicts"
    ]
    losses = request_losses(backbone, answerer.prompt, answerer.encoder.place, requests + silences)
    require_finite(torch.stack([own.sum() for own in losses])[:, None])
    found, of_silences = [], islice(losses, len(contests), None)
    for contest, own in zip(contests, losses, strict=False):
        costs = option_costs(contest, own)
        best = best_option(contest, costs)
        confidence = (-costs).log_softmax(0)[best]
        if abstains and contest.rule == "verdicts":
            confidence += torch.nn.functional.logsigmoid(-costs[best])
        elif abstains:
            confidence += (-(-next(of_silences)[0]).expm1()).log()
        found.append((contest.options[best], float(confidence)))
    return found
