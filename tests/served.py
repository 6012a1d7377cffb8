"""Prompts of every kind on two tiny models, for the tests of serving."""

import http.client
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

from tiny import FAST, choice_rows, colour_rows

import promptgraft
from promptgraft.server.access import KEY_VARIABLE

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


@contextmanager
def serving(folder, log, key=""):
    command = [sys.executable, "-m", "promptgraft", "serve", folder, "--port", "0"]
    with log.open("w") as errors:
        process = subprocess.Popen(
            [*command, "--device", "cpu"],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | {KEY_VARIABLE: key},
        )
    try:
        url = process.stdout.readline().partition(" at ")[2].partition(". ")[0]
        assert url.startswith("http://127.0.0.1:"), log.read_text()

        def call(path, body=None, **headers):
            connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
            content = body if isinstance(body, bytes | None) else json.dumps(body)
            headers = {"Authorization": f"Bearer {key}"} | headers
            connection.request("GET" if body is None else "POST", path, content, headers)
            with connection.getresponse() as response:
                text = response.read().decode()
            connection.close()
            return response.status, text if path == "/metrics" else json.loads(text)

        yield SimpleNamespace(url=url, call=call, process=process, folder=folder, log=log)
    finally:
        process.kill()
        process.communicate()
