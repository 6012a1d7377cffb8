"""Tables as CSV and LaTeX. Users' text is never a formula or a command."""

import re
from collections.abc import Iterable

from promptgraft.outputs import csv_text
from promptgraft.reporting.tables.table import ReportTable, TableCell

MARK_MEANING = "does not beat the baselines, or gives nearly one constant answer"

_LINES_ON_A_PAGE = 35  # A float cannot break, and LaTeX drops what runs off the page.
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # At the start of a row these two would be read as options of the \\ before them.
        "[": "{[}",
        "*": "{*}",
    }
)


def as_csv(table: ReportTable) -> str:
    """An interval takes two columns, and the marks one at the end."""
    table = table.flat or table
    ranged = [
        any(isinstance(c.value, tuple) for c in column) for column in zip(*table.rows, strict=True)
    ]
    header: list[object] = []
    for name, both in zip(table.header, ranged, strict=True):
        header += [f"{name.text} low", f"{name.text} high"] if both else [name.text]
    rows = []
    for cells in table.rows:
        row: list[object] = []
        marks = []
        for name, cell, both in zip(table.header, cells, ranged, strict=True):
            row += cell.value if isinstance(cell.value, tuple) else [cell.value] * (1 + both)
            marks += [f"{name.text}: {mark}" for mark in cell.marks]
        rows.append([*row, " ".join(marks)])
    end = None if any(row[-1] for row in rows) else -1
    return csv_text([row[:end] for row in [[*header, "marks"], *rows]], digits=4)


def as_latex(table: ReportTable) -> str:
    """It needs the packages booktabs and adjustbox."""

    def line(cells: Iterable[TableCell]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    words = table.word_columns
    aligns = ["l" if column in words else "r" for column in range(len(table.header))]
    body = [line(row) for row in table.rows]
    if 0 < table.references < len(body):
        body.insert(-table.references, r"\midrule")
    caption = _escape(f"{table.title}. {table.caption}")
    if any(cell.marks for row in table.rows for cell in row):
        caption += rf" \dag{{}} {MARK_MEANING}."
    lines = [r"% Needs \usepackage{booktabs} and \usepackage{adjustbox}."]
    for first in range(0, len(body), _LINES_ON_A_PAGE):
        named = [rf"\caption{{{caption}}}", rf"\label{{tab:{table.name}}}"]
        continued = [r"\addtocounter{table}{-1}", r"\caption[]{Continued.}"]
        lines += [
            r"\begin{table*}",
            r"\centering",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{''.join(aligns)}}}",
            r"\toprule",
            line(table.header),
            r"\midrule",
            *body[first : first + _LINES_ON_A_PAGE],
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            *(continued if first else named),
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: TableCell) -> str:
    text = _escape(cell.text)
    if not isinstance(cell.value, str):
        text = text.replace("-", "$-$")
    if cell.strong:
        text = rf"\textbf{{{text}}}"
    return text + (r"$^\dagger$" if cell.marks else "") + _escape(cell.in_print)


def _escape(text: str) -> str:
    one_line = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)
    # Two hyphens in a row would become a dash.
    return re.sub("-(?=-)", "-{}", one_line.translate(_LATEX))
