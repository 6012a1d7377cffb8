"""A study's folder: one sub-folder for each finished job, put in place by one rename."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from promptgraft.errors import MEMORY_FIX, InputError
from promptgraft.inputs import check_readable
from promptgraft.outputs import check_writable, claim, noting_kept_work, write_atomically
from promptgraft.progress import logger
from promptgraft.studies.job_files import RECORD
from promptgraft.studies.manifest import FORMAT_VERSION, Manifest

MANIFEST = "study.json"
SCORES = "scores.csv"
REPORT = "report.html"
SUMMARY = "summary.json"
_JOBS = "jobs"
_CHECKPOINTS = "checkpoints"
_RUNNING = ".running"  # Gone after any end but a kill.


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: list[Path] = []  # Job folders that `has` found so.
        self._whole: dict[str, bool] = {}

    def check_usable(self) -> None:
        """Refuse a folder where a study would replace something that is not its own."""
        check_writable(self.folder / MANIFEST, overwrite=True)
        # With jobs there, a lost or damaged manifest is simply written again.
        if self.find_manifest() or any(self.folder.glob(f"{_JOBS}/*-*/{RECORD}")):
            return
        for name in (MANIFEST, SCORES, REPORT, SUMMARY):
            if (self.folder / name).exists():
                raise InputError(
                    f"{self.folder} is not a study's folder, and a study would overwrite its "
                    f"{name}. Name another folder with --out."
                )

    @contextmanager
    def open(self) -> Iterator[None]:
        """Hold the folder for writing."""
        with claim(self.folder, is_folder=True), noting_kept_work(self._holds_work):
            for leftover in (self.folder / _JOBS).glob(".*.partial"):
                shutil.rmtree(leftover)
            for place in (self.folder, self.folder / _CHECKPOINTS):
                for leftover in place.glob(f".{'[0-9a-f]' * 32}.partial"):
                    leftover.unlink()
            running = self.folder / _RUNNING
            if running.is_file() and (jobs := running.read_text("utf-8", "replace")):
                logger.warning(
                    "The last run was killed while %s. If the system did that for lack of "
                    "memory: %s",
                    *(jobs, MEMORY_FIX),
                )
            try:
                yield
            finally:
                running.unlink(missing_ok=True)

    def _holds_work(self) -> bool:
        return any(self.job_inputs()) or any(self.folder.glob(f"{_CHECKPOINTS}/*-*"))

    def note_running(self, jobs: Iterable[str]) -> None:
        with suppress(OSError):  # A full disk shows when a result is stored, with its own advice.
            (self.folder / _RUNNING).write_text("; ".join(jobs), "utf-8")

    def write_manifest(self, manifest: Manifest) -> None:
        sealed = _seal(json.loads(manifest.model_dump_json()))
        text = json.dumps(sealed, indent=1, ensure_ascii=False)
        write_atomically(self.folder / MANIFEST, text.encode())

    def read_manifest(self) -> Manifest:
        if manifest := self.find_manifest():
            return manifest
        if self.folder.exists():
            check_readable(self.folder, MANIFEST)
        raise InputError(
            f"{self.folder / MANIFEST} is missing, damaged or not promptgraft's. Name a study's "
            "folder. If this is one, run its study again: finished jobs are kept."
        )

    def find_manifest(self) -> Manifest | None:
        try:
            document = json.loads((self.folder / MANIFEST).read_bytes())
            version = document["format_version"]
            if version <= FORMAT_VERSION:
                # Version 1 has no digest. One that has is a later version with a damaged number.
                unchecked = version == 1 and "digest" not in document
                return Manifest.model_validate(document if unchecked else _unseal(document))
        except (OSError, ValueError, KeyError, TypeError):
            return None
        raise InputError(
            f"{self.folder} has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade promptgraft."
        )

    def has(self, job: str) -> bool:
        """Whether the job is there, with every file as it was written."""
        folder = self.job_folder(job)
        if job not in self._whole and folder.is_dir():
            self._whole[job] = _is_whole(folder)
            if not self._whole[job]:
                self.damaged.append(folder)
        return self._whole.get(job, False)

    def add(self, job: str, record: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        digests = {name: _digest(content) for name, content in files.items()}
        sealed = _seal({**record, "files": digests})
        partial, folder = self.job_folder(f".{job}.partial"), self.job_folder(job)
        try:
            for name, content in {**files, RECORD: json.dumps(sealed, indent=1).encode()}.items():
                write_atomically(partial / name, content)
            shutil.rmtree(folder, ignore_errors=True)  # A damaged one.
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self._whole[job] = True
        self.checkpoint(job).unlink(missing_ok=True)

    def job_inputs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each stored job's name, and what that is a digest of."""
        for path in self.folder.glob(f"{_JOBS}/[a-z]*/{RECORD}"):
            with suppress(OSError, ValueError, KeyError, TypeError):  # `has` reports the damage.
                yield path.parent.name, json.loads(path.read_bytes())["inputs"]

    def job_folder(self, job: str) -> Path:
        return self.folder / _JOBS / job

    def checkpoint(self, job: str) -> Path:
        return self.folder / _CHECKPOINTS / job


def _is_whole(folder: Path) -> bool:
    try:
        record = _unseal(json.loads((folder / RECORD).read_bytes()))
        return all(
            _digest((folder / name).read_bytes()) == digest
            for name, digest in record["files"].items()
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def _seal(document: dict[str, Any]) -> dict[str, Any]:
    return {**document, "digest": _digest(json.dumps(document).encode())}


def _unseal(sealed: dict[str, Any]) -> dict[str, Any]:
    document = {key: value for key, value in sealed.items() if key != "digest"}
    if _seal(document)["digest"] != sealed["digest"]:
        raise ValueError("It is not what was written.")
    return document


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
