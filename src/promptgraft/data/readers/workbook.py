"""Excel workbooks. A cell is read as the text that its user sees."""

import datetime
import re
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, BinaryIO
from zipfile import ZipFile

import openpyxl
from openpyxl.utils.escape import unescape

from promptgraft.data.options import ReadOptions
from promptgraft.data.readers.grid import GridRow, find_header, grid_records
from promptgraft.data.readers.opening import check_unpacked_size
from promptgraft.data.records import MAX_FIELD_CHARACTERS, Record, Unreadable, is_blank
from promptgraft.errors import InputError, suggest

_NUMBER_FORMAT = re.compile(
    r'"?(?P<currency>[$€£]?)"?(?P<grouped>#,##)?(?P<whole>0+)(?:\.(?P<places>0+))?(?P<percent>%?)'
)
_LONGEST_TEXT_BYTES = 10 * MAX_FIELD_CHARACTERS  # XML can take ten for one, as in &#x10FFFF;


def read_workbook(file: BinaryIO, name: str, options: ReadOptions) -> list[Record]:
    try:
        _check_sizes(ZipFile(file), name)
        workbook = openpyxl.load_workbook(file, data_only=True)
        formulas = _formula_cells(file)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError(f"{name} is not a readable workbook ({error}). Save it again.") from None
    sheets = {sheet.title: list(_rows(sheet, name, formulas)) for sheet in workbook.worksheets}
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise InputError(
                f"{name}: no sheet {options.sheet!r}. {suggest(options.sheet, sheets)}"
            )
        return grid_records(sheets[options.sheet], options)
    with_data = [title for title, rows in sheets.items() if find_header(rows, options)[0] > 1]
    if options.no_header:
        with_data = [title for title, rows in sheets.items() if rows]
    if len(with_data) > 1:
        raise InputError(
            f"{name}: the sheets {', '.join(with_data)} all hold questions. Pick one with --sheet."
        )
    title = with_data[0] if with_data else max(sheets, key=lambda title: len(sheets[title]))
    return grid_records(sheets[title], options)


def _check_sizes(archive: ZipFile, name: str) -> None:
    """Before openpyxl, which would parse the whole workbook twice."""
    parts = archive.infolist()
    unpacked, packed = sum(p.file_size for p in parts), sum(p.compress_size for p in parts)
    check_unpacked_size(unpacked, packed, name)
    for part in parts:
        if part.filename.endswith(".xml") and part.file_size > _LONGEST_TEXT_BYTES:
            with archive.open(part) as content:
                while len(block := content.read(_LONGEST_TEXT_BYTES)) == _LONGEST_TEXT_BYTES:
                    if b"<" not in block:
                        raise InputError(
                            f"{name}: a cell in {part.filename} is over "
                            f"{MAX_FIELD_CHARACTERS:,} characters long. Shorten it."
                        )


def _formula_cells(file: BinaryIO) -> set[tuple[str, str]]:
    """Each one's sheet and coordinate. openpyxl gives formulas or their results, never both."""
    return {
        (sheet.title, cell.coordinate)
        for sheet in openpyxl.load_workbook(file).worksheets
        for cell in _stored_cells(sheet)
        if cell.data_type == "f"
    }


def _stored_cells(sheet: Any) -> Iterable[Any]:
    """openpyxl's public ways create every cell up to the farthest one, even if that is empty."""
    cells: Iterable[Any] = sheet._cells.values()
    return cells


def _rows(sheet: Any, name: str, formulas: set[tuple[str, str]]) -> Iterator[GridRow]:
    filled: dict[int, dict[int, object]] = {}
    for cell in _stored_cells(sheet):
        if not is_blank(value := _shown(cell, (sheet.title, cell.coordinate) in formulas)):
            filled.setdefault(cell.row, {})[cell.column] = value
    for merged in sheet.merged_cells.ranges:  # One context, merged down over its questions.
        if (value := filled.get(merged.min_row, {}).get(merged.min_col)) is not None:
            for number in range(merged.min_row + 1, merged.max_row + 1):
                filled.setdefault(number, {})[merged.min_col] = value
    columns = range(1, max(map(max, filled.values()), default=0) + 1)
    blank = [None] * len(columns)
    for number in range(1, max(filled, default=0) + 1):
        cells = [*map(filled[number].get, columns)] if number in filled else blank
        yield f"{name}, sheet {sheet.title!r}, row {number}", cells


def _shown(cell: Any, is_formula: bool) -> object:
    value, style = cell.value, cell.number_format
    if cell.data_type == "e":
        return Unreadable(f"cell {cell.coordinate} holds the error {value}. Correct it")
    if is_formula and value is None and cell.data_type == "n":  # A result of "" has a text type.
        return Unreadable(
            f"cell {cell.coordinate} holds a formula whose result was never saved. Open the file "
            "in a spreadsheet program and save it"
        )
    if isinstance(value, str):
        return unescape(value)  # Excel writes a carriage return as _x000D_.
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        if style in ("General", "@"):
            return f"{Decimal(f'{value:.15g}'):f}"  # Excel keeps 15 digits; more are binary noise.
        # `_x` pads with a space, and what follows a semicolon is for negative numbers.
        section = re.sub("_.", "", style.partition(";")[0] if value > 0 else style).strip()
        if parts := _NUMBER_FORMAT.fullmatch(section):
            return _format_number(Decimal(str(value)), parts)
    if isinstance(value, datetime.date) and style.lower().replace("\\", "") == "yyyy-mm-dd":
        return f"{value:%Y-%m-%d}"
    return Unreadable(
        f"cell {cell.coordinate} stores {value} with the format {style!r}, which different "
        "computers show differently. Format the cell as text and type it again"
    )


def _format_number(value: Decimal, parts: re.Match[str]) -> str:
    shown = abs(value) * (100 if parts["percent"] else 1)
    shown = shown.quantize(Decimal(10) ** -len(parts["places"] or ""), ROUND_HALF_UP)
    whole, point, places = format(shown, ",f" if parts["grouped"] else "f").partition(".")
    digits = whole.zfill(len(parts["whole"])) + point + places
    return f"{'-' if value < 0 else ''}{parts['currency']}{digits}{parts['percent']}"
