"""Ask the bare model whether an answer is right, given the sentence that it stands in.

The original T5 is nearly as sure of an answer to an unanswerable question as of any other. But it
was also trained to judge proposed answers, and that tells the two apart.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.data.spans import find_span
from promptgraft.inference.losses import Request, request_losses
from promptgraft.inference.ranking import option_costs
from promptgraft.text.encoding import Encoder
from promptgraft.text.layouts import TRUTH
from promptgraft.text.windows import Window

_SENTENCE_END = re.compile(r"[.!?](?=\s|$)")


def log_chance_right(
    encoder: Encoder, answers: Sequence[tuple[Example, str, Window]], backbone: Backbone
) -> list[float]:
    wording = replace(encoder.wording, labels=TRUTH, ranks=True)
    judge = replace(
        encoder, wording=wording, rank_by="total", max_answer_tokens=None, max_windows=None
    )
    questions = [
        Example(row.id, row.question, (), _evidence(row.context, text, window), candidate=text)
        for row, text, window in answers
    ]
    contests = [row.contest for row in judge.encode(questions) if row.contest]
    requests = [[Request(one.inputs[0], one.answers)] for one in contests]
    losses = request_losses(backbone, torch.zeros(0, backbone.identity.width), 0, requests)
    costs = map(option_costs, contests, losses)
    return [float((-own.double()).log_softmax(0)[0]) for own in costs]


def _evidence(context: str, answer: str, window: Window) -> str:
    """The answer's sentence or, if it has no place, all that was read."""
    start, stop = window.start, window.stop
    if span := find_span(answer, context, start, stop):
        ends = [found.end() for found in _SENTENCE_END.finditer(context, start, stop)]
        start = max((end for end in ends if end <= span[0]), default=start)
        stop = min((end for end in ends if end >= span[1]), default=stop)
    return context[start:stop].strip()
