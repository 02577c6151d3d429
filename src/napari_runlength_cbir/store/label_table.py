"""Parsing of label tables as spreadsheets save them."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import CbirError
from ..file_output import unescape_formula
from ..limits import MAX_TABLE_BYTES, check_limit
from ..text_input import read_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

HEADINGS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "slide"),
    "label": ("label", "labels", "class", "classname", "diagnosis"),
    "case": ("case", "cases", "caseid", "patient", "patientid"),
    "mpp": ("mpp",),
    "mask": ("mask", "maskpath", "maskfile"),
    "category": ("category",),
}
"""The accepted headings of each field, in lower case and without punctuation or spaces."""

VALUE_FIELDS = ("label", "case", "mpp", "category")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_TITLE_ROWS = 100  # above the header
# A store's items.csv and a table of hits have these columns, and a row per tile or region.
_EXPORT_COLUMNS = {
    *("id", "path", "name", "plane", "kind", "y", "x", "height", "width"),
    *VALUE_FIELDS,
}
_DELIMITERS = ",;\t|"
_MISSING_NUMBERS = ("na", "n/a", "nan")  # as R and pandas write an empty cell

type _Cells = Sequence[str]


@dataclass(frozen=True)
class LabelRow:
    """One row of a label table. A field without a value is None.

    Attributes
    ----------
    number
        The row number that a spreadsheet shows, from 1.
    mpp
        Micrometres per pixel.
    mask_path
        The file that `mask` refers to, once the row is matched to an image.
    cleared
        The fields whose column exists, but whose cell is blank or conflicts with another row's.
        A field that is None and not listed here has no column.
    """

    number: int
    path: str
    label: str | None = None
    case: str | None = None
    mpp: float | None = None
    mask: str | None = None
    category: str | None = None
    mask_path: Path | None = None
    cleared: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _Table:
    """A header, the column indices that could hold each field, and the numbered rows below."""

    header: _Cells
    columns: dict[str, list[int]]
    rows: Iterable[tuple[int, _Cells]]


def read_label_table(path: Path, encoding: str | None = None) -> tuple[list[LabelRow], list[str]]:
    """Read a CSV file, a TSV file or a workbook.

    Parameters
    ----------
    path
        The table.
    encoding
        The codec of a text file. By default, UTF-8, or UTF-16 with a byte order mark.

    Returns
    -------
    rows : list of LabelRow
        The usable rows, in order.
    warnings : list of str
        A message on the unused columns, and one on each unusable row.
    """
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    try:
        check_limit(path.stat().st_size, MAX_TABLE_BYTES, f"bytes in {path.name}")
        candidates = _read_sheets(path) if is_workbook else _split_text(path, encoding)
        tables = [table for rows in candidates if (table := _find_header(rows))]
        if not tables:
            raise CbirError(
                f"{path} has no header row. It needs a 'path' column and at least one of: "
                f"{', '.join(list(HEADINGS)[1:])}."
            )
        if len(tables) > 1 and is_workbook:
            raise CbirError(f"{path} has labels on {len(tables)} sheets. Put them on one.")
        return _parse_rows(path.name, max(tables, key=lambda t: len(t.columns)), is_workbook)
    except (OSError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise CbirError(f"Cannot read the label table {path}: {reason}.") from error


def _split_text(path: Path, encoding: str | None) -> list[Iterator[_Cells]]:
    """Return a row iterator for each delimiter. Only the correct one yields a header."""
    text = read_text(path, encoding, max_bytes=MAX_TABLE_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    return [
        csv.reader(lines, delimiter=delimiter, skipinitialspace=True) for delimiter in _DELIMITERS
    ]


def _read_sheets(path: Path) -> list[Iterator[_Cells]]:
    """Return a row iterator for each sheet of a workbook."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(n, load_merged_cells=True) for n in book.sheet_names]
    except CalamineError as error:
        raise CbirError(f"Cannot read the label table {path}: {error}.") from error
    return list(map(_iterate_sheet_rows, sheets))


