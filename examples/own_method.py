"""Put your own prompt, method and source predictor into a study, without changing promptgraft.

    python examples/own_method.py [MODEL]

It writes into the folder `own-method`, and takes a few minutes.
"""

import csv
import re
import shutil
import sys
from datetime import datetime
from pathlib import Path

import numpy as np

import promptgraft

STUDY = """
seeds = [0, 1]
sources = ["orders", "noise"]
targets = ["deliveries"]
settings = { steps = 16 }
tasks = ["orders.csv", "deliveries"]
prompts = { noise = "noise.safetensors" }
"""
examples, folder = Path(__file__).parent, Path("own-method")
(folder / "deliveries").mkdir(parents=True, exist_ok=True)
shutil.copy(examples / "orders.csv", folder)
shutil.copy(examples / "deliveries.csv", folder / "deliveries/train.csv")
shutil.copy(examples / "more-deliveries.csv", folder / "deliveries/test.csv")
(folder / "study.toml").write_text(STUDY)
model = promptgraft.load_model(sys.argv[1] if sys.argv[1:] else "google/flan-t5-small")

# 1. Your own tensor becomes a source.
words = model.token_embeddings()
noise = np.random.default_rng(0).normal(0, float(words.std()), (20, words.shape[1]))
promptgraft.make_prompt(noise, folder / "noise.safetensors", model=model, overwrite=True)
study = promptgraft.run_study(folder / "study.toml", folder / "study", model=model)

# 2. Your own method answers the test rows. This one takes the last date in a note.
with (folder / "answers.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["kind", "target", "id", "prediction"])
    for row in promptgraft.load_task(folder / "deliveries").splits["test"]:
        dates = re.findall(r"(\d+) ([A-Z][a-z]{2})[a-z]* (\d{4})", row.context)
        last = datetime.strptime(" ".join(dates[-1]), "%d %b %Y").date() if dates else ""
        table.writerow(["last date", "deliveries", row.id, last])


# 3. Your own predictor says how well a source should suit a target. Higher is better.
def closeness(source: np.ndarray, target: np.ndarray) -> float:
    return -float(np.linalg.norm(source.mean(0) - target.mean(0)))


report = promptgraft.report(
    study.folder,
    folder / "report",
    answers=folder / "answers.csv",
    predictors={"closeness": closeness},
)
print(report.page)
