"""The rival of `serve`: a batching server on PEFT, with a LoRA for each task.

It has the engine's matrix kernels, and one batch holds the rows of any adapters. It generates
labels, which is quicker for it than ranking them. Its adapters are untrained, and cost what trained
ones would, so each request says how many tokens its answer has. Its `padding`, if it has
one, is how many times as long a text may be and still share its batch.

    python -m benchmarks.speed.lora_server MODEL ADAPTERS
"""

import asyncio
import math
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import peft
import torch
import transformers
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.kernels import use_engine_kernels

_GATHER_SECONDS, _MOST_ROWS = 0.01, 32


class _Lengths(transformers.StoppingCriteria):
    def __init__(self, tokens: list[int]) -> None:
        self._tokens = torch.tensor(tokens)

    def __call__(self, input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return self._tokens < input_ids.shape[1]  # The decoder's start token is the first.


def application(name: str, adapters: int) -> Starlette:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    use_engine_kernels(model)
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=8, target_modules="all-linear")
    model = peft.get_peft_model(model, config, "task0")
    for number in range(1, adapters):
        model.add_adapter(f"task{number}", config)
    model.eval()
    waiting: asyncio.Queue[tuple[dict[str, Any], asyncio.Future[str]]] = asyncio.Queue()

    @torch.inference_mode()
    def generate(rows: list[dict[str, Any]]) -> list[str]:
        tokens = [row["tokens"] for row in rows]
        written = model.generate(
            **tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt"),
            adapter_names=[row["prompt"] for row in rows],
            min_new_tokens=max(tokens),
            max_new_tokens=max(tokens),
            stopping_criteria=[_Lengths(tokens)],
        )
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    async def work() -> None:
        was_busy = False
        while True:
            batch = [await waiting.get()]
            await asyncio.sleep(_GATHER_SECONDS * (was_busy or not waiting.empty()))
            batch += [waiting.get_nowait() for _ in range(min(waiting.qsize(), _MOST_ROWS - 1))]
            was_busy = len(batch) > 1
            batch.sort(key=lambda one: len(one[0]["text"]))
            while batch:
                longest = len(batch[0][0]["text"]) * batch[0][0].get("padding", math.inf)
                alike = [one for one in batch if len(one[0]["text"]) <= longest]
                answers = await asyncio.to_thread(generate, [row for row, _ in alike])
                for (_, future), answer in zip(alike, answers, strict=True):
                    future.set_result(answer)
                del batch[: len(alike)]

    async def answer(request: Request) -> JSONResponse:
        future = asyncio.get_running_loop().create_future()
        waiting.put_nowait((await request.json(), future))
        return JSONResponse({"answer": await future})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        worker = asyncio.create_task(work())
        yield
        worker.cancel()

    return Starlette(routes=[Route("/answer", answer, methods=["POST"])], lifespan=lifespan)


if __name__ == "__main__":
    served = application(sys.argv[1], int(sys.argv[2]))
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}. ", flush=True)
        uvicorn.Server(uvicorn.Config(served, log_level="error")).run([listener])
