"""Measure the speed tables of docs/results.md."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.llama_server import llama_source
from benchmarks.speed import decoder_scoring, groups, int8, memory, recipe, scoring, steps
from benchmarks.speed.made_up import with_random_weights
from benchmarks.speed.workloads import DECODER, Workload
from benchmarks.tables import Row, Table, add_table_flags, print_tables, versions

# A name's ending is the prompt's length, where that is not 100.
DECODER_TABLES: dict[str, Callable[[Workload], list[Row]]] = {
    "decoder-step": steps.run,
    "decoder-memory": memory.run,
    "decoder-scoring": decoder_scoring.run,
    "decoder-step-20": steps.run,
    "decoder-scoring-20": decoder_scoring.run,
}
TABLES: dict[str, Callable[[Workload], list[Row]]] = {
    "step": steps.run,
    "memory": memory.run,
    "scoring": scoring.run,
    "groups": groups.run,
    "calls": groups.calls,
    **DECODER_TABLES,
    "recipe": lambda workload: recipe.run(workload.data),
    "int8": lambda workload: int8.run(workload.data),
}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add_table_flags(parser, [*TABLES])
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="the data sets' folders"
    )
    parser.add_argument(
        "--prompts",
        type=Path,
        default=Path("../shared/paper/prompts/vanilla"),
        help="the authors' prompts",
    )
    parser.add_argument(
        "--device", default="cpu", choices=["cpu", "cuda"], help="cuda runs in bf16"
    )
    parser.add_argument("--rounds", type=int, help="timed rounds of each contender")
    parser.add_argument(
        "--random-weights",
        action="store_true",
        help="made-up weights and rows of the real ones' shapes, with no download and no data",
    )
    parser.add_argument("--llama-server", help="llama.cpp's server, if it is not on the PATH")
    options = parser.parse_args()
    if not options.random_weights and not (options.data / "squad").is_dir():
        parser.error(f"{options.data} holds no squad folder. Name the data's folder with --data.")
    if options.llama_server and not shutil.which(options.llama_server):
        parser.error(f"{options.llama_server} is not a program that can be run.")
    return options


def _workload(options: argparse.Namespace, name: str) -> Workload:
    t5 = Workload(
        model="google-t5/t5-base",
        data=options.data,
        prompts=options.prompts if options.prompts.is_dir() else None,
        device=options.device,
        rounds=options.rounds or 3,
        scored_rows=32,
    )
    if name == "groups":
        length = groups.CPU_PROMPT if options.device == "cpu" else t5.prompt_length
        return replace(t5, prompts=None, prompt_length=length)
    if name not in DECODER_TABLES:
        return t5
    comparable = options.device == "cpu" and not options.random_weights
    server = shutil.which(options.llama_server or "llama-server") if comparable else None
    server = server if llama_source() else None
    if "scoring" in name and not server:
        needs = "the CPU, real weights, the converter, and its place on the PATH or --llama-server"
        print(f"llama-server is left out. It needs {needs}.", file=sys.stderr)
    length = 20 if name.endswith("-20") else 100
    return replace(t5, model=DECODER, decoder_only=True, prompt_length=length, llama_server=server)


def _measured(options: argparse.Namespace, name: str) -> Table:
    workload = _workload(options, name)
    setup = _described(workload, options.random_weights) | versions()
    with tempfile.TemporaryDirectory() as folder:
        if options.random_weights:
            workload = with_random_weights(workload, Path(folder))
        return Table(name, setup, TABLES[name](workload))


def _described(workload: Workload, random_weights: bool) -> Row:
    on_gpu = workload.device == "cuda"
    trained = workload.prompts and not random_weights
    t5_prompts = "trained" if trained else "untrained"
    return {
        "model": workload.model + ("'s shape, with random weights" if random_weights else ""),
        "prompt_length": workload.prompt_length,
        "scoring_prompts": "written" if workload.decoder_only else t5_prompts,
        "device": torch.cuda.get_device_name()
        if on_gpu
        else torch.cpu.get_capabilities()["cpu_name"],
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "rounds": workload.rounds,
    }


def main() -> None:
    options = _options()
    tables = (_measured(options, name) for name in options.only)
    print_tables(tables, options.json, options.save)


if __name__ == "__main__":
    main()
