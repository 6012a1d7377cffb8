"""A decoder-only model's greedy answers, against `transformers` and llama.cpp."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby

import torch

from benchmarks.llama_server import Complete, serving
from benchmarks.speed.answers import (
    Contender,
    as_eval_does,
    by_generate,
    compare,
    decoding_of,
    plain_backbones,
    stretches,
)
from benchmarks.speed.workloads import TASKS, Workload
from benchmarks.tables import Row
from promptgraft.backbones.protocol import Backbone
from promptgraft.text.encoding import Encoded
from promptgraft.text.tokens import Tokens


def run(workload: Workload) -> list[Row]:
    precision = workload.precisions[0]
    plain, engine = plain_backbones(workload, "generate"), workload.backbone(precision)
    prefix, prompt = _written_prompt(workload, engine)
    program, new_tokens = workload.llama_server, decoding_of(workload).max_new_tokens
    table = []
    with serving(program, workload.model, prefix, new_tokens) if program else nullcontext() as ask:
        for task in TASKS:
            contenders: dict[str, Contender] = {
                name: partial(by_generate, workload, model, prompt) for name, model in plain.items()
            }
            contenders[f"promptgraft {precision}"] = as_eval_does(workload, engine, task, prompt)
            if ask:
                contenders["llama-server fp32"] = partial(_by_server, ask)
            table += compare(task, contenders, _rounds(workload, engine, task))
    return table


def _written_prompt(workload: Workload, backbone: Backbone) -> tuple[Tokens, torch.Tensor]:
    """The end of some solved training rows, as tokens and as their embeddings. So the server,
    which takes no soft prompt, is given the same input, and answers are as short as real ones."""
    rows = workload.rows(backbone, "wq", "train")[: workload.prompt_length]
    (new_line,) = backbone.tokenizer.tokenize(["\n"])
    tokens = [token for row in rows for token in (*row.input, *row.target[:-1], *new_line.ids)]
    prefix = tokens[-workload.prompt_length :]
    return tuple(prefix), backbone.token_embeddings()[prefix].float()


def _rounds(workload: Workload, backbone: Backbone, task: str) -> list[Sequence[Encoded]]:
    """In the file's order, so that a context comes with its questions, as in a whole run."""
    parts = stretches(workload, task, workload.task(task).splits["test"])
    return [workload.encode(backbone, task, part).rows["test"] for part in parts]


def _by_server(complete: Complete, rows: Sequence[Encoded]) -> list[str]:
    groups = groupby(rows, key=lambda row: row.example.context or row.example.question)
    return complete([[row.input for row in group] for _, group in groups])
