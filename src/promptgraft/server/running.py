"""Listen, serve until a signal comes, and finish what was accepted."""

import ipaddress
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import uvicorn

from promptgraft.api.answerer import loaded_prompts
from promptgraft.backbones.for_prompts import Hardware
from promptgraft.errors import InputError
from promptgraft.server.access import KEY_VARIABLE, Access
from promptgraft.server.metrics import Metrics
from promptgraft.server.routes import Routes
from promptgraft.service.service import MOST_WAITING, Service


def serve(
    prompts: Sequence[str],
    host: str,
    port: int,
    model: str | None,
    hardware: Hardware,
    on_ready: Callable[[str, list[str]], None],
) -> None:
    """`on_ready` gets the address and the prompts' names."""
    key, host = os.environ.get(KEY_VARIABLE, "").strip() or None, host.strip("[]")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InputError(
            f"There is no address {host!r}. Give --host one of this machine's."
        ) from None
    is_local = ipaddress.ip_address(address[0]).is_loopback
    if not (is_local or key):
        raise InputError(
            f"Other machines can reach {host}, so it needs an API key. Set {KEY_VARIABLE} to a "
            "long secret, or leave --host out."
        )
    # With its protocol named, asyncio sends each small reply at once.
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        try:  # Before the models load. It refuses connections until they have.
            listener.bind(address)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port} of {host}: {error.strerror}. Give another --port "
                "or --host."
            ) from None
        metrics, access = Metrics(), Access(key, host.lower() if is_local else None)
        loaded = loaded_prompts(prompts, model, hardware)
        with closing(Service(loaded, metrics.batches.observe)) as service:
            config = uvicorn.Config(
                Routes(service, access, metrics).application(),
                access_log=False,  # A path or a query could hold a user's text.
                log_level="error",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                limit_concurrency=2 * MOST_WAITING,
            )
            listener.listen(config.backlog)
            shown = f"[{host}]" if ":" in host else host
            with suppress(KeyboardInterrupt):  # uvicorn passes the signal on when it has finished.
                on_ready(f"http://{shown}:{listener.getsockname()[1]}", sorted(loaded.served))
                uvicorn.Server(config).run([listener])
