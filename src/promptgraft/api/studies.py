"""Plan, run, resume or extend a study."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.tasks import PathLike
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.backbones.hardware import training_precision
from promptgraft.errors import TrainingError
from promptgraft.progress import UnusedRule, announce, announce_unused, show_progress
from promptgraft.prompts.sharing import alias_for
from promptgraft.reporting.files import write_study_files
from promptgraft.studies.inputs import catalog_rows, prepare_inputs, read_inputs
from promptgraft.studies.job_list import JobList
from promptgraft.studies.manifest import Manifest
from promptgraft.studies.plan import Plan, make_plan
from promptgraft.studies.results import Study, read_study
from promptgraft.studies.scheduler import Scheduler
from promptgraft.studies.store import REPORT, Store
from promptgraft.studies.study_file import StudyFile, read_study_file
from promptgraft.studies.workers import Placement, open_workers
from promptgraft.training.checkpoints import DEFAULT_SECONDS
from promptgraft.training.unused_settings import LORA_SETTINGS, turned_off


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
    study_file = _read(file, recipe, settings, seed, data_seed, limit, precision, engine)
    placement = Placement(ray, workers, threads, device, checkpoint_seconds)
    placement.check()
    store = Store(Path(out).expanduser())
    store.check_usable()
    # With workers, the model here only names itself and gives its tokenizer and embeddings.
    loads_on, trains_on = "cpu" if placement.uses_ray else device, device if ray is None else "cpu"
    jobs = _job_list(study_file, store, model, loads_on, trains_on, stand_ins=())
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
    study_file = _read(file, recipe, settings, seed, data_seed, limit, precision, engine)
    with TemporaryDirectory() as empty:
        store = Store(Path(empty if out is None else out).expanduser())
        store.check_usable()
        used = manifest.tasks if (manifest := store.find_manifest()) else {}
        sizes = {name: rows for name, rows in catalog_rows(study_file).items() if name not in used}
        jobs = _job_list(study_file, store, model, device, device, stand_ins=sizes)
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
    _warn_of_unused_settings(settings, study)
    return study


def _precision(study: StudyFile, manifest: Manifest | None, device: str) -> str:
    """Unless one is named, a folder keeps its own, or another machine would redo every job."""
    goes_on = manifest and manifest.recipe == study.recipe and manifest.precision != "int8"
    kept = manifest.precision if manifest and goes_on else None
    return study.precision or kept or training_precision(device, study.recipe)


def _job_list(
    study_file: StudyFile,
    store: Store,
    model: Model | None,
    loads_on: str,
    trains_on: str,
    stand_ins: Collection[str],
) -> JobList:
    manifest = store.find_manifest()
    tasks, prompts = read_inputs(study_file, stand_ins)
    hardware = Hardware(loads_on, _precision(study_file, manifest, trains_on), study_file.engine)
    earlier = manifest.model if manifest else None
    backbone = as_backbone(model or study_file.model, [*prompts.values()], hardware, earlier)
    inputs = prepare_inputs(study_file, tasks, prompts, backbone, stand_ins, manifest)
    return JobList(inputs, backbone, store)


def _warn_of_unused_settings(given: Mapping[str, Any] | None, study: StudyFile) -> None:
    starts = study.starts.values()
    rules: list[UnusedRule] = [
        ("lora" not in study.baselines, LORA_SETTINGS, "lora is not among the study's baselines"),
        (not any(s.text or s.examples for s in starts), ["written_rate"], "no start is written"),
        (not any(s.tasks for s in starts), ["max_task_rows"], "no start has several tasks"),
    ]
    announce_unused(given or (), rules + turned_off([*map(study.recipe_for, study.tasks)]))
