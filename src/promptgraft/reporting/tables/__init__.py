"""A table of the report, and its CSV and LaTeX. Users' text is never a formula or a command."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from promptgraft.evaluation.intervals import Interval
from promptgraft.outputs import csv_text
from promptgraft.reporting.wording import MARK_MEANING, signed, span

SPREAD = "\N{PLUS-MINUS SIGN}"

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
        SPREAD: r"$\pm$",
        "`": r"\textasciigrave{}",
        # At the start of a row these two would be read as options of the \\ before them.
        "[": "{[}",
        "*": "{*}",
    }
)


@dataclass(frozen=True)
class TableCell:
    value: str | float | Interval | None
    form: str = ".2f"  # For a float or an interval.
    notes: tuple[str, ...] = ()  # Small print in the page.
    marks: tuple[str, ...] = ()  # Why it should not be taken at face value.
    is_task: bool = False
    opens: tuple[str, str] | None = None  # The source and target whose examples it shows.
    strong: bool = False
    in_print: str = ""  # What follows the text in LaTeX, which has no small print.

    @property
    def text(self) -> str:
        match self.value:
            case None:
                return ""
            case float(number):
                return signed(number, self.form)
            case (low, high):
                return span((low, high), self.form)
            case int(count):
                return f"{count:,}"
        return str(self.value)


@dataclass(frozen=True)
class ReportTable:
    name: str  # Of its files.
    title: str
    caption: str
    header: Sequence[TableCell]
    rows: Sequence[Sequence[TableCell]]
    references: int = 0  # How many of the last rows are there for comparison.
    flat: "ReportTable | None" = None  # A matrix's cells one to a row, for its CSV file.
    names: int = 1  # How many of the first columns say what a row is about. At most three.
    answer: Sequence[str] = ()  # The headings of the columns that the table is there for.
    grouped: bool = False  # Whether rows that differ only in their last name belong together.

    @property
    def word_columns(self) -> set[int]:
        return {n for row in self.rows for n, cell in enumerate(row) if isinstance(cell.value, str)}


Value = TableCell | str | float | Interval | None


def task(name: str | None) -> TableCell:
    return TableCell(name, is_task=True)


def from_records(
    name: str,
    title: str,
    caption: str,
    records: Sequence[dict[str, Value]],
    references: int = 0,
    names: int = 1,
    answer: Sequence[str] = (),
    grouped: bool = False,
) -> ReportTable | None:
    """A column with nothing in it is left out, and so is a table with no rows."""
    if not records:
        return None
    rows = [
        {
            key: value if isinstance(value, TableCell) else TableCell(value)
            for key, value in record.items()
        }
        for record in records
    ]
    keys = [key for key in rows[0] if any(row[key].value is not None for row in rows)]
    body = [[row[key] for key in keys] for row in rows]
    header = [TableCell(key) for key in keys]
    return ReportTable(name, title, caption, header, body, references, None, names, answer, grouped)


def as_csv(table: ReportTable) -> str:
    """An interval takes two columns, and the marks and the notes are at the end."""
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
    lines = [row[:end] for row in [[*header, "marks"], *rows]]
    for name, *cells in zip(table.header, *table.rows, strict=True):
        if any(cell.notes for cell in cells):
            notes = [f"{name.text} note", *("; ".join(cell.notes) for cell in cells)]
            lines = [[*line, note] for line, note in zip(lines, notes, strict=True)]
    return csv_text(lines, digits=4)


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
