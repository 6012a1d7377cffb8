"""What runs on a cluster's worker. It shares no files with the driver."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch

from promptgraft.backbones.hardware import device_fault
from promptgraft.backbones.loading import load_backbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.inference.groups import Group
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.studies.jobs import Failure, Job, JobContext, Output
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.lora import Lora

Answer = Output | Failure | bytes  # Bytes are a checkpoint to go on from.


@dataclass(frozen=True)
class WorkerSetup:
    release: str
    model: ModelIdentity
    model_files: dict[str, Any]  # References to a local model's files. A hub model has none.
    configuration: str
    engine: str
    precision: str
    device: str
    tasks: dict[str, Any]  # References to the tasks' data.
    checkpoint_seconds: float


class Paused(Exception):  # noqa: N818 - it is no error
    """A job hands its checkpoint back in place of a result, and is then sent out again."""

    def __init__(self, checkpoint: bytes) -> None:
        super().__init__(checkpoint)
        self.checkpoint = checkpoint


class Worker:
    def load(self, setup: WorkerSetup, threads: int) -> Failure | None:
        if version("promptgraft") != setup.release:
            return Failure(
                f"It has promptgraft {version('promptgraft')}, and this machine {setup.release}. "
                "Install the same release everywhere."
            )
        torch.set_num_threads(threads)
        if setup.device != "cpu" and (fault := device_fault(torch.device(setup.device))):
            return Failure(f"Its GPU is not used: {fault}. Check its driver, or upgrade torch.")
        try:
            with _model_place(setup) as place:
                backbone = load_backbone(
                    place, setup.device, setup.precision, setup.engine, setup.model.revision
                )
        except (InputError, OSError) as error:
            return Failure(str(error))
        if (backbone.identity.weights, backbone.configuration) != (
            setup.model.weights,
            setup.configuration,
        ):
            return Failure(f"Its copy of {setup.model.name} is another revision. Update its cache.")
        backbone.identity = setup.model  # Prompts record the model's name, not this copy's.
        self._backbone, self._data = backbone, cache(lambda name: ray.get(setup.tasks[name]))
        self._group = Group[tuple[str, Answer]]()  # It remembers what the memory has room for.
        self._seconds = setup.checkpoint_seconds
        self._lora = lru_cache(maxsize=1)(partial(_lora, setup, backbone))
        return None

    def check(self) -> None:
        """A call that returns shows that the worker lives."""

    def sit_out(self) -> None:
        """Never returns. It holds its place, or its replacement would land on the same node."""
        threading.Event().wait()

    def perform(self, jobs: Sequence[tuple[Job, bytes | None]]) -> dict[str, Answer]:
        """Each job comes with its checkpoint, and is answered under its key."""
        with closing(self._group) as group:
            for job, checkpoint in jobs:
                group.add(partial(self._attempt, job, checkpoint), job.alone or len(jobs) == 1)
            return dict(group.next_result() for _ in jobs)

    def _attempt(self, job: Job, checkpoint: bytes | None) -> tuple[str, Answer]:
        checkpoints = Checkpoints(checkpoint, _pause, self._seconds)
        try:
            context = JobContext(self._backbone, self._data, checkpoints, self._lora)
            return job.key, job.attempt(context)
        except Paused as paused:
            return job.key, paused.checkpoint


@contextmanager
def _model_place(setup: WorkerSetup) -> Iterator[str]:
    """The files are gone as soon as they are read, since a killed worker cleans nothing up."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in setup.model_files.items():
            (Path(folder) / name).write_bytes(ray.get(content))
        yield folder if setup.model_files else setup.model.name


def _lora(setup: WorkerSetup, frozen: Backbone, rank: int) -> Lora:
    with _model_place(setup) as place:
        return Lora(frozen, rank, place)


def _pause(checkpoint: bytes) -> None:
    raise Paused(checkpoint)
