"""Spreadsheets: xlsx, xls and ods."""

import io
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from pptpp.errors import Error, quoted, suggestion
from pptpp.events.read.formats.files import check_size, content
from pptpp.events.read.formats.header import SEARCHED_ROWS, filled, find_header, roles_named
from pptpp.events.values.table import Table, distinct, to_arrow


def read(path: Path, sheet: str | None = None) -> Table:
    """The rows under the header of `sheet`, or of the one sheet that looks most like a log."""
    data = io.BytesIO(content(path))
    try:
        if zipfile.is_zipfile(data):
            parts = zipfile.ZipFile(data).infolist()
            check_size(sum(part.file_size for part in parts), path.stat().st_size)
        data.seek(0)
        book = CalamineWorkbook.from_filelike(data)
        names = [meta.name for meta in book.sheets_metadata if meta.typ == SheetTypeEnum.WorkSheet]
        name = _choose(book, names) if sheet is None else str(sheet)
        if name not in names:
            raise Error(f"it has no sheet {quoted(name)}.{suggestion(name, names)}")
        rows = _cells(book, name)
    except (CalamineError, zipfile.BadZipFile) as fault:
        raise Error(f"it is not a workbook, or is cut short or damaged ({fault}).") from None
    at = find_header(rows)
    header = [int(c) if isinstance(c, float) and c.is_integer() else c for c in rows[at]]
    columns = {
        title: to_arrow([None if row[index] == "" else row[index] for row in rows[at + 1 :]])
        for index, title in enumerate(distinct(header))
    }
    return Table.of(pa.table(columns), lambda row: f"sheet {quoted(name)}, row {at + row + 2}")


def _cells(book: CalamineWorkbook, name: str, rows: int | None = None) -> list[list[Any]]:
    return book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=rows)


def _choose(book: CalamineWorkbook, names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    tops = {name: _cells(book, name, SEARCHED_ROWS) for name in names}
    scores = {
        name: (roles_named(header := rows[find_header(rows)]), filled(header) > 1)
        for name, rows in tops.items()
        if any(map(filled, rows))
    }
    if not scores:
        raise Error("it is empty.")
    best = [name for name in scores if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise Error(
            f"the sheets {', '.join(map(quoted, best))} could each be the log. "
            "Name one with sheet= (--sheet)."
        )
    return best[0]