def _iterate_sheet_rows(sheet: CalamineSheet) -> Iterator[_Cells]:
    """Return a sheet's rows, repeating a vertically merged cell in each row that it spans."""
    rows = [[_format_cell(cell) for cell in row] for row in sheet.to_python(False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return iter(rows)


def _format_cell(cell: object) -> str:
    """Convert a workbook cell to the text that was typed: the case 12 is not "12.0"."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _find_header(rows: Iterator[_Cells]) -> _Table | None:
    """Skip to the first row that names the path column and at least one other field."""
    numbered_rows = enumerate(rows, start=1)
    for _, cells in islice(numbered_rows, _MAX_TITLE_ROWS):
        names = ["".join(filter(str.isalnum, cell)).casefold() for cell in cells]
        columns = {
            # A field's own name takes precedence over its other headings.
            field: indices
            for field, headings in HEADINGS.items()
            if (
                indices := [i for i, name in enumerate(names) if name == field]
                or [i for i, name in enumerate(names) if name in headings]
            )
        }
        if "path" in columns and len(columns) > 1:
            return _Table(cells, columns, numbered_rows)
    return None


def _parse_rows(name: str, table: _Table, is_workbook: bool) -> tuple[list[LabelRow], list[str]]:
    """Convert the rows under a header, and describe what is not used."""
    columns = _select_columns(name, table)
    header = table.header
    is_export = _EXPORT_COLUMNS.issubset(header)
    kind_index = header.index("kind") if is_export else None
    unnamed = {index for index, heading in enumerate(header) if not heading.strip()}
    rows, warnings, region_count = list[LabelRow](), list[str](), 0
    for number, raw_cells in table.rows:
        cells = [cell.replace("\0", "").strip() for cell in raw_cells]
        location = f"{name}, row {number}"
        unnamed.difference_update(index for index, cell in enumerate(cells) if cell)
        values = {
            field: cells[index] if index < len(cells) else "" for field, index in columns.items()
        }
        if not is_workbook:
            values = {field: unescape_formula(text) for field, text in values.items()}
        if kind_index is not None and cells[kind_index : kind_index + 1] == ["region"]:
            del values["label"], values["category"]  # They describe the region, not its file.
            region_count += 1
        if any(cells[len(header) :]):
            warnings.append(
                f"{location}: more cells than the header has. Quote text that has a comma."
            )
        elif not (is_workbook or is_export) and any(map(_contains_next_row, values.values())):
            raise CbirError(f"{location}: a cell contains further rows. Check for an open quote.")
        elif values["path"]:
            rows.append(_build_row(number, values, location))
        elif any(values.values()):
            warnings.append(f"{location}: no path.")
    if not rows and not warnings:
        warnings.append(f"{name} has no rows under its header.")
    if region_count:
        warnings.append(
            f"{name}: {region_count:,} rows describe regions, so their labels are not applied to "
            "whole files. The regions and their labels are in the export's regions.geojson."
        )
    if not is_export:
        warnings[:0] = _describe_unused_columns(name, table, {*columns.values(), *unnamed})
    return rows, warnings


def _select_columns(name: str, table: _Table) -> dict[str, int]:
    """Return the column index of each field, rejecting an ambiguous header."""
    for field, indices in table.columns.items():
        if len(indices) > 1:
            raise CbirError(
                f"In {name}, columns {indices[0] + 1} and {indices[1] + 1} could both be the "
                f"{field}. Name just one of them {field!r}."
            )
    return {field: index for field, (index,) in table.columns.items()}


def _describe_unused_columns(name: str, table: _Table, excluded_indices: set[int]) -> list[str]:
    """Return a warning that names the remaining columns, if there are any."""
    unused = [
        repr(heading) if heading.strip() else f"column {index + 1}"
        for index, heading in enumerate(table.header)
        if index not in excluded_indices
    ]
    absent = " or ".join(repr(field) for field in ("label", "case") if field not in table.columns)
    hint = f" No column is headed {absent}; rename one to use it." if absent else ""
    return [f"{name}: columns not used: {', '.join(unused)}.{hint}"] if unused else []


def _contains_next_row(cell: str) -> bool:
    """Return whether a cell has a delimiter after a line break, as an unclosed quote causes."""
    return any(set(_DELIMITERS).intersection(line) for line in cell.splitlines()[1:])


def _build_row(number: int, values: dict[str, str], location: str) -> LabelRow:
    """Convert the text of each field that has a column."""
    mpp = _parse_mpp(values.get("mpp", ""), location)
    parsed = values | {"mpp": mpp} if "mpp" in values else values
    return LabelRow(
        number,
        values["path"],
        label=values.get("label") or None,
        case=values.get("case") or None,
        mpp=mpp,
        mask=values.get("mask") or None,
        category=values.get("category") or None,
        cleared=frozenset(field for field in VALUE_FIELDS if not parsed.get(field, True)),
    )


def _parse_mpp(text: str, location: str) -> float | None:
    """Parse a pixel size with a decimal point or a decimal comma."""
    if not text or text.lower() in _MISSING_NUMBERS:
        return None
    try:
        mpp = float(text.replace(",", "."))
    except ValueError:
        mpp = math.nan
    if not 0 < mpp < math.inf:
        raise CbirError(f"{location}: the mpp {text!r} is not a positive number, such as 0.5.")
    return mpp
