"""Hand each missing job to a worker as soon as it can start, and store what comes back."""

import heapq
import time
from collections import defaultdict

from promptgraft.progress import announce, logger, progress_bar
from promptgraft.studies.job_list import JobList
from promptgraft.studies.jobs import Failure, Job, Output
from promptgraft.studies.manifest import Manifest, StoredCell, StoredJob
from promptgraft.studies.needs import Need, describe, is_one_prompt, prompts_used
from promptgraft.studies.workers import Workers

_MANIFEST_SECONDS = 1.0  # Between two writings. One that lags only shows a finished job as a hole.


class Scheduler:
    """Making a scheduler looks up what is stored and rewrites the manifest. `run` does the rest."""

    def __init__(self, jobs: JobList) -> None:
        announce(jobs.look_up())
        for folder in jobs.store.damaged:
            logger.warning("%s is damaged, so its job is done again.", folder)
        self.jobs_run = 0  # Trainings and scorings.
        self.failures: list[str] = []
        self._jobs = jobs
        self._tasks = {name: jobs.inputs.summary(name) for name in jobs.inputs.tasks}
        self._missing = [need for need in jobs.needs if need not in jobs.done]
        self._failed: dict[Need, str] = {}  # With those that wait for a failed one.
        self._running: dict[str, list[Need]] = {}  # Several needs can share one job.
        self._ready: list[int] = []  # A heap of places in `_missing`.
        self._waiting: dict[Need, list[int]] = defaultdict(list)
        for place, need in enumerate(self._missing):
            self._queue(place, need)
        self._write_manifest()

    @property
    def has_work(self) -> bool:
        return bool(self._ready or self._running)

    def run(self, workers: Workers) -> None:
        logger.info("%d of %d jobs are left.", len(self._missing), len(self._jobs.needs))
        self._settled = 0
        try:
            with progress_bar("study", len(self._missing)) as self._advance:
                while self.has_work:
                    while self._ready and workers.has_room():
                        self._start(self._missing[heapq.heappop(self._ready)], workers)
                    self._jobs.store.note_running(describe(n[0]) for n in self._running.values())
                    for job, outcome in workers.wait() if self.has_work else ():
                        self._finish(job, outcome)
                    if time.monotonic() - self._written_at > _MANIFEST_SECONDS:
                        self._write_manifest()
        finally:
            self._jobs.store.note_running(())
            self._write_manifest()

    def _queue(self, place: int, need: Need) -> None:
        first = next((t for t in self._jobs.needs[need] if t not in self._jobs.done), None)
        if first is None:
            heapq.heappush(self._ready, place)
        elif first in self._failed:
            self._settle(need, None, self._failed[first])
        else:
            self._waiting[first].append(place)

    def _start(self, need: Need, workers: Workers) -> None:
        job = self._jobs.job(need)
        if name := self._jobs.stored(job.key):
            self._settle(need, name, None)
        elif job.key in self._running:
            self._running[job.key].append(need)
        else:
            if need.verb != "signature":
                number = self._settled + len(self._running) + 1
                logger.info("[%d/%d] %s", number, len(self._missing), describe(need))
            self._running[job.key] = [need]
            workers.start(job)

    def _finish(self, job: Job, outcome: Output | Failure) -> None:
        key, needs, cause = job.key, self._running.pop(job.key), None
        if isinstance(outcome, Failure):
            cause = f"Failed while {describe(needs[0])}. {outcome.cause}"
            logger.warning("%s", cause)
            self.failures.append(cause)
            if outcome.diverged:
                self._jobs.store.checkpoint(key).unlink(missing_ok=True)
        else:
            self._jobs.store.add(key, {"inputs": job.inputs, **outcome.record}, outcome.files)
            self.jobs_run += needs[0].verb in ("train", "score")
        for need in needs:
            self._settle(need, None if cause else key, cause)

    def _settle(self, need: Need, key: str | None, cause: str | None) -> None:
        if key:
            self._jobs.done[need] = key
        elif cause:
            self._failed[need] = cause
        self._settled += 1
        self._advance(1)
        for place in self._waiting.pop(need, ()):
            self._queue(place, self._missing[place])

    def _write_manifest(self) -> None:
        jobs, done, study = self._jobs, self._jobs.done, self._jobs.inputs.study

        def cell(need: Need) -> StoredCell:
            source, used = need.cell.source, prompts_used(study, need)
            if need.cell.kind == "zero_shot" and source and not is_one_prompt(study, source):
                used = []  # No job holds a start that is only put together.
            training = next((done.get(Need("train", c)) for c in used), None)
            job, cause = done.get(need), self._failed.get(need)
            return StoredCell(**vars(need.cell), training=training, scoring=job, failure=cause)

        def finished(verb: str) -> list[StoredJob]:
            by_cell = {
                need.cell: job
                for need in jobs.needs
                if need.verb == verb and (job := done.get(need))
            }
            return [
                StoredJob(name=c.target, seed=c.seed, job=job, train_rows=c.train_rows)
                for c, job in by_cell.items()
            ]

        manifest = Manifest(
            model=jobs.backbone.identity,
            recipe=study.recipe,
            engine=jobs.backbone.engine,
            precision=jobs.backbone.precision,
            seeds=study.seeds,
            data_seed=study.data_seed,
            sources=study.source_names,
            targets=study.target_names,
            tasks=self._tasks,
            warnings=jobs.inputs.all_warnings(),
            cells=[cell(need) for need in jobs.needs if need.verb == "score"],
            signatures=finished("signature"),
            races=finished("race"),
            failures=self.failures,
            layout=jobs.inputs.layout,
            train_rows=sorted(study.train_rows),
            written_only=[n for n, s in study.starts.items() if not (s.sources or s.tasks)],
        )
        jobs.store.write_manifest(manifest)
        self._written_at = time.monotonic()
