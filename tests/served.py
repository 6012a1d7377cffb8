"""Prompts of every kind on two tiny models, for the tests of serving."""

import time

from tiny import FAST, choice_rows, colour_rows

import promptgraft

ROWS = colour_rows(12, seed=7)
LONG = " ".join(row["context"] for row in colour_rows(40)) * 12


def save_prompts(folder, t5, llama):
    rows = colour_rows(24)
    blanks = [row | {"answer": ""} if n % 3 == 0 else row for n, row in enumerate(rows)]
    sheet = [
        {"text": row["context"], "label": "is_red" if n % 2 else "other"}
        for n, row in enumerate(rows)
    ]
    tasks = {
        "colours": (promptgraft.load_task(rows, answer_format="extractive"), t5),
        "choices": (promptgraft.load_task(choice_rows(24)), t5),
        "unsure": (promptgraft.load_task(blanks, answer_format="extractive", abstain=True), t5),
        "sheet": (promptgraft.load_task(sheet), t5),
        "decoder": (promptgraft.load_task(rows, answer_format="extractive"), llama),
    }
    for seed, (name, (task, model)) in enumerate(tasks.items()):
        settings = FAST | {"max_input_tokens": 200}
        out = folder / f"{name}.safetensors"
        promptgraft.train(task, out, model=model, settings=settings, seed=seed, baselines=False)
    return folder


def questions_for(name):
    if name == "sheet":
        return [{"context": row["context"]} for row in ROWS]
    rows = choice_rows(12) if name == "choices" else [*ROWS[1:], ROWS[0] | {"context": LONG}]
    return [{key: value for key, value in row.items() if key != "answer"} for row in rows]


def as_ask_gives(folder, name, model):
    rows = [{"text": row["context"]} if name == "sheet" else row for row in questions_for(name)]
    return promptgraft.ask_all(rows, folder / f"{name}.safetensors", model=model)


def eventually(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)
