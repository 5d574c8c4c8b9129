"""Writing a table of results or events as CSV, Parquet, JSON or a workbook, or as a report."""

import csv
import gzip
import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from pptpp.errors import Error
from pptpp.output.page import page_columns, page_of
from pptpp.output.report import Report
from pptpp.output.workbook import workbook_columns, workbook_of
from pptpp.writing import FilePath, Output, replacing

_FORMULA = re.compile(r"'*([\t\r\n]|\s*[-=+@－＝＋＠])")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LONGEST_LINE = 1_000_000
_PAGE, _SHEET = ".html", "Data"


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write `frame` in the format that the suffix names. A failure leaves an older file whole.

    An index is written only if it has a name.
    """
    content = _ENCODERS[_suffix(path)](frame)
    with replacing(path) as file:
        file.write(content)


def write_report(data: pd.DataFrame, report: Callable[[], Report], path: FilePath) -> None:
    """Write `data` with the words of its `report` as .xlsx, that alone as .html, or else `data`."""
    suffix = _suffix(path, page=True)
    if suffix not in (_PAGE, ".xlsx"):
        write_table(data, path)
        return
    told = report()
    if suffix == _PAGE:
        content = page_of(told, list(data.columns))
    else:
        sheets = {_SHEET: data, **told.sheets, "About": told.about()}
        content = workbook_of({name: _flat(table) for name, table in sheets.items()})
    with replacing(path) as file:
        file.write(content)


def table_output(
    path: FilePath, name: str, recognises: Callable[[set[str]], bool], page: bool = False
) -> Output:
    """Tables in the format of `path`, perhaps a `page`. An earlier one is known by its columns."""
    suffix = _suffix(path, page)

    def replaces(target: Path) -> bool:
        try:
            columns = _columns(target, suffix)
        except (ValueError, EOFError, gzip.BadGzipFile):
            return False
        return columns is None or recognises(columns)

    return Output(name, replaces)


def csv_text(frame: pd.DataFrame, separator: str = ",") -> str:
    """`frame` as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    >>> print(csv_text(pd.DataFrame({"case": ["=1+1", "-7"], "value": [-0.5, None]})))
    case,value
    '=1+1,-0.5
    -7,
    """
    frame = _flat(frame).rename(columns=_inert)
    quoting: Any = csv.QUOTE_MINIMAL
    for position, kind in enumerate(frame.dtypes):
        if kind.kind in "OSU":
            cells = frame.iloc[:, position].astype(object).map(_inert, na_action="ignore")
            frame.isetitem(position, cells)
            # A bare carriage return would start a new row, and minimal quoting may leave it bare.
            if any(isinstance(cell, str) and "\r" in cell for cell in cells):
                quoting = csv.QUOTE_NONNUMERIC
    return frame.to_csv(index=False, sep=separator, lineterminator="\n", quoting=quoting)


def json_text(value: pd.DataFrame | dict[str, Any]) -> str:
    """A table as a JSON list with a row a line, or a dict as a JSON object.

    It is ASCII, and so means the same in whatever encoding it is printed.
    """
    if isinstance(value, dict):
        return json.dumps(_plain(value), default=str, indent=2)
    return "[\n" + ",\n".join(_json_rows(value)) + "\n]"


def _inert(cell: Any) -> Any:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    named = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.reset_index(drop=not named)


def _json_rows(frame: pd.DataFrame) -> list[str]:
    rows = _flat(frame).to_dict("records")
    return [json.dumps(_plain(row), default=str) for row in rows]


def _plain(value: Any) -> Any:
    """A value as strict JSON can hold it: null for a missing one, and text for an infinite one."""
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(part) for part in value]
    if pd.isna(value):
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    return value.isoformat() if hasattr(value, "isoformat") else value


def _parquet(frame: pd.DataFrame) -> bytes:
    frame = _flat(frame)
    for name in frame.columns[frame.dtypes == "object"]:
        # A Parquet column has one type, and an answer may be a mark in one row and a number next.
        if pd.api.types.infer_dtype(frame[name]) in ("mixed", "mixed-integer"):
            frame[name] = frame[name].map(
                lambda cell: cell if isinstance(cell, list | tuple) else str(cell),
                na_action="ignore",
            )
    return frame.to_parquet(index=False)


_ENCODERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".csv": lambda frame: csv_text(frame).encode(),
    ".csv.gz": lambda frame: gzip.compress(csv_text(frame).encode(), compresslevel=6, mtime=0),
    ".tsv": lambda frame: csv_text(frame, "\t").encode(),
    ".parquet": _parquet,
    ".json": lambda frame: f"{json_text(frame)}\n".encode(),
    ".jsonl": lambda frame: "".join(f"{row}\n" for row in _json_rows(frame)).encode(),
    ".xlsx": lambda frame: workbook_of({_SHEET: _flat(frame)}),
}


def _suffix(path: FilePath, page: bool = False) -> str:
    suffixes = [*_ENCODERS, *[_PAGE] * page]
    for suffix in suffixes:
        if os.fspath(path).lower().endswith(suffix):
            return suffix
    raise Error(f"Cannot tell the format of {os.fspath(path)}. End it in {', '.join(suffixes)}.")


def _columns(path: Path, suffix: str) -> set[str] | None:
    """The columns of a table as `write_table` lays it out; None for JSON without a row."""
    if suffix in (_PAGE, ".xlsx"):
        return page_columns(path) if suffix == _PAGE else workbook_columns(path)
    if suffix == ".parquet":
        return set(pyarrow.parquet.read_schema(path).names)
    with (gzip.open if suffix == ".csv.gz" else open)(path, "rt", encoding="utf-8") as file:
        first, second = file.readline(_LONGEST_LINE), file.readline(_LONGEST_LINE)
    if not suffix.startswith(".json"):
        return set(first.rstrip("\n").replace('"', "").split("\t" if suffix == ".tsv" else ","))
    if suffix == ".json" and first == "[\n" and second == "\n":
        return None if path.stat().st_size == len("[\n\n]\n") else set()
    row = json.loads(first if suffix == ".jsonl" else second.rstrip(",\n"))
    return set(row) if isinstance(row, dict) else set()
