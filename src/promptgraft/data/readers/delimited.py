"""CSV and TSV, with whichever separator makes the header readable."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from promptgraft.data.fields.html_text import without_html
from promptgraft.data.options import ReadOptions
from promptgraft.data.readers.grid import HEADER_SEARCH_ROWS, GridRow, find_header, grid_records
from promptgraft.data.readers.opening import lines_of
from promptgraft.data.records import MAX_FIELD_CHARACTERS, Record, too_long
from promptgraft.errors import InputError

_SEPARATORS = ",\t;|"
_QUOTED = re.compile('"(?:[^"]|"")*+"')
_SAMPLE_CHARACTERS = 1_000_000  # Under the limit of a field, which a wrong separator could pass.
# Lines above the rows: Excel's hint of the separator, and settings such as #html:true.
_PREAMBLE = re.compile(r'(?:(?:sep=.|"?#[a-z][a-z ]*:[^\r\n]*)(?:\r\n?|\n))++')
_SETTING = re.compile(r"#([a-z][a-z ]*):([^\r\n]*)")


def read_delimited(text: str, name: str, options: ReadOptions) -> list[Record]:
    preamble = found[0] if (found := _PREAMBLE.match(text)) else ""
    settings = {key: value.strip(f' "{_SEPARATORS}') for key, value in _SETTING.findall(preamble)}
    text = "\n" * len([*lines_of(preamble)]) + text[len(preamble) :]  # Lines keep their numbers.
    earlier_limit = csv.field_size_limit(MAX_FIELD_CHARACTERS)  # It is the whole process's.
    try:
        separator = _separator(text[:_SAMPLE_CHARACTERS], options)
        if separator == "\t" and _has_even_tabs(text):
            rows = list(_plain_tab_rows(text, name))
        else:
            rows = list(_rows(text, name, separator, strict=True))
    finally:
        csv.field_size_limit(earlier_limit)
    if settings.get("html") == "true":
        rows = [(where, [without_html(str(cell)) for cell in cells]) for where, cells in rows]
    if not options.no_header and (header := _declared_header(settings, rows, options)):
        rows.insert(0, (name, header))
    return grid_records(rows, options)


def _separator(sample: str, options: ReadOptions) -> str:
    def fit(separator: str) -> tuple[int, float, bool, int]:
        top = list(islice(_rows(sample, "", separator, strict=False), HEADER_SEARCH_ROWS))
        strength, index = find_header(top, options)
        if strength:
            return strength, 0, False, len(top[index][1])
        # With no header to go by, the separator is the one that gives rows of one width.
        widths = Counter(len(cells) for _, cells in top if any(cells)) or Counter([0])
        width, rows = widths.most_common(1)[0]
        return 0, rows / widths.total() * (width > 1), width > 1 and separator == "\t", width

    return max(_SEPARATORS, key=fit)


def _declared_header(
    settings: Mapping[str, str], rows: Sequence[GridRow], options: ReadOptions
) -> list[str]:
    """Flash cards name their columns in the settings. The first two unnamed are a card's sides."""
    if "columns" in settings:
        return re.split(f"[{_SEPARATORS}]", settings["columns"].replace('"', ""))
    if "separator" not in settings or find_header(rows, options)[0] > 1:
        return []
    named = {number: key for key, number in settings.items() if key.endswith(" column")}
    numbers = [str(n) for n in range(1, max(len(cells) for _, cells in rows) + 1)]
    sides = iter(("Front", "Back"))
    return [named.get(number) or next(sides, f"field {number}") for number in numbers]


def _has_even_tabs(text: str) -> bool:
    return len({line.count("\t") for line in lines_of(text) if not line.isspace()}) == 1


def _plain_tab_rows(text: str, name: str) -> Iterator[GridRow]:
    """Many TSV files have no quoting. Where each line is a whole row, a stray quote is text."""
    for number, line in enumerate(lines_of(text), start=1):
        where, cells = f"{name}, line {number}", line.split("\t")
        if max(map(len, cells)) > MAX_FIELD_CHARACTERS:
            raise too_long(where, "a cell")
        cells = [cell.strip() for cell in cells]
        yield where, [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]


def _rows(text: str, name: str, separator: str, strict: bool) -> Iterator[GridRow]:
    reader = csv.reader(lines_of(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1  # Where the next row starts; a quoted cell can span lines.
    try:
        for cells in reader:
            yield f"{name}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{name}, line {line}", "a cell") from None
        raise InputError(
            f"{name}, line {line}: broken quoting ({error}). A cell that starts with a quote "
            'must end with one, and a quote inside it is written twice ("").'
        ) from None
