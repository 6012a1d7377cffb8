"""What the scoring tables share: the contenders' turns, and whether their answers agree."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch

from benchmarks.kernels import use_engine_kernels
from benchmarks.scoring import scored_answers
from benchmarks.speed.timing import interleave, speed_ups
from benchmarks.speed.workloads import Workload
from benchmarks.tables import Row
from promptgraft.backbones.plain import PlainModel
from promptgraft.backbones.protocol import Backbone, Decoding, Query
from promptgraft.inference.predictor import prompted_by
from promptgraft.text.encoding import Encoded

Contender = Callable[[Sequence[Encoded]], list[str]]

_GENERATE_BATCH = 16


def plain_backbones(workload: Workload, name: str) -> dict[str, Backbone]:
    """`transformers` as it comes and, on a CPU, with the engine's matrix kernels."""
    found = {name: workload.backbone(workload.precisions[0], "transformers")}
    if workload.device == "cpu":
        stronger = workload.backbone("fp32", "transformers")
        use_engine_kernels(stronger.model)
        found[f"{name}, same kernels"] = stronger
    return found


def decoding_of(workload: Workload) -> Decoding:
    settings, length = workload.recipe.decoding, workload.recipe.limits.max_answer_tokens
    return Decoding(length - 1, settings.beams, settings.length_penalty, settings.no_repeat_ngram)


def by_generate(
    workload: Workload, backbone: PlainModel, prompt: torch.Tensor, rows: Sequence[Encoded]
) -> list[str]:
    """In batches of like length."""
    order = sorted(range(len(rows)), key=lambda index: len(rows[index].input))
    queries = [Query(prompt.to(backbone.device), rows[index].input) for index in order]
    found = [
        backbone.tokenizer.decode(tokens, tidy=workload.recipe.decoding.tidy_spaces)
        for first in range(0, len(rows), _GENERATE_BATCH)
        for tokens in backbone.generate(
            queries[first : first + _GENERATE_BATCH], decoding_of(workload)
        )
    ]
    return [text for _, text in sorted(zip(order, found, strict=True))]


def as_eval_does(
    workload: Workload, backbone: Backbone, task: str, prompt: torch.Tensor
) -> Contender:
    data = workload.encode(backbone, task, workload.task(task).splits["test"][:1])
    decoding, adaptation = workload.recipe.decoding, prompted_by(prompt)
    return lambda rows: [
        one.prediction for one in scored_answers(data, decoding, rows, adaptation, backbone)
    ]


def stretches(workload: Workload, task: str, rows: Sequence) -> list[Sequence]:
    """Each round's neighbouring rows, evenly spread. SQuAD's are long, so it has half as many."""
    count, rounds = workload.scored_rows // (2 if task == "squad" else 1), workload.rounds
    starts = [(2 * number + 1) * len(rows) // (2 * rounds) for number in range(rounds)]
    return [rows[start : start + count] for start in starts]


def compare(
    task: str, contenders: Mapping[str, Contender], rounds: Sequence[Sequence[Encoded]]
) -> list[Row]:
    """Speed and answers are against the first contender's."""
    by_round: dict[tuple[str, int], list[str]] = {}

    def take_turn(name: str, number: int) -> None:
        by_round[name, number] = contenders[name](rounds[number])

    for contender in contenders.values():
        contender(rounds[-1][-1:])  # Warms up.
    seconds = interleave({name: partial(take_turn, name) for name in contenders}, len(rounds))
    answers = {
        name: [text for number in range(len(rounds)) for text in by_round[name, number]]
        for name in contenders
    }
    expected = next(iter(answers.values()))
    return [
        {
            **row,
            "same_answers": sum(map(str.__eq__, answers[row["contender"]], expected)),
            "of": len(expected),
        }
        for row in speed_ups(task, seconds)
    ]
