"""Refusals, each in the form that its route's clients read."""

import json
from typing import Any

from starlette.responses import Response

from promptgraft.errors import InputError


class RefusalError(InputError):
    def __init__(self, status: int, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status, self.parameter = status, parameter


def json_response(content: Any, status: int = 200) -> Response:
    """In ASCII, since a message may quote half of a Unicode pair."""
    return Response(json.dumps(content, allow_nan=False), status, media_type="application/json")


def refusal_response(refusal: RefusalError, path: str) -> Response:
    error: object = str(refusal)
    if path.startswith("/v1/"):
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        error = {"message": error, "type": kind, "param": refusal.parameter, "code": None}
    response = json_response({"error": error}, refusal.status)
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if refusal.status == 503:
        response.headers["Retry-After"] = "1"
    return response
