"""Score the authors' prompts on whole test sets, for docs/results.md.

    python -m benchmarks.quality.reproduction [NAME ...]

It runs each command whose result is not on record yet.
"""

import json
import subprocess
import sys
from pathlib import Path

RESULTS = Path(__file__).parent / "results" / "reproduction"

_DATA, _PROMPTS = "../shared/data", "../shared/paper/prompts"
COMMANDS = {
    "wq": f"eval {_DATA}/wq --prompt {_PROMPTS}/vanilla/nq_open.pkl"
    f" --prompt {_PROMPTS}/vanilla/wq.pkl",
    "siqa": f"eval {_DATA}/siqa --prompt {_PROMPTS}/vanilla/siqa.pkl",
    "cosmosqa": f"eval {_DATA}/cosmosqa --prompt {_PROMPTS}/vanilla/cosmosqa.pkl",
    "boolq": f"forgetting {_DATA}/boolq --before {_PROMPTS}/vanilla/multirc.pkl"
    f" --after {_PROMPTS}/transfer/multirc--to--boolq.pkl --vanilla {_PROMPTS}/vanilla/boolq.pkl",
    "squad": f"eval {_DATA}/squad --prompt {_PROMPTS}/vanilla/squad.pkl",
}


def main(names: list[str]) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in names or COMMANDS:
        path, command = (
            RESULTS / f"{name}.json",
            f"promptgraft {COMMANDS[name]} --recipe paper --json",
        )
        if path.exists():
            continue
        result = json.loads(subprocess.check_output([sys.executable, "-m", *command.split()]))
        # The examples are the data sets' own text, which is not this project's to publish.
        kept = {key: value for key, value in result.items() if not key.endswith("_examples")}
        record = {"command": command, **kept}
        path.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
