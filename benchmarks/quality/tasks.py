"""The public data sets that defaults are chosen on, read as their makers' files need."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import promptgraft
from promptgraft.data.example import Example
from promptgraft.data.splits import sample, split_lone_file
from promptgraft.settings import ScoringRule

# The stored figures were scored under this rule, which is not the product's default. To change it,
# measure each table again as a whole.
SCORING: ScoringRule = "unicode"
SOURCES = (
    *("siqa", "cosmosqa", "commonsenseqa", "arc_easy", "boolq", "strategyqa"),
    *("wq", "nq_open", "squad", "squad2", "ropes"),
)
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = ("contracts", "bookings", "banking")
OLDER_TASKS = ("bioasq", "tweetqa", "policyqa", "covidqa", "pubmedqa", "openbookqa")
SHEETS = ("route", "due")
TITLES = {
    **{"contracts": "Contracts", "bookings": "Bookings", "banking": "Banking"},
    **{"bioasq": "BioASQ", "tweetqa": "TweetQA", "policyqa": "PolicyQA"},
    **{"covidqa": "COVID-QA", "pubmedqa": "PubMedQA", "openbookqa": "OpenBookQA"},
}
FLAN_T5, T5 = "google/flan-t5-base", "google-t5/t5-base"
_CONTEXTS = {
    "ropes": ["background", "situation"],
    "strategyqa": "facts",
    "openbookqa": "fact1",
    "tweetqa": "Tweet",
}


@cache
def public_task(data: Path, name: str) -> promptgraft.Task:
    columns = {"context": _CONTEXTS[name]} if name in _CONTEXTS else None
    return promptgraft.load_task(data / name, columns=columns)


def short_rows(data: Path, name: str, part: str) -> list[dict[str, Any]]:
    """Of a job, of `snips` or `clinc`, or of one domain of those, as in `clinc/home`."""
    folder, _, domain = name.partition("/")
    lines = gzip.decompress((data / folder / f"{part}.jsonl.gz").read_bytes()).splitlines()
    return [row for row in map(json.loads, lines) if not domain or row["domain"] == domain]


def draw_of(
    data: Path, name: str, rows: int, draw: int, test_rows: int | None
) -> tuple[promptgraft.Task, Sequence[Example]]:
    """Some training rows as a user's lone file, and the test rows."""
    if name in SHEETS or name in OLDER_TASKS:
        if name in SHEETS:
            sheets = data.parent / "inputs/defaults"
            whole = promptgraft.load_task(sheets / f"{name}_train.csv")
            train = whole.unsplit
            held = promptgraft.load_task(sheets / f"{name}_test.csv", abstain=True).unsplit
        else:
            whole = public_task(data, name)
            train, held = whole.splits["train"], whole.splits["test"]
        drawn = sample(train, rows, draw)
        task = replace(whole, splits=split_lone_file(drawn, 0)[0], unsplit=drawn)
        return task, sample(held, test_rows, 0)
    every, test = (short_rows(data, name, part) for part in ("train", "test"))
    abstain = not all(row["answer"] for row in every)
    task = promptgraft.load_task(sample(every, rows, draw), abstain=abstain)
    return task, promptgraft.load_task(sample(test, test_rows, 0), abstain=abstain).unsplit
