"""Tell the files that a report wrote from those that the user made or edited, and lose neither."""

import hashlib
import json
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from promptgraft.outputs import check_writable, write_atomically
from promptgraft.progress import logger
from promptgraft.reporting.summary import FORMAT
from promptgraft.studies.store import SUMMARY

_RECORD = ".written.json"  # For each file's name, the digests that are ours.


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class WrittenFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        summary = _read_object(folder / SUMMARY)
        listed = summary.get("files") if summary.get("format") == FORMAT else None
        self.listed: dict[str, str] = listed if isinstance(listed, dict) else {}  # By the summary.
        recorded = _read_object(folder / _RECORD)
        self._record = {name: ours for name, ours in recorded.items() if isinstance(ours, list)}

    def exports(self) -> dict[str, str]:
        """The digests of the figures and tables that are still as a report wrote them."""
        paths = [path for place in ("figures/*", "tables/*") for path in self._folder.glob(place)]
        names = [path.relative_to(self._folder).as_posix() for path in paths]
        known = self._record.keys() | self.listed.keys()
        return {name: found for name in names if name in known and (found := self._unedited(name))}

    def replace(self, files: Mapping[str, bytes], stale: Collection[str], overwrite: bool) -> None:
        """A file of the user's in the way is refused, or with `overwrite` moved aside."""
        theirs = []
        for name, content in files.items():
            path, before = self._folder / name, self._unedited(name)
            if not before and path.is_file() and path.read_bytes() != content:
                theirs.append(path)
            check_writable(path, overwrite or path not in theirs)
            self._record[name] = [*dict.fromkeys(filter(None, (before, digest(content))))]
        # First, and with the old digests too, so that a kill leaves nothing that looks edited.
        write_atomically(self._folder / _RECORD, json.dumps(self._record, indent=1).encode())
        for path in theirs:
            places = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
            kept = path.rename(next(place for place in places if not place.exists()))
            logger.warning("%s is not as promptgraft wrote it. Your copy is now %s.", path, kept)
        for name in stale:
            (self._folder / name).unlink()
        for name, content in files.items():
            write_atomically(self._folder / name, content)

    def _unedited(self, name: str) -> str | None:
        """The file's digest, if it is there as it was written."""
        if not (self._folder / name).is_file():
            return None
        found = digest((self._folder / name).read_bytes())
        return found if found in (*self._record.get(name, ()), self.listed.get(name)) else None


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
