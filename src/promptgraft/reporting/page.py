"""`report.html`: one file that works offline, with its tables laid out for screen and paper."""

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.analysis.gains import Gain
from promptgraft.analysis.matrices import baselines
from promptgraft.data.audit import ALARM
from promptgraft.evaluation.scored_answers import NO_ANSWER, ScoredAnswer
from promptgraft.reporting import sentences
from promptgraft.reporting.advice import advice_notes, advice_records, advice_table
from promptgraft.reporting.charts import FORMAT_COLOURS, Figure, task_colour
from promptgraft.reporting.outline import Section
from promptgraft.reporting.tables import ReportTable, TableCell, as_csv
from promptgraft.reporting.wording import MARK_MEANING, span, terms
from promptgraft.studies.table import Results

_LONG_TEXT = 16  # Characters. A longer text may break anywhere, so it needs no more room.

# In digits of a wide font, at the size and within the margins that report.css sets for A4.
_PAPER = 100.0
_PADDING = 1.3
_BOLD, _SMALL = 1.12, 0.85

_SHOWN = 5  # Rows in each list of an opened cell.
_CHARACTERS = 300


def render_page(
    findings: Findings, sections: Sequence[Section], comparison: Comparison | None
) -> str:
    results = findings.results
    items = [item for section in sections for item in (*section.shown, *section.folded)]
    figures = {
        item.name: {"spec": item.spec, "narrow": item.narrow}
        for item in items
        if isinstance(item, Figure)
    }
    used = {facts.answer_format for facts in results.tasks.values()}
    return _template().render(
        results=results,
        advice=advice_records(findings),
        advice_notes=advice_notes(findings),
        advice_table=advice_table(findings),
        comparison=sentences.on_comparison(comparison) if comparison else [],
        other_cautions=sentences.cautions(comparison.second) if comparison else [],
        alarm_mark=ALARM,
        alarms=[warning for warning in results.warnings if warning.startswith(ALARM)],
        warnings=_by_target(results),
        failures=dict.fromkeys(results.failed.values()),
        overview=sentences.headline(findings),
        by_target={target: sentences.on_target(findings, target) for target in results.targets},
        across=[" ".join(text) for text in sentences.across_targets(findings)],
        missing=[one for section in sections for one in section.missing],
        sections=sections,
        figures=figures,
        details=_cell_details(findings) if results.has_rows else [],
        colour=partial(task_colour, results),
        formats={name: colour for name, colour in FORMAT_COLOURS.items() if name in used},
        terms=terms([*results.targets, *results.sources]),
        number=_number,
        anchor=lambda title: "section-" + title.lower().replace(" ", "-"),
        csv_link=_csv_link,
        screen_order=_screen_order,
        name_widths=_name_widths,
        paper_parts=_paper_parts,
        long_text=_LONG_TEXT,
        mark_meaning=MARK_MEANING,
        vega=_vega_script() if figures else "",
    )


def _by_target(results: Results) -> dict[str | None, list[str]]:
    """A warning that names no target may bear on every gain, and stands under None."""
    found: dict[str | None, list[str]] = {}
    names = sorted(results.targets, key=len, reverse=True)
    for text in results.warnings:
        if not text.startswith(ALARM):
            target = next((n for n in names if text.startswith((f"{n}: ", f"{n} "))), None)
            found.setdefault(target, []).append(text)
    return found


def _number(name: str) -> str:
    """The paper's number for a figure or table, from the name of its files."""
    match = re.match(r"(fig|table)(\d[ab]?)", name)
    return f"{'Figure' if match[1] == 'fig' else 'Table'} {match[2]}. " if match else ""


def _csv_link(table: ReportTable) -> str:
    """It holds the file itself, so it works with scripts off. Excel needs the mark of UTF-8."""
    content = b64encode(as_csv(table).encode("utf-8-sig")).decode()
    return f"data:text/csv;charset=utf-8;base64,{content}"


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("promptgraft.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")


@cache
def _vega_script() -> str:
    # Only without a snippet does this start the JavaScript engine, which can abort the process.
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


def _screen_order(table: ReportTable) -> list[int]:
    """The answer stands beside the names, where a phone shows it without a swipe."""
    header, rest = [cell.text for cell in table.header], range(table.names, len(table.header))
    answer = [header.index(name) for name in table.answer if name in header]
    return [*range(table.names), *answer, *(column for column in rest if column not in answer)]


def _name_widths(table: ReportTable) -> list[float]:
    """In em. A name that stays put while the table scrolls must know the widths before it."""
    columns = ([row[n] for row in (table.header, *table.rows)] for n in range(table.names))
    return [round(1 + 0.7 * max(len(cell.text) for cell in column), 1) for column in columns]


