"""Who may ask, and how much."""

import asyncio
import ipaddress
import json
import secrets
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request

from promptgraft.server.errors import RefusalError

KEY_VARIABLE = "PROMPTGRAFT_API_KEY"
MOST_BYTES = 2**20
_BODY_SECONDS = 30  # Or a client that stalls would hold up a shutdown for good.


@dataclass(frozen=True)
class Access:
    key: str | None
    local_name: str | None  # As the user named the loopback address, if it listens there.

    def check(self, request: Request) -> None:
        """A web page can reach a loopback port from the user's browser, but only under its own
        name: as the Host after rebinding that name, and otherwise as the Origin."""
        for header, lead in (("Host", "//"), ("Origin", "")) if self.local_name else ():
            if (value := request.headers.get(header)) and not self._is_local(lead + value):
                raise RefusalError(403, f"This server is local, and that {header} is not.")
        if self.key and request.scope["path"] != "/health":
            scheme, _, key = request.headers.get("Authorization", "").partition(" ")
            is_right = secrets.compare_digest(key.strip().encode("latin-1"), self.key.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise RefusalError(401, "Send the server's API key as Authorization: Bearer KEY.")

    def _is_local(self, url: str) -> bool:
        try:
            name = urlsplit(url).hostname or ""
            return name in ("localhost", self.local_name) or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


async def read_json(request: Request) -> Any:
    too_large = RefusalError(413, f"The body is over {MOST_BYTES:,} bytes. Send less at once.")
    if int(request.headers.get("Content-Length", 0)) > MOST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BYTES:
                    raise too_large
    except TimeoutError:
        raise RefusalError(408, f"The body did not arrive in {_BODY_SECONDS} seconds.") from None
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"The body is not JSON in UTF-8: {error}") from None
