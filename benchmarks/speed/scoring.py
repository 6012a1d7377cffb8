"""T5's 4-beam scoring, against `generate` and CTranslate2."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks.speed.answers import (
    Contender,
    as_eval_does,
    by_generate,
    compare,
    decoding_of,
    plain_backbones,
    stretches,
)
from benchmarks.speed.peers import ctranslate2_generate, export_ctranslate2
from benchmarks.speed.workloads import TASKS, Workload
from benchmarks.tables import Row
from promptgraft.text.encoding import Encoded


def run(workload: Workload) -> list[Row]:
    plain = plain_backbones(workload, "generate")
    reference = plain["generate"]
    engines = {precision: workload.backbone(precision) for precision in workload.precisions}
    prompts = [workload.scoring_prompt(reference, task) for task in TASKS]
    peers = {}
    if workload.device == "cpu":
        with tempfile.TemporaryDirectory() as folder:
            export_ctranslate2(workload.model, torch.cat(prompts), Path(folder))
            peers = {
                precision: ctranslate2_generate(Path(folder), precision, decoding_of(workload))
                for precision in engines
            }

    def peer(precision: str, span: range, rows: Sequence[Encoded]) -> list[str]:
        return [
            reference.tokenizer.decode(tokens, tidy=True) for tokens in peers[precision](span, rows)
        ]

    table = []
    for index, (task, prompt) in enumerate(zip(TASKS, prompts, strict=True)):
        span = range(index * len(prompt), (index + 1) * len(prompt))
        contenders: dict[str, Contender] = {
            name: partial(by_generate, workload, model, prompt) for name, model in plain.items()
        }
        for precision, engine in engines.items():
            contenders[f"promptgraft {precision}"] = as_eval_does(workload, engine, task, prompt)
            if peers:
                contenders[f"CTranslate2 {precision}"] = partial(peer, precision, span)
        # Sorted by length, as a whole run would meet them.
        rows = sorted(workload.rows(reference, task, "test"), key=lambda row: len(row.input))
        table += compare(task, contenders, stretches(workload, task, rows))
    return table
