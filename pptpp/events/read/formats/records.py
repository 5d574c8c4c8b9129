"""JSON and JSON Lines: a record for each event, or one for each case as EasyTPP writes them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pptpp.errors import Error
from pptpp.events.read.formats import lists
from pptpp.events.read.formats.files import utf8
from pptpp.events.values.table import Table, to_arrow


def read(path: Path) -> Table:
    """The records as rows. A field of a nested record is the column `outer.inner`."""
    word, numbered = _records(utf8(path))
    columns: dict[str, list[Any]] = {}
    numbers: list[int] = []
    for number, record in numbered:
        if not isinstance(record, dict):
            raise Error(f'{word} {number} is not a record such as {{"case": 1, "time": 2, ...}}.')
        for name, value in _fields(record):
            column = columns.setdefault(name, [])
            column.extend([None] * (len(numbers) - len(column)))
            column[len(numbers) :] = [value]
        numbers.append(number)
    if not columns:
        raise Error("it has no events.")
    for column in columns.values():
        column.extend([None] * (len(numbers) - len(column)))
    if isinstance(columns.get("type_event", [None])[0], list):
        return _easytpp(columns, [f"{word} {number}" for number in numbers])
    rows = pa.table({name: to_arrow(column) for name, column in columns.items()})
    return Table.of(rows, lambda row: f"{word} {numbers[row]}")


def _records(data: bytes) -> tuple[str, Iterator[tuple[int, Any]]]:
    """Whether records are counted by "line" or by "record", and each with its number."""
    lines = ((number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip())
    try:
        document = _parsed(data, 0)
    except _SeveralValues:
        return "line", ((number, _parsed(line, number)) for number, line in lines)
    if isinstance(document, dict):
        inner = [v for v in document.values() if v and isinstance(v, list) and type(v[0]) is dict]
        document = inner[0] if len(inner) == 1 else [document]
    return "record", enumerate(document if isinstance(document, list) else [document], 1)


class _SeveralValues(Error):
    """More follows a whole JSON value, as in JSON Lines."""


def _parsed(text: bytes, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as fault:
        kind = _SeveralValues if fault.msg == "Extra data" else Error
        raise kind(
            f"line {line or fault.lineno} is not JSON, or is cut short: {fault.msg}."
        ) from None
    except (RecursionError, ValueError):
        raise Error("it is nested too deeply, or holds a number of thousands of digits.") from None


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _easytpp(columns: dict[str, list[Any]], places: list[str]) -> Table:
    cases = []
    nothing = [None] * len(places)
    all_times = columns.get("time_since_start", nothing)
    for place, times, marks in zip(places, all_times, columns["type_event"], strict=True):
        if not (isinstance(times, list) and isinstance(marks, list) and len(times) == len(marks)):
            raise Error(f"{place} needs time_since_start and type_event as lists of one length.")
        cases.append(list(zip(times, marks, strict=True)))
    ids = [str(number) for number in columns.get("seq_idx", nothing) if number is not None]
    if len(set(ids)) < len(cases):
        ids = [str(number) for number in range(len(cases))]
    return lists.of_cases(dict(zip(ids, cases, strict=True)))
