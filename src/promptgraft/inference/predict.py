"""Answer questions, by generating or by ranking. One batch may mix the prompts of many tasks."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import torch

from promptgraft.backbones.protocol import (
    Backbone,
    Decoding,
    Query,
    Written,
    before_end,
    require_finite,
)
from promptgraft.data.example import Question
from promptgraft.data.spans import Span, find_span
from promptgraft.inference.abstaining import declines
from promptgraft.inference.batching import in_batches
from promptgraft.inference.groups import jointly
from promptgraft.inference.losses import Scoring, answer_losses
from promptgraft.inference.predictor import Predictor
from promptgraft.inference.ranking import best_option, option_costs
from promptgraft.inference.verification import log_chance_right
from promptgraft.text.encoding import ModelInput
from promptgraft.text.tokens import Tokens
from promptgraft.text.windows import Window

# In nats, for the whole range of relevance. A model is often sure of an answer from a window that
# has nothing to do with the question, so its confidence alone chooses badly.
RELEVANCE_WEIGHT = 4.0

Requests = Sequence[tuple[Predictor, Question]]


class Prediction(NamedTuple):
    answer: str | None  # None says that there is no answer.
    confidence: float  # In its best answer, from 0 to 1.
    span: Span | None  # The answer's characters in the context, if it is there.
    withheld: str | None = None  # Its best answer, if the threshold held that back.


class Reading(NamedTuple):
    """The answer from one window."""

    text: str
    log_confidence: float
    window: Window


class Pass(NamedTuple):
    """One window of one request."""

    predictor: Predictor
    read: ModelInput
    window: Window


class _Prompted(NamedTuple):
    predictor: Predictor
    read: ModelInput
    prompt: torch.Tensor

    def query(self, tokens: Tokens) -> Query:
        return Query(self.prompt, tokens, self.predictor.encoder.place)


def predict(requests: Requests, backbone: Backbone) -> list[Prediction]:
    """A server takes the same three steps, with batches of its own in the second."""
    return conclude(requests, read(requests, backbone), backbone)


def read(requests: Requests, backbone: Backbone) -> list[list[Reading]]:
    """Each question's answer from each window that is read."""
    passes = passes_of(requests)
    readings = iter(read_passes([*chain(*passes)], backbone))
    return [[*islice(readings, len(of_request))] for of_request in passes]


def passes_of(requests: Requests) -> list[list[Pass]]:
    """It needs no model, and raises every error that a question can cause."""
    found: dict[int, list[Pass]] = {}
    for predictor, numbers in _by_predictor(requests).items():
        readings = predictor.encoder.readings([requests[number][1] for number in numbers])
        for number, of_question in zip(numbers, readings, strict=True):
            found[number] = [Pass(predictor, *reading) for reading in of_question]
    return [found[number] for number in range(len(requests))]


def read_passes(passes: Sequence[Pass], backbone: Backbone) -> list[Reading]:
    found: dict[int, Reading] = {}

    def run(prompted: Mapping[int, _Prompted], model: Backbone) -> None:
        by_decoding: dict[Decoding | None, list[int]] = {}
        for number, one in prompted.items():
            decoding = None if one.read.ranking else _decoding(one.predictor)
            by_decoding.setdefault(decoding, []).append(number)
        for decoding, numbers in by_decoding.items():
            alike = [prompted[number] for number in numbers]
            answers = _generate(alike, decoding, model) if decoding else _rank(alike, model)
            for number, answer in zip(numbers, answers, strict=True):
                found[number] = Reading(*answer, passes[number].window)

    on_frozen_model: dict[int, _Prompted] = {}
    for predictor, numbers in _by_predictor(passes).items():
        model, prompt = predictor.adaptation(backbone)
        prompted = {n: _Prompted(predictor, passes[n].read, prompt) for n in numbers}
        if model is backbone:
            on_frozen_model |= prompted
        else:
            run(prompted, model)
    run(on_frozen_model, backbone)
    return [found[number] for number in range(len(passes))]


def conclude(
    requests: Requests, readings: Sequence[Sequence[Reading]], backbone: Backbone
) -> list[Prediction]:
    best = [best_reading(of_request, RELEVANCE_WEIGHT) for of_request in readings]
    for predictor, numbers in _by_predictor(requests).items():
        numbers = [n for n in numbers if _is_verified(*requests[n])]
        if numbers:
            answers = [(requests[n][1], best[n].text, best[n].window) for n in numbers]
            model = predictor.adaptation(backbone).model
            for n, chance in zip(
                numbers, log_chance_right(predictor.encoder, answers, model), strict=True
            ):
                best[n] = best[n]._replace(log_confidence=chance)
    return [_prediction(*request, one) for request, one in zip(requests, best, strict=True)]


