"""Join a Ray cluster, or start one on this machine."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from promptgraft.errors import InputError


def check_ray() -> None:
    if find_spec("ray") is None:
        raise InputError(
            "--ray and --workers need Ray. Install it: pip install '/path/to/the/clone[ray]'"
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
    own: dict[str, Any] = {
        "num_cpus": cpus,
        "include_dashboard": False,
        "_node_ip_address": "127.0.0.1",
    }
    try:
        ray.init(
            address or "local",
            logging_level=logging.ERROR,
            log_to_driver=False,
            **(own if address is None else {}),
        )
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot reach Ray at {address or 'this machine'}. Run this command on one of the "
            f"cluster's machines, with the head's HOST:PORT or `auto`. ({cause})"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()
