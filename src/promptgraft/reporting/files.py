"""Write a report's files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptgraft.analysis.comparison import compare
from promptgraft.analysis.findings import analyse
from promptgraft.outputs import csv_text
from promptgraft.reporting.advice import advice_table
from promptgraft.reporting.charts.figure import Figure
from promptgraft.reporting.figure_files import DrawingError, draw_figures
from promptgraft.reporting.outline import Item, outline
from promptgraft.reporting.page import render_page
from promptgraft.reporting.summary import summarize
from promptgraft.reporting.tables.writing import as_csv, as_latex
from promptgraft.reporting.written_files import WrittenFiles, digest
from promptgraft.studies.results import Study
from promptgraft.studies.store import REPORT, SCORES, SUMMARY
from promptgraft.studies.table import Results, study_results, task_facts

_SCORE_COLUMNS = (
    "kind source target em f1 seed n em_low em_high f1_low f1_high no_prompt_em trivial_em "
    "trivial_baseline trivial_f1 mode engine precision prompt warnings scoring "
    "train_rows trained_parameters input_tokens written_only"
)


def write_study_files(study: Study) -> None:
    WrittenFiles(study.folder).replace({SCORES: render_scores(study).encode()}, (), overwrite=True)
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
    digests = {name: digest(content) for name, content in files.items()}
    written = WrittenFiles(folder)
    exports = written.exports()
    if written.listed.get(REPORT) == digests[REPORT]:
        digests = exports | digests  # The same page, so its figures and tables still hold.
    summary["files"] = dict(sorted(digests.items()))
    files[SUMMARY] = json.dumps(summary, indent=1, allow_nan=False).encode()
    written.replace(files, exports.keys() - digests.keys(), overwrite)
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


def render_scores(study: Study) -> str:
    """`scores.csv`: one row for each finished score."""
    manifest = study.manifest
    bare = {score.target: score.em for score in study.scores if score.kind == "no_prompt"}
    rows: list[list[object]] = [[*_SCORE_COLUMNS.split()]]
    for score in study.scores:
        task = task_facts(manifest.tasks[score.target])
        engine, precision = manifest.engine, manifest.precision
        if score.kind == "lora":
            engine, precision = "transformers", precision.replace("int8", "fp32")
        rows.append(
            [
                score.kind,
                score.source,
                score.target,
                score.em,
                score.f1,
                score.seed,
                len(score.row_scores["em"]),
                *score.em_interval,
                *score.f1_interval,
                bare.get(score.target),
                task.trivial["em"][1],
                task.trivial["em"][0],
                task.trivial["f1"][1],
                task.mode,
                engine,
                precision,
                score.prompt.relative_to(study.folder).as_posix() if score.prompt else None,
                " ".join(score.warnings),
                task.scoring,
                score.train_rows,
                score.cost.parameters,
                score.cost.input_tokens,
                "yes" if score.source in manifest.written_only else None,
            ]
        )
    return csv_text(rows, digits=2)
