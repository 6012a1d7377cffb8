"""4-beam scoring, against `generate` and CTranslate2."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.peers import ctranslate2_generate, export_ctranslate2
from benchmarks.timing import Row, interleave, speed_up
from benchmarks.workloads import RECIPE, TASKS, Workload
from promptgraft.backbones.protocol import Backbone, Decoding, Query
from promptgraft.data.encoding import Encoded
from promptgraft.tuning.answering import Answerer, answer
from promptgraft.tuning.task_data import make_encoder

Contender = Callable[[Sequence[Encoded]], list[str]]

_GENERATE_BATCH = 16


class _Timed(NamedTuple):
    seconds: list[float]  # For each round.
    answers: list[str]


def _plain(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> list[str]:
    decoding = Decoding(
        19, RECIPE.decoding.beams, RECIPE.decoding.length_penalty, RECIPE.decoding.no_repeat_ngram
    )
    queries = [Query(prompt.to(backbone.device), row.input) for row in rows]
    return [
        backbone.tokenizer.decode(tokens, tidy=True)
        for first in range(0, len(rows), _GENERATE_BATCH)
        for tokens in backbone.generate(queries[first : first + _GENERATE_BATCH], decoding)
    ]


def _own(backbone: Backbone, prompt: torch.Tensor, rows: Sequence[Encoded]) -> list[str]:
    answerer = Answerer(prompt, make_encoder(backbone.tokenizer, None, RECIPE), RECIPE.decoding)
    return [one.prediction for one in answer(answerer, [row.example for row in rows], backbone)]


def run(workload: Workload) -> list[Row]:
    reference = workload.backbone(workload.precisions[0], "transformers")
    engines = {precision: workload.backbone(precision) for precision in workload.precisions}
    prompts = [workload.scoring_prompt(reference, task) for task in TASKS]
    peers = {}
    if workload.device == "cpu":
        with tempfile.TemporaryDirectory() as folder:
            export_ctranslate2(workload.model, torch.cat(prompts), Path(folder))
            peers = {
                precision: ctranslate2_generate(Path(folder), precision) for precision in engines
            }

    def peer(precision: str, span: range, rows: Sequence[Encoded]) -> list[str]:
        return [
            reference.tokenizer.decode(tokens, tidy=True) for tokens in peers[precision](span, rows)
        ]

    results = {}
    for index, (task, prompt) in enumerate(zip(TASKS, prompts, strict=True)):
        span = range(index * len(prompt), (index + 1) * len(prompt))
        answerers: dict[str, Contender] = {"generate": partial(_plain, reference, prompt)}
        for precision, engine in engines.items():
            answerers[f"promptgraft {precision}"] = partial(_own, engine, prompt)
            if peers:
                answerers[f"CTranslate2 {precision}"] = partial(peer, precision, span)
        results[task] = _time_task(answerers, workload.rows(reference, task, "test"), workload)
    squad, wq = results.values()
    results["both"] = {
        name: _Timed(
            [a + b for a, b in zip(squad[name].seconds, wq[name].seconds, strict=True)],
            squad[name].answers + wq[name].answers,
        )
        for name in squad
    }
    return [
        {
            "task": task,
            "contender": name,
            **speed_up(timed["generate"].seconds, own.seconds),
            "same_answers": sum(map(str.__eq__, own.answers, timed["generate"].answers)),
            "of": len(own.answers),
        }
        for task, timed in results.items()
        for name, own in timed.items()
    ]


def _time_task(
    answerers: dict[str, Contender], rows: Sequence[Encoded], workload: Workload
) -> dict[str, _Timed]:
    # Each round is a stretch of the length-sorted test set, as a whole run would meet it.
    ordered = sorted(rows, key=lambda row: len(row.input))
    starts = [
        (2 * number + 1) * len(ordered) // (2 * workload.rounds)
        for number in range(workload.rounds)
    ]
    stretches = [ordered[start : start + workload.scored_rows] for start in starts]
    answers: dict[str, list[str]] = {name: [] for name in answerers}

    def take_turn(name: str, number: int) -> None:
        answers[name] += answerers[name](stretches[number])

    for answerer in answerers.values():
        answerer(ordered[:1])
    seconds = interleave({name: partial(take_turn, name) for name in answerers}, workload.rounds)
    return {name: _Timed(seconds[name], answers[name]) for name in answerers}
