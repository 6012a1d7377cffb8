"""Where a study's jobs run: in this process, or on Ray."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Protocol

import torch

from promptgraft.backbones.hardware import choose_device
from promptgraft.errors import InputError
from promptgraft.inference.groups import Group
from promptgraft.studies.cluster.connection import connected
from promptgraft.studies.job_list import JobList
from promptgraft.studies.jobs import Failure, Job, JobContext, Output
from promptgraft.training.checkpoints import check_interval, file_checkpoints
from promptgraft.training.lora import Lora


@dataclass(frozen=True)
class Placement:
    """Where the caller wants a study to run."""

    address: str | None
    workers: int | None  # At most. On a cluster, by default as many as fit.
    threads: int | None  # For each worker.
    device: str
    checkpoint_seconds: float

    @property
    def uses_ray(self) -> bool:
        return self.address is not None or self.workers is not None

    def check(self) -> None:
        check_interval(self.checkpoint_seconds)
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and count < 1:
                raise InputError(f"The number of {name} is {count}. Give 1 or more.")
        if not self.uses_ray:
            return
        if find_spec("ray") is None:
            raise InputError(
                "--ray and --workers need Ray. Install it: pip install '/path/to/the/clone[ray]'"
            )
        if self.device not in ("auto", "cpu", "cuda"):
            raise InputError("With --ray or --workers, the device is auto, cpu or cuda.")
        gpus = torch.cuda.device_count()
        if self.address is not None or self.device == "cpu" or (self.workers or 0) <= gpus:
            return
        if self.device == "cuda" or (gpus and choose_device("auto").type == "cuda"):
            raise InputError(
                f"There are {gpus} GPU(s) for {self.workers} workers. Give fewer, or --device cpu."
            )


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def start(self, job: Job) -> None: ...

    def wait(self) -> list[tuple[Job, Output | Failure]]:
        """The jobs that ended. It may also return none, as when a worker has joined."""


class ThisProcess:
    def __init__(self, jobs: JobList, checkpoint_seconds: float) -> None:
        self._jobs, self._seconds = jobs, checkpoint_seconds
        self._size = jobs.group_size(jobs.backbone.device.type)
        self._group: Group[tuple[Job, Output | Failure]] = Group()
        self._lora = lru_cache(maxsize=1)(partial(Lora, jobs.backbone))

    def has_room(self) -> bool:
        return len(self._group) < self._size

    def start(self, job: Job) -> None:
        self._group.add(partial(self._attempt, job), alone=job.alone or self._size == 1)

    def wait(self) -> list[tuple[Job, Output | Failure]]:
        return [self._group.next_result()]

    def close(self) -> None:
        self._group.close()

    def _attempt(self, job: Job) -> tuple[Job, Output | Failure]:
        jobs = self._jobs
        checkpoints = file_checkpoints(jobs.store.checkpoint(job.key), self._seconds)
        context = JobContext(jobs.backbone, jobs.inputs.tasks.__getitem__, checkpoints, self._lora)
        return job, job.attempt(context)


@contextmanager
def open_workers(jobs: JobList, placement: Placement) -> Iterator[Workers]:
    workers, threads, before = placement.workers, placement.threads, torch.get_num_threads()
    if not placement.uses_ray:
        torch.set_num_threads(threads or before)
        try:
            with closing(ThisProcess(jobs, placement.checkpoint_seconds)) as here:
                yield here
        finally:
            torch.set_num_threads(before)
        return
    if placement.address is None and workers:
        threads = threads or max(1, before // workers)
    with connected(placement.address, cpus=(workers or 1) * (threads or 1)):
        from promptgraft.studies.cluster.pool import RayPool

        with closing(RayPool(jobs, replace(placement, threads=threads))) as pool:
            yield pool
