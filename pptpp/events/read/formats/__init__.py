"""Readers, one for each format. A reader takes a `File` and gives a `Table`.

To add a format, write a module with `read(file) -> Table` and name it in `READERS`.
"""

import importlib
import os
from pathlib import Path
from typing import Any

import pandas as pd

from pptpp.errors import Error
from pptpp.events.read.formats import arrow, frame, lists
from pptpp.events.read.formats.files import File
from pptpp.events.values.table import Table

READERS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "records",
    ".jsonl": "records",
    ".ndjson": "records",
    ".xlsx": "workbook",
    ".xlsm": "workbook",
    ".xls": "workbook",
    ".ods": "workbook",
    ".xes": "xes",
    ".txt": "text",
}
"""The module that reads each suffix, imported on first use. Any other is delimited text."""


def name_of(source: Any) -> str:
    """What to call a source in a message."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    return "The list" if isinstance(source, list | tuple) else f"The {type(source).__name__}"


def is_table(source: Any) -> bool:
    """Whether `source` is a table in memory: of pandas, Arrow, Polars, DuckDB or the like."""
    return isinstance(source, pd.DataFrame) or arrow.is_stream(source)


def format_of(path: Path) -> str:
    """The module that reads a file or a folder."""
    return "parquet" if path.is_dir() else READERS.get(File(path).suffix, "delimited")


def read_table(source: Any, sheet: str | None = None, encoding: str | None = None) -> Table:
    """The rows of a file, a table in memory, or lists. Only text has an `encoding`."""
    if isinstance(source, pd.DataFrame):
        return frame.read(source)
    if isinstance(source, list | tuple | dict):
        return lists.read(source)
    if arrow.is_stream(source):
        return arrow.read(source)
    if not isinstance(source, str | os.PathLike):
        raise Error("a log is read from a path, a DataFrame or a list of cases.")
    try:
        path = Path(source).expanduser()
        path.stat()
    except (OSError, ValueError, RuntimeError) as fault:
        raise Error(f"cannot open the file: {getattr(fault, 'strerror', fault)}.") from None
    module = format_of(path)
    if sheet is not None and module != "workbook":
        raise Error("sheet was given, but only a workbook has sheets.")
    return importlib.import_module(f"{__name__}.{module}").read(File(path, encoding, sheet))
