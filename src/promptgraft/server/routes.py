"""The routes, as an ASGI application."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import logger
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.prompts.sharing import hub_id
from promptgraft.server import hugging_face, openai
from promptgraft.server.access import Access, read_json
from promptgraft.server.errors import RefusalError, json_response, refusal_response
from promptgraft.server.metrics import Metrics
from promptgraft.service.loaded import Served, UnknownPromptError
from promptgraft.service.service import MOST_WAITING, QueueFullError, Reply, Service

Handler = Callable[[Request], Awaitable[Response]]

_CLIENT_GONE = 499  # As nginx counts it.


class Routes:
    def __init__(self, service: Service, access: Access, metrics: Metrics) -> None:
        self._service, self._access, self._metrics = service, access, metrics
        metrics.waiting.set_function(lambda: service.waiting)

    def application(self) -> Starlette:
        table = {
            "POST /answer": self._answer,
            "POST /models/{name}": self._question_answering,
            "POST /v1/chat/completions": self._chat,
            "GET /v1/models": self._models,
            "GET /health": self._health,
            "GET /prompts": self._prompts,
            "GET /metrics": self._counts,
        }

        async def no_route(request: Request, error: Exception) -> Response:
            async def refuse(_: Request) -> Response:
                status = error.status_code if isinstance(error, HTTPException) else 404
                raise RefusalError(status, f"The routes are {', '.join(table)}.")

            return await self._guarded("other", refuse)(request)

        routes = []
        for line, handler in table.items():
            method, path = line.split()
            routes.append(Route(path, self._guarded(path, handler), methods=[method]))
        application = Starlette(routes=routes, exception_handlers={HTTPException: no_route})
        application.router.redirect_slashes = False  # A redirect would skip the checks.
        return application

    def _guarded(self, route: str, handler: Handler) -> Handler:
        async def respond(request: Request) -> Response:
            began = time.perf_counter()
            try:
                self._access.check(request)
                response = await handler(request)
            except Exception as error:
                response = refusal_response(_refusal(error), request.scope["path"])
            self._metrics.requests.labels(route, response.status_code).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
            return response

        return respond

    async def _replies(
        self, request: Request, questions: Sequence[Mapping[str, Any]]
    ) -> list[Reply]:
        """Once the body is read, the client's next message can only be that it has left."""
        if len(questions) > MOST_WAITING:
            raise RefusalError(413, f"A list holds at most {MOST_WAITING:,} questions.")
        work = asyncio.wrap_future(self._service.submit(questions))
        leaving = asyncio.ensure_future(request.receive())
        try:
            either: list[asyncio.Future[Any]] = [work, leaving]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
        finally:
            work.cancel()
            leaving.cancel()
        for reply in work.result():
            self._metrics.answers.labels(reply.asked.served.prompt.name).inc()
        return work.result()

    async def _answer(self, request: Request) -> Response:
        body = await read_json(request)
        replies = await self._replies(request, body if isinstance(body, list) else [body])
        found = [
            {"answer": answer, "confidence": confidence, "span": span}
            | ({"warnings": asked.warnings} if asked.warnings else {})
            for asked, (answer, confidence, span, _) in replies
        ]
        return json_response(found if isinstance(body, list) else found[0])

    async def _question_answering(self, request: Request) -> Response:
        served = self._service.prompts.find(request.path_params["name"])
        question = hugging_face.question_in(await read_json(request), served)
        (reply,) = await self._replies(request, [question])
        return json_response(hugging_face.answer_of(reply))

    async def _chat(self, request: Request) -> Response:
        given = openai.request_in(await read_json(request))
        (reply,) = await self._replies(request, [openai.question_in(given)])
        return openai.completion_of(reply, given)

    async def _models(self, _: Request) -> Response:
        return json_response(openai.model_list(sorted(self._service.prompts.served)))

    async def _health(self, _: Request) -> Response:
        if not self._service.prompts.served:
            raise RefusalError(503, "No prompt is loaded.")
        return json_response({"status": "ready"})

    async def _prompts(self, _: Request) -> Response:
        served, stale = self._service.prompts.served, self._service.prompts.stale
        found = [_described(served[name]) | {"stale": name in stale} for name in sorted(served)]
        return json_response({"prompts": found})

    async def _counts(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _described(served: Served) -> dict[str, Any]:
    prompt, record = served.prompt, served.prompt.provenance
    return {
        "name": prompt.name,
        "model": hub_id(served.model.identity.name),  # Never a local path.
        "digest": tensor_digest(prompt.tensor),
        "question": record and record.task.question,
        "labels": record.task.labels if record else (),
        "abstains": bool(record and record.abstain_below is not None),
    }


def _refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, InputError):
        return RefusalError(404 if isinstance(error, UnknownPromptError) else 400, str(error))
    if isinstance(error, QueueFullError):
        return RefusalError(503, str(error))
    if isinstance(error, ClientDisconnect):
        return RefusalError(_CLIENT_GONE, "The client left.")
    # An error's own message may quote the request.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A request failed with %s:\n%s", type(error).__name__, frames)
    cause = str(error) if isinstance(error, TrainingError) else type(error).__name__
    return RefusalError(500, f"The server could not answer. {cause}")