def best_reading(readings: Sequence[Reading], relevance_weight: float) -> Reading:
    return max(
        readings,
        key=lambda r: (bool(r.text), r.log_confidence + relevance_weight * r.window.relevance),
    )


def _by_predictor(requests: Requests | Sequence[Pass]) -> dict[Predictor, list[int]]:
    numbers: dict[Predictor, list[int]] = {}
    for number in range(len(requests)):
        numbers.setdefault(requests[number][0], []).append(number)
    return numbers


def _is_verified(predictor: Predictor, question: Question) -> bool:
    wording = predictor.encoder.wording
    written_from_context = bool(question.context) and not wording.options(question)
    return predictor.abstain_below is not None and wording.layout.verifies and written_from_context


def _prediction(predictor: Predictor, question: Question, best: Reading) -> Prediction:
    confidence = min(1.0, math.exp(best.log_confidence))
    if predictor.withholds(confidence):
        return Prediction(None, confidence, None, best.text if confidence else None)
    # A label such as True is a verdict on the context, and no place in it.
    is_label = best.text in predictor.encoder.wording.labels
    span = None if is_label else find_span(best.text, question.context, *best.window[:2])
    return Prediction(best.text, confidence, span and question.span_as_written(*span))


def _decoding(predictor: Predictor) -> Decoding:
    settings, encoder = predictor.decoding, predictor.encoder
    return Decoding(
        # The paper counts the decoder's start token in its 20, which leaves 19 new ones.
        max_new_tokens=predictor.answer_tokens - 1,
        beams=settings.beams,
        length_penalty=settings.length_penalty,
        no_repeat_ngram=settings.no_repeat_ngram,
        stop_tokens=(encoder.end_token,) if encoder.wording.chat else (),
        must_write=predictor.abstain_below is not None,
    )


def _generate(
    passes: Sequence[_Prompted], decoding: Decoding, model: Backbone
) -> list[tuple[str, float]]:
    def write(queries: Sequence[Query]) -> list[Written]:
        beams = decoding.beams
        return in_batches(model, queries, beams, beams, lambda _, some: model.write(some, decoding))

    written = jointly(
        (decoding, id(model)), [one.query(one.read.inputs[0]) for one in passes], write
    )
    found = []
    for one, (tokens, log_probability) in zip(passes, written, strict=True):
        encoder, settings, asked = one.predictor.encoder, one.predictor.decoding, one.read.asked
        tokens = before_end(tokens, encoder.end_token, *encoder.tokenizer.other_ends)
        wording = encoder.wording
        text = wording.answer_text(
            tokens, asked, tidy=settings.tidy_spaces, copies=settings.copy_spelling
        )
        text = wording.option_in(text, asked)
        declined = decoding.must_write and declines(text, asked.context)
        found.append((text, -math.inf if declined else log_probability))
    return found


def _rank(passes: Sequence[_Prompted], model: Backbone) -> list[tuple[str, float]]:
    """The confidence is the best option's share, times the chance that any option is right."""
    rankings = [(one, one.read.ranking) for one in passes if one.read.ranking]
    options = [[(one.query(tokens), r.answers) for tokens in r.inputs] for one, r in rankings]
    silences: list[list[Scoring]] = [
        [(one.query(ranking.inputs[0]), ((one.predictor.encoder.end_token,),))]
        for one, ranking in rankings
        if one.predictor.abstain_below is not None and ranking.rule != "verdicts"
    ]
    losses = answer_losses(model, options + silences)
    require_finite(torch.stack([of_row.sum() for of_row in losses])[:, None])
    found, of_silences = [], iter(losses[len(options) :])
    for (one, ranking), of_options in zip(rankings, losses, strict=False):
        costs = option_costs(ranking, of_options)
        best, abstains = best_option(ranking, costs), one.predictor.abstain_below is not None
        confidence = (-costs).log_softmax(0)[best]
        if abstains and ranking.rule == "verdicts":
            confidence += torch.nn.functional.logsigmoid(-costs[best])
        elif abstains:
            confidence += (-(-next(of_silences)[0]).expm1()).log()
        found.append((ranking.options[best], float(confidence)))
    return found
