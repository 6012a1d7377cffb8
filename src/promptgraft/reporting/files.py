"""Write a report's files, and lose none that the user made or edited."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path
from typing import Any

from promptgraft.analysis.comparison import Comparison, compare
from promptgraft.analysis.findings import Findings, analyse
from promptgraft.outputs import check_writable, csv_text, write_atomically
from promptgraft.progress import logger
from promptgraft.reporting import sentences
from promptgraft.reporting.advice import advice_notes, advice_records, advice_table
from promptgraft.reporting.charts import Figure
from promptgraft.reporting.figure_files import DrawingError, draw_figures
from promptgraft.reporting.outline import Item, missing, outline
from promptgraft.reporting.page import render_page
from promptgraft.reporting.tables import as_csv, as_latex
from promptgraft.studies.results import Study
from promptgraft.studies.store import REPORT, SCORES, SUMMARY
from promptgraft.studies.table import Results, study_results, task_facts

_SCORE_COLUMNS = (
    "kind source target em f1 seed n em_low em_high f1_low f1_high no_prompt_em trivial_em "
    "trivial_baseline trivial_f1 mode engine precision prompt warnings scoring "
    "train_rows trained_parameters input_tokens written_only"
)

_FORMAT = "promptgraft report"
_RECORD = ".written.json"  # For each file's name, the digests that are ours.


def write_study_files(study: Study) -> None:
    WrittenFiles(study.folder).replace({SCORES: render_scores(study).encode()}, (), overwrite=True)
    write_report(study_results(study), None, study.folder, separate_files=False, overwrite=True)


def write_report(
    results: Results, other: Results | None, folder: Path, *, separate_files: bool, overwrite: bool
) -> dict[str, Any]:
    """Return the summary. An earlier report's files go, so that none outlives its scores. One
    that was edited since is the user's, and stays."""
    findings = analyse(results)
    comparison = compare(findings, analyse(other)) if other else None
    sections = outline(findings, comparison)
    files = {REPORT: render_page(findings, sections, comparison).encode()}
    summary = _summarize(findings, comparison)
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


def _summarize(findings: Findings, comparison: Comparison | None) -> dict[str, Any]:
    """`summary.json`: the findings for programs. docs/report.md lists its keys."""
    results = findings.results
    unavailable = missing(findings)
    warnings = sentences.cautions(findings)
    warnings += (
        [f"In B: {text}" for text in sentences.cautions(comparison.second)] if comparison else []
    )
    warnings += [f"Not made in {m.section}: {m.what}. This needs {m.needs}." for m in unavailable]
    return {
        "format": _FORMAT,
        "metric": results.metric,
        "seeds": results.seeds,
        "setup": dict(results.setup),
        "missing": results.missing,
        "train_rows": results.train_rows,
        "advice": advice_records(findings),
        "advice_notes": advice_notes(findings),
        "findings": [
            *sentences.headline(findings),
            *(f"{target}: {sentences.on_target(findings, target)}" for target in results.targets),
            *chain(*sentences.across_targets(findings)),
            *(sentences.on_comparison(comparison) if comparison else ()),
        ],
        "gains": [asdict(gain) for gain in findings.gains],
        "mean_gains": [asdict(mean) for mean in findings.mean_gains],
        "methods": [asdict(method) for method in findings.methods],
        "size_gains": [asdict(gain) for gain in findings.size_gains],
        "best_vs_worst": asdict(findings.best_vs_worst),
        "size_effect": asdict(findings.size_effect),
        "forgetting": asdict(findings.forgetting) if results.has_rows else None,
        "selectors": {name: asdict(selector) for name, selector in findings.selectors.items()},
        "similarity": {
            measure: [{"first": a, "second": b, "value": n} for (a, b), n in pairs.items() if a < b]
            for measure, pairs in findings.similarities.values.items()
        },
        "comparison": [asdict(row) for row in comparison.by_target] if comparison else None,
        "unavailable": {one.what: one.needs for one in unavailable},
        "warnings": warnings,
    }


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class WrittenFiles:
    """Tell the files that a report wrote from those that the user made or edited."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        summary = _read_object(folder / SUMMARY)
        listed = summary.get("files") if summary.get("format") == _FORMAT else None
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
