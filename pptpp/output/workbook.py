"""Tables as the sheets of an Excel workbook, in which no text becomes a formula or a link."""

import io
import math
import warnings
import zipfile
from collections.abc import Mapping
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xlsxwriter
from python_calamine import CalamineError, CalamineWorkbook

from pptpp.errors import Error, quoted

# Excel's limits: the rows below a header, and the characters in a cell.
MOST_ROWS, _LONGEST = 1_048_575, 32_767
# Its calendar is wrong before this.
_FIRST_DATE = datetime(1900, 3, 1)
_WIDEST = 100
_AUTHOR = "pptpp"


def workbook_of(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    """An .xlsx file. A table that is too long for its sheet goes on in further ones."""
    content = io.BytesIO()
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(content, options) as book:
        book.set_properties({"author": _AUTHOR})
        for name, table in sheets.items():
            firsts = range(0, max(len(table), 1), MOST_ROWS)
            for number, first in enumerate(firsts, 1):
                sheet = book.add_worksheet(f"{name} {number}" if first else name)
                _fill(book, sheet, table.iloc[first : first + MOST_ROWS])
            if len(firsts) > 1:
                warnings.warn(
                    f"Excel holds {MOST_ROWS:,} rows a sheet, so these {len(table):,} are in "
                    f"{len(firsts)} sheets. A .csv or .parquet file keeps them together.",
                    stacklevel=2,
                )
    return content.getvalue()


def workbook_columns(path: Path) -> set[str]:
    """The columns of the first sheet; none unless it was pptpp that last saved the workbook."""
    try:
        with zipfile.ZipFile(path) as parts, parts.open("docProps/core.xml") as properties:
            if f"<cp:lastModifiedBy>{_AUTHOR}<".encode() not in properties.read(10_000):
                return set()
        with CalamineWorkbook.from_path(path) as book:
            rows = book.get_sheet_by_index(0).to_python(nrows=1)
    except (zipfile.BadZipFile, KeyError, CalamineError):
        return set()
    return {str(name) for row in rows for name in row}


def _fill(book: Any, sheet: Any, table: pd.DataFrame) -> None:
    bold, wrapped = book.add_format({"bold": True}), book.add_format({"text_wrap": True})
    for column, (name, values) in enumerate(table.items()):
        longest = max(map(len, map(str, values.head(200))), default=0)
        width = max(min(longest, 12 if values.dtype.kind == "f" else _WIDEST), len(str(name))) + 3
        # Prose is wrapped, unless that would make tall rows of a long table.
        sheet.set_column(column, column, width, wrapped if len(table) < 50 else None)
        sheet.write_string(0, column, str(name), bold)
    sheet.freeze_panes(1, 0)
    for row, cells in enumerate(table.itertuples(index=False, name=None), 1):
        for column, cell in enumerate(cells):
            if isinstance(cell, str) and len(cell) > _LONGEST:
                raise Error(
                    f"A value of {quoted(str(table.columns[column]))} has {len(cell):,} "
                    f"characters, and Excel holds {_LONGEST:,}. Write a .csv or .parquet file."
                )
            _write(sheet, row, column, cell)


def _write(sheet: Any, row: int, column: int, cell: Any) -> None:
    """Each kind by its own method, since the general one takes some text for a formula."""
    if isinstance(cell, bool | np.bool_):
        sheet.write_boolean(row, column, bool(cell))
    elif isinstance(cell, Real) and math.isfinite(cell):
        sheet.write_number(row, column, cell)
    elif pd.isna(cell) is True:
        return
    elif isinstance(cell, datetime) and cell.tzinfo is None and cell >= _FIRST_DATE:
        sheet.write_datetime(row, column, cell)
    elif text := str(cell):
        # Excel has no infinity and no time zones, so those are text too.
        sheet.write_string(row, column, text)
