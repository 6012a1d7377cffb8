"""`report.html`: one file that works offline."""

import re
from collections.abc import Sequence
from functools import cache, partial

import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.data.audit import ALARM
from promptgraft.reporting import methods, sentences
from promptgraft.reporting.charts.figure import FORMAT_COLOURS, Figure, task_colour
from promptgraft.reporting.examples import cell_details
from promptgraft.reporting.outline import Section
from promptgraft.reporting.tables.writing import MARK_MEANING


def render_page(
    findings: Findings, sections: Sequence[Section], compared: tuple[Findings, Comparison] | None
) -> str:
    results = findings.results
    items = [item for section in sections for item in (*section.shown, *section.folded)]
    specs = {item.name: item.spec for item in items if isinstance(item, Figure)}
    used = {facts.answer_format for facts in results.tasks.values()}
    return _template().render(
        results=results,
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
        unavailable=sentences.unavailable(findings),
        sections=sections,
        specs=specs,
        details=cell_details(findings),
        colour=partial(task_colour, results),
        formats={name: colour for name, colour in FORMAT_COLOURS.items() if name in used},
        number=_number,
        mark_meaning=MARK_MEANING,
        vega=_vega_script() if specs else "",
    )


def _number(name: str) -> str:
    """The paper's number for a figure or table, from the name of its files."""
    match = re.match(r"(fig|table)(\d[ab]?)", name)
    return f"{'Figure' if match[1] == 'fig' else 'Table'} {match[2]}. " if match else ""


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
