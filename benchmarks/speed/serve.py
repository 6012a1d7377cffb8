"""`serve` under load, beside `eval` and a batching server with a LoRA for each task.

    python -m benchmarks.quality.one_command --method select --rows 8 --draw 0
    python -m benchmarks.speed.serve speed
    python -m benchmarks.speed.serve memory

The first command trains the three jobs' prompts. Run `speed` alone. The clients share the cores.
"""

import argparse
import http.client
import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import torch

import promptgraft
from benchmarks.quality.one_command import SELECT, Cell, prompt_file, rows_of
from benchmarks.quality.tasks import FLAN_T5, JOBS
from benchmarks.runs import Result, cpu_model
from promptgraft.data.example import Example
from promptgraft.data.splits import in_random_order, sample
from promptgraft.evaluation.held_out import score_answers
from promptgraft.inference.saved_prompts import answering_recipe, laid_out_for, predictor_of
from promptgraft.outputs import write_atomically
from promptgraft.prompts.files import write_prompt

RESULTS = Path(__file__).parent / "results"
_CLIENTS, _PROMPTS, _LONE_ROWS, _ROUNDS = 16, 100, 15, 2
_MIXED_ROWS = 100
_SMALL_MODEL, _REQUESTS, _PARTS = "google/flan-t5-small", 10_000, 10

Body = dict[str, Any]


class Server(NamedTuple):
    address: str
    process: psutil.Process

    def call(self, path: str, body: Body | None = None) -> Body:
        connection = http.client.HTTPConnection(self.address, timeout=600)
        connection.request("POST" if body else "GET", path, body and json.dumps(body).encode())
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            return json.load(response)

    def load(self, bodies: Sequence[Body], clients: int = _CLIENTS) -> tuple[float, list[Body]]:
        """The seconds, and the replies. Each client asks again as soon as it is answered."""
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            replies = [*pool.map(lambda body: self.call("/answer", body), bodies)]
        return time.perf_counter() - began, replies

    def megabytes(self) -> float:
        return round(self.process.memory_info().rss / 1e6, 1)


@contextmanager
def _started(*arguments: object) -> Iterator[Server]:
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().partition("http://")[2].partition(". ")[0]
            yield Server(address, psutil.Process(process.pid))
        finally:
            process.terminate()


def _body(prompt: str, row: Example) -> Body:
    return {"prompt": prompt, "question": row.question, "context": row.context}


def _cell(job: str) -> Cell:
    return Cell("flan-t5-base", job, SELECT, 8, 0)


