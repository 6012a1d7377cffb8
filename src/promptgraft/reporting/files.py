"""Write a report's files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptgraft.analysis.comparison import compare
from promptgraft.analysis.findings import analyse
from promptgraft.reporting.advice import advice_table
from promptgraft.reporting.charts.figure import Figure
from promptgraft.reporting.figure_files import DrawingError, draw_figures
from promptgraft.reporting.outline import Item, outline
from promptgraft.reporting.own_files import OwnFiles, digest
from promptgraft.reporting.page import render_page
from promptgraft.reporting.scores_csv import render_scores
from promptgraft.reporting.summary import summarize
from promptgraft.reporting.tables.writing import as_csv, as_latex
from promptgraft.studies.results import Study
from promptgraft.studies.store import REPORT, SCORES, SUMMARY
from promptgraft.studies.table import Results, study_results


def write_study_files(study: Study) -> None:
    OwnFiles(study.folder).replace({SCORES: render_scores(study).encode()}, (), overwrite=True)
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
        files |= _table_files([*filter(None, [advice_table(findings)]), *items])
        try:
            files |= _figure_files(items)
        except DrawingError as error:
            summary["warnings"].append(
                "The figures' SVG and PDF files are left out, because vl-convert failed. The page "
                "has every figure. If `ulimit -v` is set, run `report` where it is not. "
                f"({error})"
            )
    digests, own = {name: digest(content) for name, content in files.items()}, OwnFiles(folder)
    exports = own.exports()
    if own.listed.get(REPORT) == digests[REPORT]:
        digests = exports | digests  # The same page, so its figures and tables still hold.
    summary["files"] = dict(sorted(digests.items()))
    files[SUMMARY] = json.dumps(summary, indent=1, allow_nan=False).encode()
    own.replace(files, exports.keys() - digests.keys(), overwrite)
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
