"""Models are loaded once, and each result is kept on disk, so long work can be resumed."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import promptgraft
from promptgraft.backbones.protocol import Backbone
from promptgraft.outputs import write_atomically
from promptgraft.training.keys import RESULTS_VERSION

_FOLDER = Path(f"runs/benchmarks/version-{RESULTS_VERSION}")

Result = dict[str, Any]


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
