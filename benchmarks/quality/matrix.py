"""Run the source-by-target study, and save its report's tables.

    python -m tools.build_sources DATA squad-350
    python -m benchmarks.quality.matrix

`claims`, `racing` and `guard` read the same study. It can be stopped, and run again. The study file
says where the data is.
"""

import shutil
from functools import cache
from pathlib import Path

import promptgraft
from promptgraft.studies.score_files import with_task_facts
from promptgraft.studies.table import Results, study_results

_HERE = Path(__file__).parent
STUDY, FOLDER = _HERE / "matrix.toml", Path("runs/matrix")
SOURCE_FACTS, SAVED = _HERE / "matrix-sources.csv", _HERE / "results/matrix"
_SMALL_SOURCE = Path("runs/sources/squad-350.safetensors")
# The report's page and its examples quote test rows, and so are not saved.
_TABLES = ("forgetting", "gains", "predictors")


@cache
def results() -> Results:
    if not _SMALL_SOURCE.exists():
        raise SystemExit(
            f"{_SMALL_SOURCE} is missing. Run `python -m tools.build_sources DATA squad-350` first."
        )
    return with_task_facts(results_of(STUDY, FOLDER), SOURCE_FACTS)


def results_of(study: Path, folder: Path) -> Results:
    return study_results(promptgraft.run_study(study, folder, device="cpu"))


def main() -> None:
    results()
    report = FOLDER.with_name("matrix-report")
    promptgraft.report(FOLDER, report, tasks=SOURCE_FACTS)
    for path in (FOLDER / "scores.csv", *(report / f"tables/{name}.csv" for name in _TABLES)):
        shutil.copy(path, SAVED)


if __name__ == "__main__":
    main()
