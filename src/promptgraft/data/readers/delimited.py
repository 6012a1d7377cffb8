"""CSV and TSV, with whichever separator makes the header readable."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from promptgraft.data.options import ReadOptions
from promptgraft.data.readers.grid import HEADER_SEARCH_ROWS, GridRow, find_header, grid_records
from promptgraft.data.records import Record
from promptgraft.errors import InputError

_SEPARATORS = ",\t;|"
_QUOTED = re.compile('"(?:[^"]|"")*"')


def read_delimited(text: str, name: str, options: ReadOptions) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    text = re.sub(r"\Asep=.(?=[\r\n])", "", text)  # A hint for Excel, which is no row.

    def fit(separator: str) -> tuple[int, float, bool, int]:
        top = list(islice(_rows(text, name, separator, strict=False), HEADER_SEARCH_ROWS))
        strength, index = find_header(top, options)
        if strength:
            return strength, 0, False, len(top[index][1])
        # With no header to go by, the separator is the one that gives rows of one width.
        widths = Counter(len(cells) for _, cells in top if any(cells)) or Counter([0])
        width, rows = widths.most_common(1)[0]
        return 0, rows / widths.total() * (width > 1), width > 1 and separator == "\t", width

    separator = max(_SEPARATORS, key=fit)
    if separator == "\t":
        lines = list(io.StringIO(text, newline=None))
        if len({line.count("\t") for line in lines if line.strip()}) == 1:
            return grid_records(_plain_tab_rows(lines, name), options)
    return grid_records(_rows(text, name, separator, strict=True), options)


def _plain_tab_rows(lines: list[str], name: str) -> Iterator[GridRow]:
    """Many TSV files have no quoting. Where each line is a whole row, a stray quote is text."""
    for number, line in enumerate(lines, start=1):
        cells = [cell.strip() for cell in line.split("\t")]
        unquoted = [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
        yield f"{name}, line {number}", unquoted


def _rows(text: str, name: str, separator: str, strict: bool) -> Iterator[GridRow]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1  # Where the next row starts; a quoted cell can span lines.
    try:
        for cells in reader:
            yield f"{name}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: broken quoting ({error}). A cell that starts with a quote "
            'must end with one, and a quote inside it is written twice ("").'
        ) from None
