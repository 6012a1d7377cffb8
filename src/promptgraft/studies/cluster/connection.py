"""Join a Ray cluster, or start one on this machine, and notice when its head dies."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import logger

# Without a head, Ray's calls block, and after this setting's time it ends the process from C++,
# with no exception and no clean-up. So we ask the head's port first, and give up in half the time.
_RAY_PATIENCE = "RAY_gcs_rpc_server_reconnect_timeout_s", "60"
_KNOCK_SECONDS = 5
_DEATH = (
    "The Ray head at {} has died, or cannot be reached. Start the cluster, and run the same "
    "command again: finished jobs and checkpoints are kept."
)


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """With no address, a cluster of this machine with `cpus` cores, which listens on loopback."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None and "ray" not in sys.modules:
        # Read on import, on Linux too. Without it Ray swaps 127.0.0.1 for the network address.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    if ray.is_initialized():
        if address is None:
            raise InputError("Ray is running in this process already. Pass ray='auto' to use it.")
        yield
        return
    if address is None and ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError(
            "Ray was imported before this call, and would now listen on the network. Set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it, or start a cluster yourself."
        )
    local_options: dict[str, Any] = {
        "num_cpus": cpus,
        "include_dashboard": False,
        "_node_ip_address": "127.0.0.1",
    }
    try:
        if address and "://" not in address:  # A Ray Client address has its own errors.
            head = ray._private.services.canonicalize_bootstrap_address(address)
            if head and not _comes_back(head):
                raise InputError(
                    f"No Ray head answers at {head}. Check the address, or start the cluster."
                )
        ray.init(
            address or "local",
            logging_level=logging.ERROR,
            log_to_driver=False,
            **(local_options if address is None else {}),
        )
    except InputError:
        raise
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot reach Ray at {address or 'this machine'}. Run this command on one of the "
            f"cluster's machines, with the head's HOST:PORT or `auto`. ({cause})"
        ) from error
    ended = threading.Event()
    threading.Thread(target=_explain_a_block, args=(_head(), ended), daemon=True).start()
    try:
        yield
    finally:
        ray.shutdown()
        ended.set()


def _explain_a_block(head: str | None, ended: threading.Event) -> None:
    """The head may die just after it answered. A call then blocks until Ray ends the process, and
    only another thread can still say why."""
    while head and not ended.wait(1):
        if not _wait_for(head, 0.6) and not ended.is_set():
            logger.warning("%s", _DEATH.format(head))
            return


def head_answers() -> bool:
    return not (head := _head()) or _answers(head)


def check_head() -> None:
    """Call it before asking anything of the cluster."""
    if (head := _head()) and not _comes_back(head):
        raise TrainingError(_DEATH.format(head))


def _head() -> str | None:
    import ray

    node = ray._private.worker.global_worker.node  # None through Ray Client.
    return str(node.gcs_address) if node else None


def _comes_back(head: str) -> bool:
    if _answers(head):
        return True
    logger.warning("The Ray head at %s does not answer. Waiting a while for it.", head)
    return _wait_for(head, 0.5)


def _wait_for(head: str, share_of_patience: float) -> bool:
    deadline = time.monotonic() + share_of_patience * float(os.environ.get(*_RAY_PATIENCE))
    while not _answers(head):
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


def _answers(head: str) -> bool:
    host, _, port = head.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS):
            return True
    except OSError:
        return False
