"""Choose the window rules on SQuAD's articles, or measure them on COVID-QA's.

python -m benchmarks.windows choose|measure MODEL > results.json
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean

import promptgraft
from benchmarks.runs import Result, cpu_model
from benchmarks.tasks import public_task
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.spans import holds_answer
from promptgraft.data.splits import sample
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference.predict import best_reading, read
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training.adapters import no_prompt

_QUESTIONS = 250
_MOST_WINDOWS = 4
_WEIGHTS = (0, 1, 2, 4, 8, 16)


def choose(model: Backbone, data: Path) -> Result:
    """F1 for each number of windows and each weight of their relevance."""
    (file,) = (data / "squad").glob("dev*")
    rows = [
        {
            "question": asked["question"],
            "context": text,
            "answers": [a["text"] for a in asked["answers"]],
        }
        for article in json.loads(file.read_bytes())["data"]
        for text in ["\n\n".join(part["context"] for part in article["paragraphs"])]
        for part in article["paragraphs"]
        for asked in part["qas"]
    ]
    task = promptgraft.load_task(sample(rows, _QUESTIONS, 0))
    recipe = RECIPES["default"].override({"max_windows": _MOST_WINDOWS})
    answerer = encode_task(task, model.tokenizer, recipe).answerer(
        no_prompt(model), recipe.decoding
    )
    pairs = [*zip(task.unsplit, read(answerer, task.unsplit, model), strict=True)]

    def f1(count: int, weight: float) -> float:
        texts = ((best_reading(own[:count], weight).text, row.answers) for row, own in pairs)
        return 100 * fmean(Scorer("unicode")(*pair)[1] for pair in texts)

    def recall(count: int) -> float:
        return 100 * fmean(
            any(
                holds_answer(row.context[slice(*one.window[:2])], row.answers)
                for one in own[:count]
            )
            for row, own in pairs
        )

    return {
        count: {
            "holds_answer": recall(count),
            "f1": {weight: f1(count, weight) for weight in _WEIGHTS},
        }
        for count in range(1, _MOST_WINDOWS + 1)
    }


def measure(model: Backbone, data: Path) -> Result:
    """Seconds are those of this process's CPU, for all of `evaluate` with a loaded model."""
    found = {}
    for name, folder in (("passages", "covidqa"), ("articles", "covidqa_articles")):
        task, began = public_task(data, folder), time.process_time()
        (result,) = promptgraft.evaluate(task, model=model).results
        found[name] = {"rows": len(result.predictions), "seconds": time.process_time() - began}
        found[name] |= {"em": result.em, "f1": result.f1, "f1_interval": result.f1_interval}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.windows", description=__doc__)
    parser.add_argument("what", choices=["choose", "measure"])
    parser.add_argument("model")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    work = choose if options.what == "choose" else measure
    found = work(cpu_model(options.model, options.precision), options.data)
    print(json.dumps({"model": options.model, "precision": options.precision, **found}, indent=1))


if __name__ == "__main__":
    main()
