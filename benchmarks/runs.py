"""Models are loaded once, and each result is kept on disk, so long work can be resumed."""

import argparse
import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import promptgraft
from promptgraft.backbones.protocol import Backbone
from promptgraft.outputs import write_atomically
from promptgraft.training.keys import RESULTS_VERSION

_FOLDER = Path(f"runs/benchmarks/version-{RESULTS_VERSION}")

Result = dict[str, Any]
_Run = TypeVar("_Run", bound=NamedTuple)


@cache
def cpu_model(name: str, precision: str = "fp32") -> Backbone:
    return promptgraft.load_model(name, device="cpu", precision=precision)


def remembered(name: str, what: object, run: Callable[[], Result]) -> Result:
    return kept_at(cache_path(name, what), run)


def kept_at(path: Path, run: Callable[[], Result]) -> Result:
    if not path.exists():
        write_atomically(path, json.dumps(run()).encode())
    result: Result = json.loads(path.read_text())
    return result


def cache_path(name: str, what: object) -> Path:
    key = json.dumps(what, sort_keys=True)
    return _FOLDER / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def chosen_by_flags(every: Iterable[_Run], description: str | None) -> tuple[Path, list[_Run]]:
    """The data's folder, and the runs that the command line keeps. Each field is a flag."""
    runs, parser = [*every], argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    for field, kind in type(runs[0]).__annotations__.items():
        parser.add_argument(f"--{field}", nargs="+", type=kind, help="Only these.")
    given = vars(parser.parse_args())
    return given["data"], [
        run for run in runs if all(v in (given[k] or [v]) for k, v in run._asdict().items())
    ]
