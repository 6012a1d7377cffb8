"""Score a bare model on COVID-QA's whole articles, and on passages around the answers.

python -m benchmarks.quality.windows MODEL > results.json
"""

import argparse
import json
import time
from pathlib import Path

import promptgraft
from benchmarks.quality.tasks import SCORING, public_task
from benchmarks.runs import Result, cpu_model
from promptgraft.backbones.protocol import Backbone


def measure(model: Backbone, data: Path) -> Result:
    """Seconds are those of this process's CPU, for all of `evaluate` with a loaded model."""
    found = {}
    for name, folder in (("passages", "covidqa"), ("articles", "covidqa_articles")):
        task, began = public_task(data, folder), time.process_time()
        (result,) = promptgraft.evaluate(task, model=model, settings={"scoring": SCORING}).results
        found[name] = {"rows": len(result.predictions), "seconds": time.process_time() - began}
        found[name] |= {"em": result.em, "f1": result.f1, "f1_interval": result.f1_interval}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quality.windows", description=__doc__
    )
    parser.add_argument("model")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    found = measure(cpu_model(options.model, options.precision), options.data)
    print(json.dumps({"model": options.model, "precision": options.precision, **found}, indent=1))


if __name__ == "__main__":
    main()
