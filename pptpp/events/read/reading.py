"""`read_log`: from a file, a DataFrame or lists to a checked `Log`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pptpp.errors import Error, quoted
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.marks import pool_marks
from pptpp.events.provenance import Provenance
from pptpp.events.read import formats
from pptpp.events.read.attributes import read_attribute
from pptpp.events.read.columns import Choice, choose, find
from pptpp.events.read.ordering import sort_events, sort_ids
from pptpp.events.read.rows import Rows, located, read_rows
from pptpp.events.values.table import names_in
from pptpp.events.watching import watch
from pptpp.units import check_unit, convert


def read_log(
    source: Any,
    *,
    case: Choice = None,
    time: Choice | Sequence[str] = None,
    mark: Choice = None,
    time_format: str | None = None,
    decimal: str | None = None,
    unit: str | None = None,
    start: Any = None,
    until: Any = None,
    closing: str | Iterable[str] | None = None,
    attributes: str | Iterable[str] = (),
    bins: Sequence[float] | None = None,
    pool: int | Sequence[str] | None = None,
    lifecycle: str | None = None,
    sheet: str | None = None,
    drop_bad_rows: bool = False,
) -> Log:
    """Read an event log from a file, a DataFrame, or a list of cases.

    Args:
        source: a path (CSV, TSV, Parquet, JSON, JSON Lines, xlsx, XES or text, perhaps
            compressed), a DataFrame, or cases as lists of `(time, mark)` or of marks.
        case, time, mark: the columns, where their names do not tell. False means that there is
            none: one long stream, marks alone, or one kind of event. `time` may name two
            columns, a date and a time of day.
        time_format: a `strptime` format for the date or the whole time, "epoch" for numbers
            since 1970, "excel" for a spreadsheet's days since 1900, or "number".
        decimal: the decimal sign, "." or ",", where the numbers do not tell.
        unit: the unit of plain numbers, or the one in which to count dates in place of "h".
        start: the time at which every case starts; by default each starts with its first event.
        until: the time at which watching stopped, or "last" to stop each case at its last event.
            By default all cases are finished.
        closing: marks that finish a case. Other cases are open at `until`, or at the latest time.
        attributes: columns to keep for each case, as of its first event.
        bins: edges that turn a numeric mark column into marks.
        pool: marks seen fewer times than this, or named in this list, become one mark.
        lifecycle: keep only events with this transition, such as "complete"; or "join" to make
            the transition a part of the mark.
        sheet: the sheet of a workbook.
        drop_bad_rows: leave out and count rows without a case, a readable time or a mark.

    >>> import pandas as pd
    >>> rows = {"Ticket": [7, 7], "Status": ["open", "close"], "When": ["4 Mar 2025", "6 Mar 2025"]}
    >>> read_log(pd.DataFrame(rows)).time
    array([ 0., 48.])
    """
    check_unit(unit)
    if decimal not in (None, ".", ","):
        raise Error(f'decimal must be "." or ",", and not {quoted(str(decimal))}.')
    name = formats.name_of(source)
    with located(name):
        table = formats.read_table(source, sheet)
        names = table.head.column_names
        kept = {given: find(given, names, "an attribute") for given in names_in(attributes)}
        roles: dict[str, Any] = {"case": case, "time": time, "mark": mark}
        roles = {role: table.roles.get(role) if v is None else v for role, v in roles.items()}
        columns = choose(table, aside=list(kept.values()), **roles)
    # Numbers that count from 0 are not dates, and nor are those said to be seconds. No count of
    # hours is as large as one from 1970, and a model of dates brings the unit "h" to every log.
    epochs = unit not in ("s", "ms") and str(start).strip() not in ("0", "0.0")
    rows = read_rows(
        table,
        name,
        columns,
        others=list(kept.values()),
        time_format=time_format,
        epochs=epochs,
        serial_days=epochs and unit != "d",
        decimal=decimal,
        bins=bins,
        lifecycle=lifecycle,
        lenient=drop_bad_rows,
    )
    log, first_rows, newest_first = _into_cases(rows, table.cases, unit, start, name)
    values = {}
    for given, column in kept.items():
        with located(name, table, column):
            values[given] = read_attribute(given, rows.others[column], first_rows, decimal)
    chosen = {"case": columns.case, "time": " + ".join(columns.time) or None, "mark": columns.mark}
    notes = (*rows.notes, *["The rows ran newest first, and were reversed."] * newest_first)
    provenance = Provenance(name, chosen, rows.times.spelling if rows.times else None, notes)
    log = replace(log, attributes=values, dropped=rows.dropped, provenance=provenance)
    log = watch(log, until, closing, stream=columns.case is None)
    return log if pool is None else pool_marks(log, pool)


def _into_cases(
    rows: Rows, listed: Sequence[str], unit: str | None, start: Any, name: str
) -> tuple[Log, np.ndarray, bool]:
    """The log, the source row of each case's first event, and whether rows ran newest first."""
    ids = rows.ids
    if start is not None and listed:
        empty = sorted(set(listed).difference(ids.to_pylist()))
        ids = pa.concat_arrays([ids, pa.array(empty, ids.type)])
    if not len(ids):
        raise Error(f"{name} has no events.")
    by_id = sort_ids(ids)
    position = np.empty(len(ids), dtype=np.int32)
    position[by_id] = np.arange(len(ids))
    case = position[rows.case]
    times = rows.times
    order, newest_first = sort_events(case, None if times is None else times.values)
    lengths = np.diff(np.searchsorted(case[order], np.arange(len(ids) + 1, dtype=np.int32)))
    starts = (np.cumsum(lengths) - lengths)[lengths > 0]
    first = np.full(len(ids), -1)
    first[lengths > 0] = starts if isinstance(order, slice) else order[starts]
    fields: dict[str, Any] = {"ids": ids.take(by_id).to_numpy(zero_copy_only=False)}
    elapsed = None
    if times is not None:
        values = times.values
        unit = unit or times.unit or ("h" if times.dated else None)
        scale = convert(1.0, times.unit, unit) if times.unit and unit else 1.0
        if scale != 1.0:
            values = values * scale
        offset = times.utc_offset
        if start is None:
            origin, offset = values[first], None if offset is None else offset[first]
        else:
            begun = clock.read_moments(
                [start], "start", times.dated, offset is not None, times.epoch, times.spelling
            )
            origin = np.repeat(begun.values, len(ids))
            offset = None if begun.utc_offset is None else np.repeat(begun.utc_offset, len(ids))
            if len(values) and values.min() < origin[0]:
                early = quoted(fields["ids"][case[values.argmin()]])
                raise Error(f"{name}: start is {start}, but case {early} has an event before that.")
        elapsed = clock.since(values[order], np.repeat(origin, lengths), unit)
        utc_offset = None if offset is None else offset.astype("m8[m]").astype("m8[s]")
        fields |= {"unit": unit, "origin": origin, "utc_offset": utc_offset, "epoch": times.epoch}
    log = Log.from_arrays(
        lengths, rows.mark[order], rows.marks, elapsed, opens_with_event=start is None, **fields
    )
    if rows.source_rows is not None:
        first[first >= 0] = rows.source_rows[first[first >= 0]]
    return log, first, newest_first