def _paper_parts(table: ReportTable) -> list[list[int]]:
    """Paper does not scroll, so a wide table goes on in further parts, each with the names."""
    order = _screen_order(table)
    names, rest = order[: table.names], order[table.names :]
    widths = {column: _width(table, column) for column in order}

    units: list[list[int]] = []  # An interval stays with the figure before it.
    for column in rest:
        if not (units and any(isinstance(row[column].value, tuple) for row in table.rows)):
            units.append([])
        units[-1].append(column)

    def packed(room: float) -> list[list[int]]:
        parts: list[list[int]] = [[*names]]
        for unit in units:
            if parts[-1] != names and sum(widths[c] for c in parts[-1] + unit) > room:
                parts.append([*names])
            parts[-1] += unit
        return parts

    # The least room that takes no more parts, so that the last one is not a lone column.
    fewest = len(packed(_PAPER))
    return next(p for room in range(int(_PAPER) + 1) if len(p := packed(room)) == fewest)


def _width(table: ReportTable, column: int) -> float:
    def longest_word(text: str) -> int:
        return max(map(len, re.split(r"\s|(?<=-)(?=\D)", text)))

    def of(cell: TableCell, is_heading: bool = False) -> float:
        wraps = is_heading and (not cell.is_task or len(cell.text) <= _LONG_TEXT)
        length = longest_word(cell.text) if wraps else len(cell.text)
        if isinstance(cell.value, str):
            length = min(length, _LONG_TEXT)
        bold = is_heading or cell.strong or cell.is_task
        notes = (_SMALL * min(len(note), _LONG_TEXT) for note in cell.notes)
        return max([(length + bool(cell.marks)) * (_BOLD if bold else 1), *notes])

    heading = of(table.header[column], is_heading=True)
    return _PADDING + max(heading, *(of(row[column]) for row in table.rows))


def _cell_details(findings: Findings) -> list[dict[str, Any]]:
    """What a reader sees on opening a cell: its figures, and rows that it forgot and gained."""
    gains = {(gain.source, gain.target): gain for gain in findings.gains}
    return [
        {
            "source": source,
            "target": target,
            "facts": _facts(findings, source, target, gains.get((source, target))),
            "lists": _lists(findings.results, source, target),
        }
        for source, target in findings.results.pairs
        if ("transfer", source, target) in findings.entries
    ]


def _facts(findings: Findings, source: str, target: str, gain: Gain | None) -> list[str]:
    results = findings.results
    scores = {
        "transfer": results.score("transfer", source, target),
        "vanilla": results.score("vanilla", None, target),
        "zero-shot": results.score("zero_shot", source, target),
        **baselines(results, target),
    }
    listed = ", ".join(f"{name} {score:.2f}" for name, score in scores.items() if score is not None)
    facts = [f"{results.metric.upper()}: {listed}."]
    if gain and gain.verdict:
        facts.append(
            f"Gain over vanilla: {gain.gain:+z.2f}, 95% interval "
            f"{span(gain.interval)}, "
            f"corrected {span(gain.corrected_interval)}. Verdict: {gain.verdict}."
        )
    return [*facts, *findings.transfer_marks(source, target)]


def _lists(results: Results, source: str, target: str) -> list[dict[str, Any]]:
    before, after = (results.at(kind, source, target) for kind in ("zero_shot", "transfer"))
    seed = next((seed for seed in before if seed in after), None)
    if (
        seed is None
        or not (old := before[seed].predictions)
        or not (new := after[seed].predictions)
    ):
        return []
    pairs = list(zip(old(), new(), strict=True))
    moves = np.array([getattr(b, results.metric) - getattr(a, results.metric) for a, b in pairs])
    lists = []
    for title, rows in (
        ("Forgotten", np.flatnonzero(moves < 0)),
        ("Gained", np.flatnonzero(moves > 0)),
    ):
        # From all over the test set: its first rows often share one context.
        shown = rows[np.linspace(0, len(rows) - 1, min(_SHOWN, len(rows)), dtype=int)]
        lists.append(
            {
                "title": f"{title}: {len(rows):,} of {len(pairs):,} rows, with seed {seed}",
                "note": f"{len(shown)} of these {len(rows):,} are shown."
                * (len(shown) < len(rows)),
                "rows": [_row(*pairs[row]) for row in shown],
            }
        )
    return lists


def _row(before: ScoredAnswer, after: ScoredAnswer) -> Sequence[str]:
    texts = (
        before.id,
        before.question,
        " | ".join(before.answers) or NO_ANSWER,
        *(NO_ANSWER if one.prediction is None else one.prediction for one in (before, after)),
    )
    return [
        t if len(t) <= _CHARACTERS else t[:_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}" for t in texts
    ]
