"""The driver's side: keep an actor on every free place, and replace those that die."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ray

from promptgraft.errors import InputError
from promptgraft.outputs import write_atomically
from promptgraft.progress import logger
from promptgraft.studies.cluster.actor import Worker, WorkerSetup
from promptgraft.studies.cluster.connection import check_head, head_answers
from promptgraft.studies.job_list import JobList
from promptgraft.studies.jobs import Failure, Job, Output
from promptgraft.studies.workers import Placement

_POLL_SECONDS = 2.0  # Between looks at the cluster's nodes.
_MAX_DEATHS = 3  # With no checkpoint between them. Then the job itself is the likely cause.
_PATIENCE_SECONDS = 120  # Before saying that no worker is ready.
_MAX_THREADS = 8  # For a CPU worker, unless told. More jobs at once use cores better.


Errand = Literal["load", "check", "sit_out"]  # The worker's methods that do no job.


class Shape(NamedTuple):
    cores: int
    gpus: int


class Demand:
    """Ask an autoscaler for nodes, with empty tasks that wait for a place.

    It adds nodes only for work that waits, and shows a driver neither that it exists nor what it
    could add. `request_resources` would outlive a killed driver, and keep the nodes running, and
    it would replace other users' requests.
    """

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


class RayPool:
    def __init__(self, jobs: JobList, placement: Placement) -> None:
        backbone, folder = jobs.backbone, Path(jobs.backbone.identity.name)
        files = (
            [path for path in folder.iterdir() if path.is_file()] if folder.is_absolute() else []
        )
        self._store, self._placement, self._group_size = jobs.store, placement, jobs.group_size
        self._gpus = int(placement.device == "cuda")  # Under "auto", 0 until a node has one.
        self._setup = WorkerSetup(
            release=version("promptgraft"),
            model=backbone.identity,
            model_files={path.name: ray.put(path.read_bytes()) for path in files},
            configuration=backbone.configuration,
            engine=backbone.engine,
            precision=backbone.precision,
            device="cuda" if self._gpus else "cpu",
            tasks={name: ray.put(task) for name, task in jobs.inputs.tasks.items()},
            checkpoint_seconds=placement.checkpoint_seconds,
        )
        self._threads = placement.threads or (1 if self._gpus else 0)  # 0 until a node shows it.
        self._demand = Demand()
        self._idle: list[Any] = []
        self._calls: dict[Any, tuple[Any, tuple[Job, ...] | Errand]] = {}
        self._waiting: deque[Job] = deque()
        self._deaths: Counter[str] = Counter()
        self._places: int | None = None
        self._load_deaths, self._load_trouble = 0, ""
        self._hired_at, self._warn_at = -math.inf, time.monotonic() + _PATIENCE_SECONDS

    def has_room(self) -> bool:
        return len(self._waiting) < len(self._idle) * self._group_size(self._setup.device)

    def start(self, job: Job) -> None:
        self._waiting.append(job)

    def wait(self) -> list[tuple[Job, Output | Failure]]:
        self._deal()
        self._hire()
        if not self._calls:
            time.sleep(_POLL_SECONDS)
            return []
        ready, _ = ray.wait(list(self._calls), timeout=_POLL_SECONDS)
        return [ended for call in ready for ended in self._collect(call)]

    def close(self) -> None:
        if not head_answers():
            return
        self._demand.set({})
        self._dismiss()

    def _dismiss(self) -> None:
        for actor in [*self._idle, *(actor for actor, _ in self._calls.values())]:
            ray.kill(actor)
        self._waiting += chain(*self._running())
        self._idle, self._calls = [], {}

    def _running(self) -> list[tuple[Job, ...]]:
        return [work for _, work in self._calls.values() if not isinstance(work, str)]

    def _deal(self) -> None:
        """Share the waiting jobs evenly among the idle workers. One whose worker died goes alone,
        so that only the job that kills workers is given up."""

        def shares(job: Job) -> bool:
            return not (job.alone or self._deaths[job.key])

        while self._waiting and self._idle:
            even = math.ceil(len(self._waiting) / len(self._idle))
            size = min(even, self._group_size(self._setup.device))
            first = self._waiting[0]
            jobs = (*islice(filter(shares, self._waiting), size),) if shares(first) else (first,)
            self._waiting = deque(job for job in self._waiting if job not in jobs)
            paths = [self._store.checkpoint(job.key) for job in jobs]
            saved = [path.read_bytes() if path.is_file() else None for path in paths]
            self._send(self._idle.pop(), jobs, saved)

    def _send(self, actor: Any, jobs: tuple[Job, ...], checkpoints: list[bytes | None]) -> None:
        self._calls[actor.perform.remote([*zip(jobs, checkpoints, strict=True)])] = actor, jobs

    def _run_errand(self, actor: Any, errand: Errand, *arguments: Any) -> None:
        self._calls[getattr(actor, errand).remote(*arguments)] = actor, errand

    def _collect(self, call: Any) -> list[tuple[Job, Output | Failure]]:
        actor, work = self._calls.pop(call)
        try:
            answer = ray.get(call)
        except ray.exceptions.RayError as error:
            check_head()
            ray.kill(actor)
            return self._after_death(work, error)
        if isinstance(work, str):
            if answer is None:
                self._idle.append(actor)
                self._warn_at = math.inf
            else:
                self._load_trouble = answer.cause
                logger.warning("A worker cannot start, and sits out. %s", answer.cause)
                self._run_errand(actor, "sit_out")
            return []
        ended = [(job, answer[job.key]) for job in work if not isinstance(answer[job.key], bytes)]
        for job in reversed(work):
            if isinstance(checkpoint := answer[job.key], bytes):
                write_atomically(self._store.checkpoint(job.key), checkpoint)
                self._deaths[job.key] = 0
                self._waiting.appendleft(job)
        if any(isinstance(one, Failure) and not one.diverged for _, one in ended):
            check_head()
            ray.kill(actor)  # After a CUDA error, a process fails every job that it is given.
            self._load_deaths = 0
        else:
            self._idle.append(actor)
        return ended

    def _after_death(
        self, work: tuple[Job, ...] | Errand, error: Exception
    ) -> list[tuple[Job, Output | Failure]]:
        last_line = str(error).strip().rpartition("\n")[2][:300]
        cause = f"{type(error).__name__}: {last_line}"
        if work == "load":
            logger.warning("A worker died while it loaded the model. (%s)", cause)
            self._load_deaths += 1
            self._load_trouble = f"Does every node have promptgraft and enough memory? ({cause})"
            return []
        self._load_deaths = 0  # The place of one that did load is worth another try.
        if isinstance(work, str):
            return []
        self._deaths.update(job.key for job in work)
        if self._deaths[work[0].key] >= _MAX_DEATHS:  # By then it ran alone.
            why = f"Its worker died {_MAX_DEATHS} times, perhaps out of memory. ({cause})"
            return [(work[0], Failure(why))]
        logger.warning("A worker was lost. Its job goes on from its last checkpoint. (%s)", cause)
        # The idle workers of a lost node would each take the job and fail it in turn.
        while self._idle:
            self._run_errand(self._idle.pop(), "check")
        self._waiting += work
        return []

    def _hire(self) -> None:
        if time.monotonic() - self._hired_at < _POLL_SECONDS:
            return
        check_head()
        nodes = _nodes()
        self._move_to_gpus(nodes)
        self._hired_at, places = time.monotonic(), self._count_places(nodes)
        if places != self._places:
            self._places, self._load_deaths = places, 0
            if not places:
                needs = f"{self._threads or 1} core(s){' and a GPU' * self._gpus}"
                logger.warning("No node has %s for a worker. Waiting for one to join.", needs)
        if places and self._hired_at > self._warn_at:
            logger.warning("No worker is ready yet. They are loading, or the cluster is busy.")
            self._warn_at = math.inf
        sitting_out = sum(job == "sit_out" for _, job in self._calls.values())
        active = len(self._idle) + len(self._calls) - sitting_out
        wanted = min(places - sitting_out, self._placement.workers or places)
        if self._load_deaths >= _MAX_DEATHS:
            wanted = 0
        if places and not active and wanted <= 0:
            if self._gpus and self._placement.device == "auto":
                self._move_to_cpus()
                return
            raise InputError(f"No worker could load the model. {self._load_trouble}")
        for _ in range(wanted - active):
            actor: Any = ray.remote(num_cpus=self._threads, num_gpus=self._gpus)(Worker).remote()
            self._run_errand(actor, "load", self._setup, self._threads)
        self._ask_for_nodes(places, troubled=bool(sitting_out or self._load_deaths))

    @property
    def _gpu_sought(self) -> Shape | None:
        """An autoscaler may have GPU nodes to give, and starts none for work that asks for none."""
        if self._gpus or self._placement.device != "auto" or self._setup.precision == "int8":
            return None
        return Shape(self._placement.threads or 1, 1)

    def _move_to_gpus(self, nodes: list[dict[str, float]]) -> None:
        shape = self._gpu_sought
        if not shape or not any(n["CPU"] >= shape.cores and n.get("GPU", 0) >= 1 for n in nodes):
            return
        if self._idle or self._calls:
            logger.info("A GPU has joined. Jobs go on there from their last checkpoints.")
        self._dismiss()
        (self._threads, self._gpus), self._places = shape, None
        self._setup = replace(self._setup, device="cuda")

    def _move_to_cpus(self) -> None:
        """For good, or the same GPUs would be tried again and again."""
        logger.warning("No worker could start on a GPU, so the jobs run on CPUs.")
        self._dismiss()
        self._placement = replace(self._placement, device="cpu")
        self._threads, self._gpus, self._places = self._placement.threads or 0, 0, None
        self._setup = replace(self._setup, device="cpu")

    def _ask_for_nodes(self, places: int, troubled: bool) -> None:
        """While no worker is idle, jobs may be waiting. More nodes would not mend a bad setup."""
        working = len(self._running())
        enough = (self._placement.workers or 2 * working) if places else 1
        more = 0 if self._idle or troubled else max(enough - places, 0)
        wanted = {Shape(self._threads or 1, self._gpus): more}
        self._demand.set(wanted | ({shape: 1} if (shape := self._gpu_sought) else {}))

    def _count_places(self, nodes: list[dict[str, float]]) -> int:
        if not self._threads and nodes:
            self._threads = min(_MAX_THREADS, *(int(node["CPU"]) for node in nodes))
        return sum(
            int(min(node["CPU"] // self._threads, node.get("GPU", 0) if self._gpus else math.inf))
            for node in nodes
        )


def _nodes() -> list[dict[str, float]]:
    """The resources of each living node that has a core."""
    living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [resources for resources in living if resources.get("CPU", 0) >= 1]
