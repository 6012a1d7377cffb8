"""Ask an autoscaler for nodes. It adds them only for work that waits, and shows a driver neither
that it exists nor what it could add."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray


class Shape(NamedTuple):
    cores: int
    gpus: int


class Demand:
    """Empty tasks that wait for a place. `request_resources` would outlive a killed driver, and
    keep the nodes running, and it would replace other users' requests."""

    def __init__(self) -> None:
        # A function of this module would make the node import promptgraft.
        self._nothing: Any = ray.remote(max_retries=0)(lambda: None)
        self._waiting: dict[Shape, list[Any]] = defaultdict(list)

    def set(self, wanted: Mapping[Shape, int]) -> None:
        """The places wanted beyond those that the cluster has."""
        for shape in {*wanted, *self._waiting}:
            tasks, count = self._waiting[shape], wanted.get(shape, 0)
            _, tasks[:] = ray.wait(tasks, num_returns=len(tasks), timeout=0) if tasks else ([], [])
            while len(tasks) > count:
                ray.cancel(tasks.pop())
            sized = self._nothing.options(num_cpus=shape.cores, num_gpus=shape.gpus)
            tasks += [sized.remote() for _ in range(count - len(tasks))]
