"""A table, apart from how it is written out."""

from collections.abc import Sequence
from dataclasses import dataclass

from promptgraft.evaluation.intervals import Interval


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
                return f"{signed(low, self.form)} to {signed(high, self.form)}"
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


def signed(number: float, form: str) -> str:
    """Never "-0.00"."""
    return format(number, form.replace(".", "z."))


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
