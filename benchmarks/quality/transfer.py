"""Run the study of transfer.toml, and save what its reports found.

    python -m benchmarks.quality.transfer

It can be stopped, and run again. The study file says where the three jobs' data is.
"""

import argparse
import json
import shutil
from pathlib import Path

import promptgraft
from benchmarks.quality.tasks import short_rows
from benchmarks.tables import markdown
from promptgraft.outputs import write_atomically
from promptgraft.studies.score_files import read_scores

_HERE = Path(__file__).parent
STUDY, SAVED = _HERE / "transfer.toml", _HERE / "results/transfer"
_FOLDER, _TRIAL_ROWS = Path("runs/transfer"), Path("runs/transfer-data")


def write_trial_rows(data: Path) -> None:
    for part in ("train", "test"):
        lines = (json.dumps(row) + "\n" for row in short_rows(data, "snips/GetWeather", part))
        write_atomically(_TRIAL_ROWS / f"weather/{part}.jsonl", "".join(lines).encode())
        sheet = data.parent / f"inputs/defaults/due_{part}.csv"
        write_atomically(_TRIAL_ROWS / f"due/{part}.csv", sheet.read_bytes())


def table() -> str:
    """A star marks a gain or a loss that the report calls clear."""
    whole, lines = read_scores(SAVED / "scores.csv", "em"), []
    for size, results in whole.sizes.items():
        gains = json.loads((SAVED / f"summary-{size}.json").read_text())["gains"]
        by_pair = {(gain["source"], gain["target"]): gain for gain in gains}
        fresh = (f"{results.score('vanilla', None, target):.1f}" for target in results.targets)
        lines.append([str(size), "A fresh prompt", *fresh])
        for source in results.sources:
            cells = [by_pair[source, target] for target in results.targets]
            texts = [
                f"{c['gain']:+z.1f}" + "\\*" * (c["verdict"] != "no clear effect") for c in cells
            ]
            lines.append([str(size), f"Gain from `{source}`", *texts])
    return markdown(["Rows", "Start", *map(str.title, whole.targets)], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    write_trial_rows(parser.parse_args().data)
    study = promptgraft.run_study(STUDY, _FOLDER, device="cpu")
    # The report's page quotes test rows, and so is not saved.
    write_atomically(SAVED / "scores.csv", (_FOLDER / "scores.csv").read_bytes())
    for size in study.manifest.train_rows:
        found = promptgraft.report(_FOLDER, out := _FOLDER / f"report-{size}", train_rows=size)
        kept = {key: found.summary[key] for key in found.summary.keys() - {"files", "warnings"}}
        text = json.dumps(kept, sort_keys=True) + "\n"
        write_atomically(SAVED / f"summary-{size}.json", text.encode())
        shutil.copy(out / "figures/fig1a-transferability.svg", SAVED / f"gains-{size}.svg")
    print(table())


if __name__ == "__main__":
    main()
