"""`read_log`: from a file, a DataFrame or lists to a checked `Log`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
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
from pptpp.events.values.table import Table, flags, names_in, trimmed
from pptpp.events.watching.settling import closing_marks, is_last, settle, without_marks
from pptpp.events.watching.timeline import StrayEvent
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
    since: Any = None,
    until: Any = None,
    closing: str | Iterable[str] | None = None,
    finished: bool = False,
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
        since: the time at which watching began. Earlier events are history, and are not scored.
        until: when watching stopped, if not at the log's latest time: a time; a column or a Series
            with one for each case; marks whose rows say so; or "last" for each last event.
        closing: marks that finish a case. By default the log's own silences show which cases may
            still be open.
        finished: take every case as finished.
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
    options = {key: value for key, value in locals().items() if key != "source"}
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
        stops = [each for each in names if isinstance(until, str) and _names(until, each)]
        others = list(dict.fromkeys([*kept.values(), *stops]))
        columns = choose(table, aside=others, **roles)
    # Numbers that count from 0 are not dates, and nor are those said to be seconds. No count of
    # hours is as large as one from 1970, and a model of dates brings the unit "h" to every log.
    epochs = unit not in ("s", "ms") and str(start).strip() not in ("0", "0.0")
    rows = read_rows(
        table,
        name,
        columns,
        others=others,
        time_format=time_format,
        epochs=epochs,
        serial_days=epochs and unit != "d",
        decimal=decimal,
        bins=bins,
        lifecycle=lifecycle,
        lenient=drop_bad_rows,
    )
    log, order, first_rows, newest_first = _into_cases(rows, table.cases, unit, start, name)
    values = {}
    for given, column in kept.items():
        with located(name, table, column):
            values[given] = read_attribute(given, rows.others[column], first_rows, decimal)
    chosen = {"case": columns.case, "time": " + ".join(columns.time) or None, "mark": columns.mark}
    notes = (*rows.notes, *["The rows ran newest first, and were reversed."] * newest_first)
    spelling = rows.times.spelling if rows.times else None
    times = list(columns.time) if len(columns.time) > 1 else chosen["time"]
    # Which of day and month comes first is all that a smaller file may fail to show.
    day_first = spelling if spelling and spelling.startswith(("%d", "%m")) else None
    settled = chosen | {"time": times, "time_format": day_first}
    settled = {key: value for key, value in settled.items() if value}
    provenance = Provenance(name, chosen, spelling, notes, {}, settled, tuple(names))
    log = replace(log, attributes=values, dropped=rows.dropped, provenance=provenance)
    with located(name):
        log = replace(log, closing=closing_marks(log, closing))
        if stops:
            until = _latest_by_case(log, rows, stops[0])
        elif leaving := _leaving(log, until):
            (log, until), options["until"] = without_marks(log, leaving), leaving
    log = log if pool is None else pool_marks(log, pool)
    log = replace(log, provenance=replace(provenance, options=_given(options)))
    try:
        return settle(log, stream=columns.case is None, until=until, since=since, finished=finished)
    except StrayEvent as stray:
        raise Error(f"{name}, {_place(table, rows, order, stray.event)}: {stray}") from None
    except Error as fault:
        raise Error(f"{name}: {fault}") from None


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are not at their defaults. Times by case belong to one export alone."""
    if isinstance(options["until"], pd.Series | Mapping):
        options["until"] = None
    defaults = read_log.__kwdefaults__ or {}
    return {key: value for key, value in options.items() if value is not defaults[key]}


def _names(until: str, column: str) -> bool:
    return not is_last(until) and until.strip().casefold() == column.casefold()


def _leaving(log: Log, until: Any) -> list[str]:
    """The marks that `until` names. A number is a time, even where it is a mark too."""
    if isinstance(until, list | tuple):
        return names_in(until)
    named = isinstance(until, str) and until in log.marks and any(map(str.isalpha, until))
    return [until] if named and not is_last(until) else []


def _latest_by_case(log: Log, rows: Rows, column: str) -> pd.Series:
    """The latest of the times that each case has in `column`."""
    written = rows.others[column]
    written = written if rows.source_rows is None else written.take(rows.source_rows)
    known = flags(trimmed(written).is_valid())
    if not known.any():
        raise Error(f"until names the column {quoted(column)}, which is empty.")
    moments = clock.moments(log, written.filter(known), f"until, in column {quoted(column)}")
    latest = pd.Series(moments).groupby(rows.case[known]).max()
    return pd.Series(clock.shown(log, latest.to_numpy()), rows.ids.take(latest.index).to_pylist())


def _place(table: Table, rows: Rows, order: Any, event: int) -> str:
    row = event if isinstance(order, slice) else order[event]
    return table.place(int(row if rows.source_rows is None else rows.source_rows[row]))


def _into_cases(
    rows: Rows, listed: Sequence[str], unit: str | None, start: Any, name: str
) -> tuple[Log, np.ndarray | slice, np.ndarray, bool]:
    """The log, its events' order among `rows`, the source row of each case's first event, and
    whether rows ran newest first.
    """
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
    return log, order, first, newest_first
