"""Readers, one for each format. A reader takes a path and gives a `Table`.

To add a format, write a module with `read(path) -> Table` and name it in `READERS`.
"""

import importlib
import os
from pathlib import Path
from typing import Any

import pandas as pd

from pptpp.errors import Error
from pptpp.events.read.formats import frame, lists
from pptpp.events.read.formats.files import suffix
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


def read_table(source: Any, sheet: str | None = None) -> Table:
    """The rows of a file, a DataFrame or lists."""
    if isinstance(source, pd.DataFrame):
        return frame.read(source)
    if isinstance(source, list | tuple | dict):
        return lists.read(source)
    if hasattr(source, "to_pandas"):
        return frame.read(source.to_pandas())
    if not isinstance(source, str | os.PathLike):
        raise Error("a log is read from a path, a DataFrame or a list of cases.")
    path = Path(source).expanduser()
    try:
        path.stat()
    except (OSError, ValueError) as fault:
        raise Error(f"cannot open the file: {getattr(fault, 'strerror', fault)}.") from None
    module = "parquet" if path.is_dir() else READERS.get(suffix(path), "delimited")
    if sheet is not None and module != "workbook":
        raise Error("sheet was given, but only a workbook has sheets.")
    reader = importlib.import_module(f"{__name__}.{module}")
    return reader.read(path) if sheet is None else reader.read(path, sheet)
