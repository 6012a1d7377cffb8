"""`report.html`: one file that works offline."""

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache, partial

import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.data.audit import ALARM
from promptgraft.reporting import methods, sentences
from promptgraft.reporting.advice import advice_notes, advice_records, advice_table
from promptgraft.reporting.charts.figure import FORMAT_COLOURS, Figure, task_colour
from promptgraft.reporting.examples import cell_details
from promptgraft.reporting.outline import Section
from promptgraft.reporting.tables.layout import LONG_TEXT, name_widths, paper_parts, screen_order
from promptgraft.reporting.tables.table import Table
from promptgraft.reporting.tables.writing import MARK_MEANING, as_csv
from promptgraft.reporting.wording import TERMS


def render_page(
    findings: Findings, sections: Sequence[Section], compared: tuple[Findings, Comparison] | None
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
        comparison=sentences.on_comparison(*compared) if compared else [],
        other_cautions=sentences.cautions(compared[0]) if compared else [],
        alarm_mark=ALARM,
        alarms=[warning for warning in results.warnings if warning.startswith(ALARM)],
        warnings=[warning for warning in results.warnings if not warning.startswith(ALARM)],
        failures=dict.fromkeys(results.failed.values()),
        overview=[*methods.on_size_in_use(findings), *sentences.overview(findings)],
        by_target={target: sentences.on_target(findings, target) for target in results.targets},
        across=[
            " ".join(text)
            for tell in (
                methods.on_train_rows,
                methods.on_rivals,
                sentences.on_choosing,
                sentences.on_size,
                sentences.on_forgetting,
            )
            if (text := tell(findings))
        ],
        missing=[one for section in sections for one in section.missing],
        sections=sections,
        figures=figures,
        details=cell_details(findings),
        colour=partial(task_colour, results),
        formats={name: colour for name, colour in FORMAT_COLOURS.items() if name in used},
        terms=TERMS,
        number=_number,
        anchor=lambda title: "section-" + title.lower().replace(" ", "-"),
        csv_link=_csv_link,
        screen_order=screen_order,
        name_widths=name_widths,
        paper_parts=paper_parts,
        long_text=LONG_TEXT,
        mark_meaning=MARK_MEANING,
        vega=_vega_script() if figures else "",
    )


def _number(name: str) -> str:
    """The paper's number for a figure or table, from the name of its files."""
    match = re.match(r"(fig|table)(\d[ab]?)", name)
    return f"{'Figure' if match[1] == 'fig' else 'Table'} {match[2]}. " if match else ""


def _csv_link(table: Table) -> str:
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
