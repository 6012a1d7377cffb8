"""Write a report's files."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptgraft.analysis.comparison import compare
from promptgraft.analysis.findings import analyse
from promptgraft.outputs import check_writable, write_atomically
from promptgraft.reporting.charts.figure import Figure
from promptgraft.reporting.figure_files import DrawingError, draw_figures
from promptgraft.reporting.outline import Item, outline
from promptgraft.reporting.page import render_page
from promptgraft.reporting.scores_csv import render_scores
from promptgraft.reporting.summary import FORMAT, summarize
from promptgraft.reporting.tables.writing import as_csv, as_latex
from promptgraft.studies.results import Study
from promptgraft.studies.store import REPORT, SCORES, SUMMARY
from promptgraft.studies.table import Results, study_results


def write_study_files(study: Study) -> None:
    write_atomically(study.folder / SCORES, render_scores(study).encode())
    write_report(study_results(study), None, study.folder, separate_files=False, overwrite=True)


def write_report(
    results: Results, other: Results | None, folder: Path, *, separate_files: bool, overwrite: bool
) -> dict[str, Any]:
    """Return the summary. An earlier report's files go, so that none outlives its scores. One
    that was edited since is the user's, and stays."""
    findings = analyse(results)
    compared = (second := analyse(other), compare(findings, second)) if other else None
    sections = outline(findings, compared)
    files = {REPORT: render_page(findings, sections, compared).encode()}
    summary = summarize(findings, compared)
    if separate_files:
        items = [item for section in sections for item in (*section.shown, *section.folded)]
        files |= _table_files(items)
        try:
            files |= _figure_files(items)
        except DrawingError as error:
            summary["warnings"].append(
                "The figures' SVG and PDF files are left out, because vl-convert failed. The page "
                "has every figure. If `ulimit -v` is set, run `report` where it is not. "
                f"({error})"
            )
    digests = {name: _digest(content) for name, content in files.items()}
    earlier = _earlier_files(folder)
    if earlier is not None and earlier.get(REPORT) == digests[REPORT]:
        digests = earlier | digests  # The same page, so its figures and tables still hold.
    summary["files"] = digests
    files[SUMMARY] = json.dumps(summary, indent=1, allow_nan=False).encode()

    own = set() if earlier is None else {*earlier, SUMMARY}
    for name in files:
        check_writable(folder / name, overwrite or name in own)
    for name in own - files.keys() - digests.keys():
        (folder / name).unlink()
    for name, content in files.items():
        write_atomically(folder / name, content)
    return summary


def _table_files(items: Sequence[Item]) -> dict[str, bytes]:
    return {
        f"tables/{item.name}.{ending}": render(item).encode()
        for item in items
        if not isinstance(item, Figure)
        for ending, render in (("csv", as_csv), ("tex", as_latex))
    }


def _figure_files(items: Sequence[Item]) -> dict[str, bytes]:
    specs = {item.name: item.spec for item in items if isinstance(item, Figure)}
    return {f"figures/{name}": content for name, content in draw_figures(specs).items()}


def _earlier_files(folder: Path) -> dict[str, str] | None:
    """The digests of the files that are still as an earlier report wrote them."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        listed = dict(summary["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if summary.get("format") != FORMAT:
        return None
    paths = [path for place in (REPORT, "figures/*", "tables/*") for path in folder.glob(place)]
    return {
        name: listed[name]
        for path in paths
        if (name := path.relative_to(folder).as_posix()) in listed
        and listed[name] == _digest(path.read_bytes())
    }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
