"""Where a study's jobs run: one after another in this process, or on Ray."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Protocol

import torch

from promptgraft.studies.cluster.connection import connected
from promptgraft.studies.job_list import JobList
from promptgraft.studies.jobs import Failure, Job, JobContext, Output
from promptgraft.studies.placement import Placement
from promptgraft.training.checkpoints import file_checkpoints
from promptgraft.training.lora import Lora


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def start(self, job: Job) -> None: ...

    def wait(self) -> list[tuple[Job, Output | Failure]]:
        """The jobs that ended. It may also return none, as when a worker has joined."""


class ThisProcess:
    def __init__(self, jobs: JobList, checkpoint_seconds: float) -> None:
        self._jobs, self._seconds = jobs, checkpoint_seconds
        self._started: list[Job] = []
        self._lora = lru_cache(maxsize=1)(partial(Lora, jobs.backbone))

    def has_room(self) -> bool:
        return not self._started

    def start(self, job: Job) -> None:
        self._started.append(job)

    def wait(self) -> list[tuple[Job, Output | Failure]]:
        job, jobs = self._started.pop(), self._jobs
        checkpoints = file_checkpoints(jobs.store.checkpoint(job.key), self._seconds)
        context = JobContext(jobs.backbone, jobs.inputs.tasks.__getitem__, checkpoints, self._lora)
        return [(job, job.attempt(context))]


@contextmanager
def open_workers(jobs: JobList, placement: Placement) -> Iterator[Workers]:
    workers, threads, before = placement.workers, placement.threads, torch.get_num_threads()
    if not placement.uses_ray:
        torch.set_num_threads(threads or before)
        try:
            yield ThisProcess(jobs, placement.checkpoint_seconds)
        finally:
            torch.set_num_threads(before)
        return
    if placement.address is None and workers:
        threads = threads or max(1, before // workers)
    with connected(placement.address, cpus=(workers or 1) * (threads or 1)):
        from promptgraft.studies.cluster.pool import RayPool

        with closing(RayPool(jobs, replace(placement, threads=threads))) as pool:
            yield pool
