"""JSON and JSON Lines: records of events, EasyTPP's records of cases, pandas' tables, or lists."""

import json
from dataclasses import replace
from typing import Any

import pandas as pd

from pptpp.errors import Error
from pptpp.events.read.formats import frame, lists
from pptpp.events.read.formats.files import File
from pptpp.events.values.table import Table

# pandas makes floats of whole numbers where one is missing, which would merge long ids.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 16 else digits)


def read(file: File) -> Table:
    """The records as rows. A field of a nested record is the column `outer.inner`."""
    data, encoding = file.utf8()
    try:
        return replace(_table(data), encoding=encoding)
    except RecursionError:
        raise Error("it is nested too deeply.") from None


def _table(data: bytes) -> Table:
    try:
        document = _parsed(data, 0)
    except _SeveralValues:
        lines = enumerate(data.splitlines(), 1)
        return _records({n: _parsed(line, n) for n, line in lines if line.strip()}, "line")
    if isinstance(document, dict):
        parts = list(document.values())
        if parts and all(isinstance(part, dict) for part in parts):
            # pandas writes columns by row label, or rows by their label.
            by_row = all(label.isdigit() for label in document)
            cells = pd.DataFrame(document, dtype=object)
            return frame.read(cells.T if by_row else cells)
        if {"columns", "data"} <= document.keys():
            return _split(document["columns"], document["data"])
        inner = [part for part in parts if part and type(part) is list and type(part[0]) is dict]
        if len(inner) == 1:
            document = inner[0]
        elif "type_event" not in document and parts and all(type(p) is list for p in parts):
            return lists.read(document)
    records = document if isinstance(document, list) else [document]
    return _records(dict(enumerate(records, 1)), "record")


def _records(numbered: dict[int, Any], word: str) -> Table:
    """`word` says what the numbers count."""
    records, numbers = list(numbered.values()), list(numbered)
    if all(isinstance(record, list) for record in records):
        return lists.read(records)
    for number, record in numbered.items():
        if not isinstance(record, dict):
            raise Error(f'{word} {number} is not a record such as {{"case": 1, "time": 2, ...}}.')
    if isinstance(records[0].get("type_event"), list):
        return _easytpp(numbered, word)
    rows = pd.json_normalize(records)
    if rows.empty:
        raise Error("it has no events.")
    return replace(frame.read(rows), place=lambda row: f"{word} {numbers[row]}", sparse=True)


def _split(names: Any, rows: Any) -> Table:
    try:
        return frame.read(pd.DataFrame(rows, columns=names, dtype=object))
    except (TypeError, ValueError) as fault:
        raise Error(f'its "data" do not fit its "columns" ({fault}).') from None


class _SeveralValues(Error):
    """More follows a whole JSON value, as in JSON Lines."""


def _parsed(text: bytes, line: int) -> Any:
    try:
        return _DECODER.decode(text.decode())
    except json.JSONDecodeError as fault:
        kind = _SeveralValues if fault.msg == "Extra data" else Error
        raise kind(
            f"line {line or fault.lineno} is not JSON, or is cut short: {fault.msg}."
        ) from None


def _easytpp(numbered: dict[int, Any], word: str) -> Table:
    cases = []
    for number, record in numbered.items():
        times, marks = record.get("time_since_start"), record.get("type_event")
        if not (isinstance(times, list) and isinstance(marks, list) and len(times) == len(marks)):
            raise Error(
                f"{word} {number} needs time_since_start and type_event as lists of one length."
            )
        cases.append(list(zip(times, marks, strict=True)))
    ids = [str(record["seq_idx"]) for record in numbered.values() if "seq_idx" in record]
    if len(set(ids)) < len(cases):
        ids = [str(number) for number in range(len(cases))]
    return lists.of_cases(dict(zip(ids, cases, strict=True)))
