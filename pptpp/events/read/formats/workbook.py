"""Spreadsheets: xlsx, xls and ods."""

import io
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from pptpp.errors import Error, quoted, suggestion
from pptpp.events.read.formats.files import File
from pptpp.events.read.formats.header import SEARCHED_ROWS, filled, find_header, roles_named
from pptpp.events.read.formats.zipped_sheets import Extent, repacked
from pptpp.events.values.table import Table, distinct, to_arrow


def read(file: File) -> Table:
    """The rows of the sheet that was named, or of the visible one that looks most like a log."""
    data = file.content()
    data, extents = repacked(data) if data.startswith(b"PK") else (data, {})
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [meta for meta in book.sheets_metadata if meta.typ == SheetTypeEnum.WorkSheet]
        names = [meta.name for meta in sheets]
        visible = [meta.name for meta in sheets if meta.visible == SheetVisibleEnum.Visible]
        name = _choose(book, visible, extents) if file.sheet is None else str(file.sheet)
        if name not in names:
            raise Error(f"it has no sheet {quoted(name)}.{suggestion(name, names)}")
        rows = _cells(book, name, extents)
    except CalamineError as fault:
        raise Error(f"it is not a workbook, or is cut short or damaged ({fault}).") from None
    header, first = find_header(rows)
    titles = distinct([int(c) if isinstance(c, float) and c.is_integer() else c for c in header])
    columns = {
        title: to_arrow([None if row[index] == "" else row[index] for row in rows[first:]])
        for index, title in enumerate(titles)
    }
    return Table.of(pa.table(columns), lambda row: f"sheet {quoted(name)}, row {first + row + 1}")


def _cells(
    book: CalamineWorkbook, name: str, extents: dict[str, Extent], rows: int | None = None
) -> list[list[Any]]:
    if name in extents:
        extents[name].check(name)
    sheet = book.get_sheet_by_name(name)
    if name not in extents and sheet.end:
        # In xls the rectangle is bounded, and only holding it as lists is costly.
        count = sum(len(row) - row.count("") for row in sheet.iter_rows())
        Extent(sheet.end[0] + 1, sheet.end[1] + 1, count).check(name)
    return sheet.to_python(skip_empty_area=False, nrows=rows)


def _choose(book: CalamineWorkbook, names: list[str], extents: dict[str, Extent]) -> str:
    if len(names) == 1:
        return names[0]
    tops = {name: _cells(book, name, extents, SEARCHED_ROWS) for name in names}
    scores = {
        name: (roles_named(header := find_header(rows)[0]), len(header) > 1)
        for name, rows in tops.items()
        if any(map(filled, rows))
    }
    if not scores:
        raise Error("its visible sheets are empty. Name a hidden one with sheet= (--sheet).")
    best = [name for name in scores if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise Error(
            f"the sheets {', '.join(map(quoted, best))} could each be the log. "
            "Name one with sheet= (--sheet)."
        )
    return best[0]
