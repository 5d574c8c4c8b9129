"""Plain lists: of cases, of one case's events, or of rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pptpp.errors import Error
from pptpp.events.read.formats import frame
from pptpp.events.values.table import Table, to_arrow


def is_pair(event: Any) -> bool:
    """Whether `event` has the shape of `(time, mark)`."""
    return _is_list(event) and len(event) == 2 and not any(_is_list(part) for part in event)


def read(source: Sequence[Any] | Mapping[Any, Any]) -> Table:
    """Cases in a list or by id, each a list of `(time, mark)`, of marks or of times; or rows.

    A row is a dict, or a tuple `(case, time, mark)` or `(time, mark)`.
    """
    if isinstance(source, Mapping):
        if {"time", "mark"} & {str(key).lower() for key in source}:
            columns = source.values()
            if not all(map(_is_list, columns)) or len(set(map(len, columns))) > 1:
                raise Error("its columns must be lists of one length.")
            return frame.read(pd.DataFrame(source, dtype=object))
        return of_cases({str(name): events for name, events in source.items()})
    if not source:
        raise Error("it has no events.")
    if all(isinstance(row, Mapping) for row in source):
        return frame.read(pd.DataFrame(source, dtype=object))
    for names in (["time", "mark"], ["case", "time", "mark"]):
        if all(_is_row(row, len(names)) for row in source):
            return frame.read(pd.DataFrame(list(source), columns=names, dtype=object))
    if not any(_is_list(event) for event in source):
        if _are_times([source]):
            return frame.read(pd.DataFrame({"time": source}, dtype=object))
        marks = pa.table({"mark": to_arrow(_spelt_marks(source))})
        return Table.of(marks, lambda row: f"event {row + 1}", roles={"time": False}, verbatim=True)
    return of_cases({str(number): events for number, events in enumerate(source)})


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray | pd.Series)


def _are_times(cases: Collection[Sequence[Any]]) -> bool:
    """Whether cases of single values hold times, and not marks. Whole numbers can be either."""
    values = [value for case in cases for value in case]
    kind = pd.api.types.infer_dtype(values)
    if kind not in ("floating", "mixed-integer-float"):
        return kind.startswith(("date", "timedelta"))
    if not any((np.diff(np.array(case, dtype=float)) < 0).any() for case in cases):
        return True
    if (np.array(values, dtype=float) % 1 > 0).any():
        raise Error(
            "its numbers have fractions, as times do, but are not in order. Sort the times of each "
            "case, add them up if they are gaps, or give each event as (time, mark)."
        )
    return False


def _spelt_marks(marks: Sequence[Any]) -> list[Any]:
    """Marks alone may be characters or tokens, so blanks count, and only "" is missing."""
    return [None if isinstance(mark, str) and not mark else mark for mark in marks]


def _is_row(row: Any, width: int) -> bool:
    """Whether `row` ends in a time and a mark, and is not just a short case of marks alone."""
    if not _is_list(row) or len(row) != width or any(_is_list(part) for part in row):
        return False
    *_, time, mark = row
    if isinstance(time, str):
        return sum(map(str.isdigit, time)) >= 5
    return isinstance(row, tuple) or isinstance(mark, str)


def of_cases(cases: dict[str, Any]) -> Table:
    """Cases by id, each a list of `(time, mark)`, of marks or of times."""
    for name, events in cases.items():
        if not _is_list(events):
            raise Error(f"case {name} is {events!r}, where a list of events is needed.")
    ids = [name for name, events in cases.items() for _ in events]
    events = [event for case in cases.values() for event in case]

    def place(row: int) -> str:
        return f"case {ids[row]}, event {row - ids.index(ids[row]) + 1}"

    timed = not events or _is_list(events[0])
    for row, event in enumerate(events):
        if not is_pair(event) if timed else _is_list(event):
            kind = "a pair (time, mark)" if timed else "a mark"
            raise Error(f"{place(row)} is {event!r}, where {kind} is needed.")
    columns: dict[str, list[Any]] = {"case": ids}
    if timed:
        columns |= {"time": [time for time, _ in events], "mark": [mark for _, mark in events]}
    elif _are_times(cases.values()):
        columns["time"] = events
    else:
        columns["mark"] = _spelt_marks(events)
    roles = {role: role in columns and role for role in ("case", "time", "mark")}
    table = pa.table({name: to_arrow(values) for name, values in columns.items()})
    return Table.of(table, place, roles=roles, cases=list(cases), verbatim=not timed)
