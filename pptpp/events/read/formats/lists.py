"""Plain lists: of cases, of one case's events, or of rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pptpp.errors import Error
from pptpp.events.fields import check_names
from pptpp.events.read.formats import frame
from pptpp.events.values.table import Table, to_arrow


def is_pair(event: Any) -> bool:
    """Whether `event` has the shape of `(time, mark)`."""
    return _is_list(event) and len(event) == 2 and not any(_is_list(part) for part in event)


def without_fields(event: Any) -> tuple[Any, Mapping[Any, Any]]:
    """An event as it would be written with no fields, and its fields.

    >>> without_fields((0, "order", {"amount": 5})), without_fields(("order", {}))
    (((0, 'order'), {'amount': 5}), ('order', {}))
    """
    if not _has_fields(event):
        return event, {}
    return event[0] if len(event) == 2 else event[:-1], event[-1]


def field_columns(carried: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    """From the fields of each event, the values of each field."""
    names = dict.fromkeys(name for fields in carried for name in fields)
    check_names(map(str, names))
    return {str(name): [fields.get(name) for fields in carried] for name in names}


def read(source: Sequence[Any] | Mapping[Any, Any]) -> Table:
    """Cases in a list or by id, each a list of `(time, mark)`, of marks or of times; or rows.

    A row is a dict, or a tuple `(case, time, mark)` or `(time, mark)`. Any event or tuple may
    end with a dict of its fields.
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
        return replace(frame.read(pd.DataFrame(source, dtype=object)), sparse=True)
    if any(map(_has_fields, source)):
        return _of_events(source)
    for names in (["time", "mark"], ["case", "time", "mark"]):
        if all(_is_row(row, len(names)) for row in source):
            return frame.read(pd.DataFrame(list(source), columns=names, dtype=object))
    if not any(_is_list(event) for event in source):
        if _are_times([source]):
            return frame.read(pd.DataFrame({"time": source}, dtype=object))
        marks = pa.table({"mark": to_arrow(_spelt_marks(source))})
        return Table.of(marks, lambda row: f"event {row + 1}", roles={"time": False}, verbatim=True)
    return of_cases({str(number): events for number, events in enumerate(source)})


def _of_events(source: Sequence[Any]) -> Table:
    """Rows of which some have fields."""
    bare, carried = zip(*map(without_fields, source), strict=True)
    if not all(_is_list(row) and len(row) == 3 for row in bare):
        table = of_cases({"0": source})
        return replace(
            table,
            roles=table.roles | {"case": False},
            place=lambda row: f"event {row + 1}",
            cases=(),
        )
    columns = dict(zip(["case", "time", "mark"], zip(*bare, strict=True), strict=True))
    fields = field_columns(carried)
    table = frame.read(pd.DataFrame({**columns, **fields}, dtype=object))
    return replace(table, fields=list(fields), sparse=True)


def _has_fields(event: Any) -> bool:
    return (
        isinstance(event, list | tuple)
        and len(event) > 1
        and isinstance(event[-1], Mapping)
        and not any(_is_list(part) or isinstance(part, Mapping) for part in event[:-1])
    )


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
    split = {name: list(map(without_fields, events)) for name, events in cases.items()}
    fields = field_columns([carried for events in split.values() for _, carried in events])
    cases = {name: [event for event, _ in events] for name, events in split.items()}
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
    table = pa.table({name: to_arrow(values) for name, values in (columns | fields).items()})
    return Table.of(
        table,
        place,
        roles=roles,
        cases=list(cases),
        fields=list(fields),
        sparse=True,
        verbatim=not timed,
    )
