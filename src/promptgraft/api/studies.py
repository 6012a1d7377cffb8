"""Plan, run, resume or extend a study."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import Model, as_backbone
from promptgraft.api.tasks import PathLike
from promptgraft.api.unused_settings import warn_in_study
from promptgraft.errors import TrainingError
from promptgraft.progress import announce, logger, show_progress
from promptgraft.prompts.sharing import alias_for
from promptgraft.reporting.files import write_study_files
from promptgraft.settings import VERSION_1
from promptgraft.studies.inputs import catalog_rows, prepare_inputs, read_inputs
from promptgraft.studies.job_list import JobList
from promptgraft.studies.manifest import Manifest
from promptgraft.studies.placement import Placement
from promptgraft.studies.plan import Plan, make_plan
from promptgraft.studies.results import Study, read_study
from promptgraft.studies.scheduler import Scheduler
from promptgraft.studies.store import REPORT, Store
from promptgraft.studies.study_file import StudyFile, read_study_file
from promptgraft.studies.workers import open_workers
from promptgraft.training.checkpoints import DEFAULT_SECONDS


@public()
def run_study(
    file: PathLike,
    out: PathLike,
    *,
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    data_seed: int | None = None,
    limit: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    engine: str | None = None,
    ray: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    checkpoint_seconds: float = DEFAULT_SECONDS,
    progress: bool = True,
) -> Study:
    """Do the jobs of a study file that `out` lacks, and write `scores.csv` and `report.html` there.

    An argument that is given replaces the file's value, for every task. `ray` is the address of a
    cluster to run on, and `workers` alone runs that many on this machine. If a job fails, the
    others go on, and a `TrainingError` is raised at the end.
    """
    wanted = _read(file, recipe, settings, seed, data_seed, limit, precision, engine)
    placement = Placement(ray, workers, threads, device, checkpoint_seconds)
    placement.check()
    store = Store(Path(out).expanduser())
    store.check_usable()
    # With workers, the model here only names itself and gives its tokenizer and embeddings.
    jobs = _job_list(wanted, store, model, "cpu" if placement.uses_ray else device, stand_ins=())
    announce(jobs.inputs.all_warnings())
    alias_for(jobs.backbone.identity.name)  # A worker that writes a prompt notes it on its machine.

    with store.open(), show_progress(progress):
        scheduler = Scheduler(jobs)
        try:
            if scheduler.has_work:
                # At once, so that a kill leaves no scores of earlier settings behind.
                write_study_files(read_study(store.folder))
                with open_workers(jobs, placement) as pool:
                    scheduler.run(pool)
        finally:
            study = read_study(store.folder)
            write_study_files(study)
    if failures := scheduler.failures:
        raise TrainingError(
            f"{len(failures)} job(s) failed, so {study.missing} score(s) are missing from "
            f"{store.folder / REPORT}. The same command tries them again. {failures[0]}"
        )
    return replace(study, jobs_run=scheduler.jobs_run)


@public()
def plan_study(
    file: PathLike,
    out: PathLike | None = None,
    *,
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    data_seed: int | None = None,
    limit: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    engine: str | None = None,
    progress: bool = True,
) -> Plan:
    """List the work that `run_study` would do, and estimate its time from a short timing.

    It writes nothing, and downloads no catalog task that the study in `out` has not used yet.
    """
    wanted = _read(file, recipe, settings, seed, data_seed, limit, precision, engine)
    with TemporaryDirectory() as empty:
        store = Store(Path(empty if out is None else out).expanduser())
        store.check_usable()
        used = manifest.tasks if (manifest := store.find_manifest()) else {}
        sizes = {name: rows for name, rows in catalog_rows(wanted).items() if name not in used}
        jobs = _job_list(wanted, store, model, device, stand_ins=sizes)
        with show_progress(progress):
            return make_plan(jobs, sizes)


def _read(
    file: PathLike,
    recipe: str | None,
    settings: Mapping[str, Any] | None,
    seed: int | None,
    data_seed: int | None,
    limit: int | None,
    precision: str | None,
    engine: str | None,
) -> StudyFile:
    study = read_study_file(
        Path(file).expanduser(),
        settings=settings or {},
        limit=limit,
        replacements={
            "recipe": recipe,
            "seeds": None if seed is None else [seed],
            "data_seed": data_seed,
            "precision": precision,
            "engine": engine,
        },
    )
    warn_in_study(settings, study)
    return study


def _job_list(
    wanted: StudyFile, store: Store, model: Model | None, device: str, stand_ins: Collection[str]
) -> JobList:
    manifest = store.find_manifest()
    if store.began_in_version() == 1:
        wanted = _with_first_defaults(wanted, manifest)
    tasks, prompts = read_inputs(wanted, stand_ins)
    how = (device, wanted.precision, wanted.engine, manifest.model if manifest else None)
    backbone = as_backbone(model or wanted.model, [*prompts.values()], *how)
    inputs = prepare_inputs(wanted, tasks, prompts, backbone, stand_ins, manifest)
    return JobList(inputs, backbone, store)


def _with_first_defaults(wanted: StudyFile, manifest: Manifest | None) -> StudyFile:
    """Today's would redo every job of a study that began in format version 1."""
    if wanted.recipe != "paper":
        logger.info(
            "This study began in an earlier release, and keeps that release's defaults so that "
            "its jobs are reused. A new --out folder gets today's."
        )
    same = manifest and (wanted.engine, wanted.precision) == ("auto", manifest.precision)
    # Then, "auto" ran every decoder-only model on transformers.
    engine = "transformers" if manifest and same and manifest.engine != "fast" else wanted.engine
    return wanted.model_copy(update={"settings": VERSION_1 | wanted.settings, "engine": engine})
