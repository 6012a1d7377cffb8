"""Run the source-by-target study, and save its report's tables.

    python -m benchmarks.quality.matrix

`claims`, `racing` and `guard` read the same study. It can be stopped, and run again. The study file
says where the data is.
"""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import promptgraft
from promptgraft.outputs import write_atomically
from promptgraft.studies.score_files import with_task_facts
from promptgraft.studies.table import Results, study_results
from tools.build_sources import described, trained_on
from tools.source_recipes import KINDS

_HERE = Path(__file__).parent
STUDY, FOLDER = _HERE / "matrix.toml", Path("runs/matrix")
SOURCE_FACTS, SAVED = _HERE / "matrix-sources.csv", _HERE / "results/matrix"
_DATA, _SMALL_SOURCE = Path("../shared/data"), Path("runs/matrix-source/squad-350.safetensors")
# The report's page and its examples quote test rows, and so are not saved.
_TABLES = ("forgetting", "gains", "predictors")


@cache
def results() -> Results:
    train_small_source()
    return with_task_facts(results_of(STUDY, FOLDER), SOURCE_FACTS)


def results_of(study: Path, folder: Path) -> Results:
    return study_results(promptgraft.run_study(study, folder, device="cpu"))


def train_small_source() -> None:
    """The built-in extractive source's recipe, on the first sixteenth of its rows."""
    kind = replace(KINDS["extractive"], rows={"squad": 350})
    _SMALL_SOURCE.parent.mkdir(parents=True, exist_ok=True)
    prompt = trained_on(_DATA, "smollm2", "extractive", kind, _SMALL_SOURCE)
    record = described(_DATA, _SMALL_SOURCE.stem, kind, prompt)
    scores = record.model_dump(include={"train_rows", "held_out_rows", "bare_f1", "f1"})
    write_atomically(SAVED / "squad-350.json", (json.dumps(scores) + "\n").encode())


def main() -> None:
    results()
    report = FOLDER.with_name("matrix-report")
    promptgraft.report(FOLDER, report, tasks=SOURCE_FACTS)
    for path in (FOLDER / "scores.csv", *(report / f"tables/{name}.csv" for name in _TABLES)):
        shutil.copy(path, SAVED)


if __name__ == "__main__":
    main()