def speed(data: Path, folder: Path) -> Result:
    model, rows, predictors = cpu_model(FLAN_T5), {}, {}
    for job in JOBS:
        rows[job] = sample(rows_of(data, _cell(job))[1], _PROMPTS, 0)
        prompt = promptgraft.load_prompt(
            shutil.copy(prompt_file(_cell(job)), folder / f"{job}0.safetensors")
        )
        recipe = answering_recipe(prompt, None, None)
        laid_out = laid_out_for(prompt, rows[job], None, recipe, None)
        predictors[job] = predictor_of(prompt, model.tokenizer, *laid_out)
    mixed = in_random_order([(job, row) for job in JOBS for row in rows[job]], "mixed")[
        :_MIXED_ROWS
    ]
    ours = [_body(f"{job}{n % (_PROMPTS // len(JOBS))}", row) for n, (job, row) in enumerate(mixed)]
    seconds: dict[str, list[float]] = defaultdict(lambda: [0.0] * _ROUNDS)
    answers, equal = {}, []

    with _started("promptgraft", "serve", folder, "--port", 0, "--device", "cpu") as server:
        server.load([_body(f"{job}0", row) for job, row in mixed[: 2 * _CLIENTS]])
        before = server.megabytes()
        for job, number in ((job, number) for job in JOBS for number in range(1, _PROMPTS)):
            hidden = shutil.copy(prompt_file(_cell(job)), folder / ".copy")
            Path(hidden).rename(folder / f"{job}{number}.safetensors")
        while len(server.call("/prompts")["prompts"]) < _PROMPTS * len(JOBS):
            time.sleep(1)
        each = (server.megabytes() - before) / ((_PROMPTS - 1) * len(JOBS))
        for turn, job in ((turn, job) for turn in range(_ROUNDS) for job in JOBS):
            began = time.perf_counter()
            scored = score_answers([(predictors[job], row) for row in rows[job]], model)
            seconds["eval"][turn] += time.perf_counter() - began
            answers |= {
                (job, row): one.prediction for row, one in zip(rows[job], scored, strict=True)
            }
            for name, count in [("one prompt", 1), ("100 prompts", _PROMPTS)][:: -1 if turn else 1]:
                bodies = [_body(f"{job}{n % count}", row) for n, row in enumerate(rows[job])]
                took, replies = server.load(bodies)
                seconds[name][turn] += took
                equal += [
                    (a["answer"] or "") == (b.prediction or "")
                    for a, b in zip(replies, scored, strict=True)
                ]
        took, replies = server.load(ours)
        equal += [
            (a["answer"] or "") == (answers[b] or "") for a, b in zip(replies, mixed, strict=True)
        ]
        found = {
            "mixed": took,
            "lone": median(server.load([one], 1)[0] for one in ours[:_LONE_ROWS]),
        }

    def for_lora(task: int, job: str, row: Example) -> Body:
        encoder = predictors[job].encoder
        answer = encoder.target(Example("", "", (answers[job, row],) if answers[job, row] else ()))
        text, tokens = encoder.wording.texts(row)[0][0], len(encoder.answer_tokens([answer])[0])
        return {"prompt": f"task{task}", "text": text, "tokens": tokens}

    with _started("benchmarks.speed.lora_server", FLAN_T5, _PROMPTS) as server:
        theirs = [for_lora(n % _PROMPTS, *one) for n, one in enumerate(mixed)]
        of_three = [for_lora(JOBS.index(one[0]), *one) for one in mixed]
        server.load(of_three[:_CLIENTS])
        for tasks, bodies in {"100 tasks": theirs, "3 tasks": of_three}.items():
            found[f"lora, {tasks}"] = server.load(bodies)[0]
            by_length = [body | {"padding": 2} for body in bodies]
            found[f"lora, {tasks}, by length"] = server.load(by_length)[0]
        found["lora lone"] = median(server.load([one], 1)[0] for one in theirs[:_LONE_ROWS])
    return {
        "threads": torch.get_num_threads(),
        "rows": sum(map(len, rows.values())),
        "mixed rows": len(mixed),
        "seconds": {name: [round(one, 2) for one in turns] for name, turns in seconds.items()}
        | {name: round(one, 3) for name, one in found.items()},
        "answers": len(equal),
        "equal to eval": sum(equal),
        "megabytes for each prompt": round(each, 3),
    }


def memory(data: Path, folder: Path) -> Result:
    """On a smaller model, which runs the same code. No two requests have the same text."""
    task, rows = rows_of(data, _cell("bookings"))
    trained = promptgraft.train(
        task, model=_SMALL_MODEL, settings={"steps": 2, "prompt_length": 10}, baselines=False
    )
    for number in range(_PROMPTS):
        write_prompt(trained.prompt, folder / f"task{number}.safetensors")
    bodies = [_body(f"task{n % _PROMPTS}", rows[n % len(rows)]) for n in range(_REQUESTS)]
    bodies = [one | {"context": f"{n}. {one['context']}"} for n, one in enumerate(bodies)]
    megabytes = []
    with _started("promptgraft", "serve", folder, "--port", 0, "--device", "cpu") as server:
        for part in range(_PARTS):
            server.load(bodies[part * _REQUESTS // _PARTS :][: _REQUESTS // _PARTS])
            megabytes.append(server.megabytes())
    return {"model": _SMALL_MODEL, "requests": _REQUESTS, "megabytes after each tenth": megabytes}


def main() -> None:
    parts = {"speed": speed, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        text = json.dumps(parts[given.part](given.data, Path(folder)), indent=2) + "\n"
    write_atomically(RESULTS / f"serve-{given.part}.json", text.encode())
    print(text)


if __name__ == "__main__":
    main()
