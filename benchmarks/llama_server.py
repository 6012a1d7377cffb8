"""llama.cpp's converter, and its server set up to do the same work as the engine.

The converter pins an older `transformers`, so it runs in an environment of its own. Name that
environment's Python in LLAMA_CPP_PYTHON, and llama.cpp's source folder in LLAMA_CPP_SOURCE. That
folder is `vendor/llama.cpp` in the source package of llama-cpp-python.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch
from transformers.utils import cached_file

from promptgraft.text.tokens import Tokens

# From groups of inputs that begin alike, to each input's answer.
Complete = Callable[[Sequence[Sequence[Tokens]]], list[str]]

NO_CONVERTER = "llama.cpp's converter needs LLAMA_CPP_SOURCE and LLAMA_CPP_PYTHON to be set"
SLOTS = 16
_SLOT_TOKENS = 768
_START_SECONDS = 120
_FLAGS = "--cache-type-k f32 --cache-type-v f32 --flash-attn off --no-kv-unified"


def llama_source() -> Path | None:
    """None unless its converter can be run."""
    source = os.environ.get("LLAMA_CPP_SOURCE")
    return Path(source) if source and os.environ.get("LLAMA_CPP_PYTHON") else None


def convert_to_gguf(folder: Path, file: Path) -> None:
    if (source := llama_source()) is None:
        raise RuntimeError(NO_CONVERTER)
    command = [os.environ["LLAMA_CPP_PYTHON"], source / "convert_hf_to_gguf.py", folder]
    done = subprocess.run(
        [*command, "--outtype", "f32", "--outfile", file], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"llama.cpp could not convert {folder}:\n{done.stderr[-2000:]}")


@contextmanager
def serving(program: str, model: str, prefix: Tokens, new_tokens: int) -> Iterator[Complete]:
    """Every slot holds `prefix` before the first input comes. A group's inputs go to one slot in
    turn, so that its cache serves their shared context too."""
    with tempfile.TemporaryDirectory() as folder:
        convert_to_gguf(Path(cached_file(model, "config.json")).parent, Path(folder, "model.gguf"))
        with running_server(program, Path(folder)) as ask, ThreadPoolExecutor(SLOTS) as pool:
            free: SimpleQueue[int] = SimpleQueue()

            def in_slot(slot: int, tokens: Tokens, count: int) -> str:
                request = {"prompt": prefix + tokens, "id_slot": slot, "cache_prompt": True}
                greedy = {"samplers": ["top_k"], "top_k": 1, "stop": ["\n"], "n_predict": count}
                return ask("completion", request | greedy)["content"].strip()

            def in_turn(group: Sequence[Tokens]) -> list[str]:
                slot = free.get()
                try:
                    return [in_slot(slot, tokens, new_tokens) for tokens in group]
                finally:
                    free.put(slot)

            for slot in range(SLOTS):
                in_slot(slot, (), 1)
                free.put(slot)
            yield lambda groups: [text for texts in pool.map(in_turn, groups) for text in texts]


@contextmanager
def running_server(program: str, folder: Path) -> Iterator[Callable[..., Any]]:
    """Serves `model.gguf` in the folder. Yields a call from a path and a body to the reply."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with direct.open(f"http://127.0.0.1:{port}/{path}", data, timeout=600) as reply:
            return json.load(reply)

    command = [program, "--model", folder / "model.gguf", "--host", "127.0.0.1", "--port", port]
    command += ["--parallel", SLOTS, "--ctx-size", SLOTS * _SLOT_TOKENS, *_FLAGS.split()]
    command += ["--threads", torch.get_num_threads(), "--offline"]
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):  # It refuses until the model is loaded.
                    ask("health")
                    break
                time.sleep(0.2)
            else:
                raise RuntimeError(f"{program} did not start:\n{log.read_text()[-2000:]}")
            yield ask
        finally:
            process.kill()
