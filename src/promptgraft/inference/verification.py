"""Ask the bare model whether an answer is right, given the sentence that it stands in.

The original T5 is nearly as sure of an answer to an unanswerable question as of any other. But it
was also trained to judge proposed answers, and that tells the two apart.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.data.example import Question
from promptgraft.data.spans import find_span
from promptgraft.inference.losses import answer_losses
from promptgraft.inference.predictor import bare
from promptgraft.inference.ranking import option_costs
from promptgraft.text.encoding import Encoder
from promptgraft.text.layouts import TRUTH
from promptgraft.text.windows import Window

_SENTENCE_END = re.compile(r"[.!?](?=\s|$)")


def log_chance_right(
    encoder: Encoder, answers: Sequence[tuple[Question, str, Window]], backbone: Backbone
) -> list[float]:
    wording = replace(encoder.wording, labels=TRUTH, ranks=True)
    judge = replace(
        encoder, wording=wording, rank_by="total", max_answer_tokens=None, max_windows=None
    )
    questions = [
        Question(row.id, row.question, _evidence(row.context, text, window), candidate=text)
        for row, text, window in answers
    ]
    rankings = [read.ranking for ((read, _),) in judge.readings(questions) if read.ranking]
    nothing = bare(backbone).prompt
    losses = answer_losses(backbone, [[(Query(nothing, r.inputs[0]), r.answers)] for r in rankings])
    return [float((-one.double()).log_softmax(0)[0]) for one in map(option_costs, rankings, losses)]


def _evidence(context: str, answer: str, window: Window) -> str:
    """The answer's sentence or, if it has no place, all that was read."""
    start, stop = window.start, window.stop
    if span := find_span(answer, context, start, stop):
        ends = [found.end() for found in _SENTENCE_END.finditer(context, start, stop)]
        start = max((end for end in ends if end <= span[0]), default=start)
        stop = min((end for end in ends if end >= span[1]), default=stop)
    return context[start:stop].strip()
