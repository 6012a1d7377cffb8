"""Print the measured tables of the docs."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import claims, cluster, guard, int8, memory, racing, recipe, scoring, steps
from benchmarks.timing import Row
from benchmarks.workloads import Workload, with_random_weights

# These take their model and data from a study file, and nothing from the flags.
STUDY_TABLES: dict[str, Callable[[Workload], list[Row]]] = {
    "racing": lambda _: racing.run(),
    "guard-tuning": lambda _: guard.tune(),
    "guard": lambda _: guard.run(),
    "between-targets": lambda _: claims.between_targets(racing.results_of()),
    "predictors": lambda _: claims.predictors(racing.results_of()),
    "source-size": lambda _: claims.source_size(racing.results_of()),
    "evidence": lambda _: claims.evidence(racing.results_of()),
}
TABLES: dict[str, Callable[[Workload], list[Row]]] = {
    "step": steps.run,
    "memory": memory.run_step,
    "scoring": scoring.run,
    "scaling": memory.run_scaling,
    "recipe": lambda workload: recipe.run(workload.data),
    "int8": lambda workload: int8.run(workload.data),
    **STUDY_TABLES,
    "loading": memory.run_loading,
    "overhead": cluster.run_overhead,
    "projection": cluster.run_projection,
}
SPEED_TABLES = ["step", "memory", "scoring", "scaling"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, help="the tables to make")
    parser.add_argument("--quick", action="store_true", help="the speed tables, on t5-small")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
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
        "--random-weights", action="store_true", help="t5-base's shape, with no download"
    )
    options = parser.parse_args()
    if not (options.data / "squad").is_dir():
        parser.error(f"{options.data} holds no squad folder. Name the data's folder with --data.")

    workload = Workload(
        model="google-t5/t5-small" if options.quick else "google-t5/t5-base",
        data=options.data,
        prompts=options.prompts if options.prompts.is_dir() and not options.quick else None,
        device=options.device,
        rounds=options.rounds or (1 if options.quick else 3),
        scored_rows=16 if options.quick else 32,
    )
    names = options.only or (SPEED_TABLES if options.quick else [*TABLES])
    setup = _versions()
    if not STUDY_TABLES.keys() >= set(names):
        setup = _described(workload, options.random_weights) | setup
    report: dict[str, object] = {"setup": setup}
    if not options.json:
        print(setup)
    with tempfile.TemporaryDirectory() as folder:
        if options.random_weights:
            workload = with_random_weights(workload, Path(folder))
        for name in names:
            report[name] = rows = TABLES[name](workload)
            print(
                _markdown(name, rows), file=sys.stderr if options.json else sys.stdout, flush=True
            )
    if options.json:
        print(json.dumps(report, indent=1))


def _described(workload: Workload, random_weights: bool) -> Row:
    on_gpu = workload.device == "cuda"
    return {
        "model": "random weights of t5-base's shape" if random_weights else workload.model,
        "scoring_prompts": "trained" if workload.prompts and not random_weights else "untrained",
        "device": torch.cuda.get_device_name()
        if on_gpu
        else torch.cpu.get_capabilities()["cpu_name"],
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "rounds": workload.rounds,
    }


def _versions() -> Row:
    return {package: version(package) for package in ("torch", "transformers", "peft")}


def _markdown(name: str, rows: list[Row]) -> str:
    def line(cells: list[object]) -> str:
        return (
            "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |"
        )

    header: list[object] = [key.replace("_", " ") for key in rows[0]]
    body = [line(list(row.values())) for row in rows]
    return "\n".join([f"\n## {name}\n", line(header), "|---" * len(header) + "|", *body])


if __name__ == "__main__":
    main()
