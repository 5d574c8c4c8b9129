"""`read_log`: from a file, a DataFrame or lists to a checked `Log`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pptpp.errors import Error, quoted
from pptpp.events.log import Finishing, Log
from pptpp.events.marks import pool_marks
from pptpp.events.provenance import Provenance, Sample
from pptpp.events.read import formats
from pptpp.events.read.carried import Carried, missing_words
from pptpp.events.read.cases import Grouped, into_cases
from pptpp.events.read.columns import Choice, Columns, choose
from pptpp.events.read.duplicates import without_copies
from pptpp.events.read.ordering import sort_events
from pptpp.events.read.rows import Rows, located, read_rows
from pptpp.events.read.stops import latest_by_case, leaving_marks, stop_columns
from pptpp.events.read.variables import Variable
from pptpp.events.values.table import Table
from pptpp.events.watching.settling import closing_marks, settle, without_marks
from pptpp.events.watching.timeline import StrayEvent
from pptpp.units import check_unit


def read_log(
    source: Any,
    *,
    case: Choice = None,
    time: Choice = None,
    mark: str | bool | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    decimal: str | None = None,
    unit: str | None = None,
    start: Any = None,
    since: Any = None,
    until: Any = None,
    closing: str | Iterable[str] | None = None,
    finished: bool | str | Finishing = False,
    fields: str | Iterable[str] | Mapping[str, Any] | None = None,
    attributes: str | Iterable[str] | Mapping[str, Any] = (),
    bins: Sequence[float] | None = None,
    pool: int | Sequence[str] | None = None,
    lifecycle: str | None = None,
    duplicates: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    drop_bad_rows: bool = False,
) -> Log:
    """Read an event log from a file, a DataFrame, or a list of cases.

    Args:
        source: a path (CSV, TSV, Parquet, JSON, JSON Lines, xlsx, XES or text, perhaps
            compressed), a table in memory, or cases as lists of `(time, mark)`, of
            `(time, mark, {fields})` or of marks.
        case, time, mark: the columns, where their names do not tell. False means that there is
            none: one long stream, marks alone, or one kind of event. `case` may name several
            columns, and `time` those of a date and a time of day, or of their parts.
        time_format: a `strptime` format for the date or the whole time, "epoch" for numbers
            since 1970, "excel" for a spreadsheet's days since 1900, or "number".
        timezone: the zone of times without an offset, and of the calendar, as "Europe/Paris".
        decimal: the decimal sign, "." or ",", where the numbers do not tell.
        unit: the unit of plain numbers, or the one in which to count dates in place of "h".
        start: the time at which every case starts; by default each starts with its first event.
        since: the time at which watching began. Earlier events are history, and are not scored.
        until: when watching stopped, if not at the log's latest time: a time; a column or a Series
            with one for each case; marks whose rows say so; or "last" for each last event.
        closing: marks that finish a case. By default the log's own silences show which cases may
            still be open.
        finished: True takes every case as finished. A formula, such as "sum(pay.amount) >=
            first(*.amount)", finishes a case while it holds of the case's events so far.
        fields: columns to keep for each event. A dict gives each its kind: "number", "category",
            or None to tell.
        attributes: columns to keep for each case, as of its first event; named as `fields` are.
        bins: edges that turn a numeric mark column into marks.
        pool: marks seen fewer times than this, or named in this list, become one mark.
        lifecycle: keep only events with this transition, or "all"; or "join" to make the
            transition a part of the mark. By default an activity counts once, when it is complete.
        duplicates: "keep" or "drop" for events of equal case, time, mark and fields. By default the
            copies that overlapping exports plainly made are dropped.
        sheet: the sheet of a workbook.
        encoding: that of a text file, such as "cp1250", if it is not told rightly.
        drop_bad_rows: leave out and count rows without a case, a readable time or a mark.

    >>> import pandas as pd
    >>> rows = {"Ticket": [7, 7], "Status": ["open", "close"], "When": ["4 Mar 2025", "6 Mar 2025"]}
    >>> read_log(pd.DataFrame(rows)).time
    array([ 0., 48.])
    """
    options = {key: value for key, value in locals().items() if key != "source"}
    check_unit(unit)
    if isinstance(finished, str):
        raise Error("A formula for finished needs pptpp.read_log, which knows the query language.")
    finishing = finished if callable(finished) else None
    options["finished"] = finished = bool(finished) and not finishing
    if decimal not in (None, ".", ","):
        raise Error(f'decimal must be "." or ",", and not {quoted(str(decimal))}.')
    timezone, lifecycle, encoding = (
        None if given is None else str(given) for given in (timezone, lifecycle, encoding)
    )
    name = formats.name_of(source)
    with located(name):
        table = formats.read_table(source, sheet, encoding)
        names = table.head.column_names
        of_events = Carried.of(table, "field", table.fields if fields is None else fields)
        of_cases = Carried.of(table, "attribute", attributes)
        carried = list(of_events.columns.values())
        roles: dict[str, Any] = {"case": case, "time": time, "mark": mark}
        roles = {role: table.roles.get(role) if v is None else v for role, v in roles.items()}
        stops = stop_columns(until, names)
        others = list(dict.fromkeys([*carried, *of_cases.columns.values(), *stops]))
        columns = choose(table, aside=others, fields=[*carried, *table.fields], **roles)
    # Numbers that count from 0 are not dates, and nor are those said to be seconds. No count of
    # hours is as large as one from 1970, and a model of dates brings the unit "h" to every log.
    epochs = unit not in ("s", "ms") and str(start).strip() not in ("0", "0.0")
    rows = read_rows(
        table,
        name,
        columns,
        others=others,
        time_format=time_format,
        timezone=timezone,
        epochs=epochs,
        serial_days=epochs and unit != "d",
        decimal=decimal,
        bins=bins,
        lifecycle=lifecycle,
        lenient=drop_bad_rows,
    )
    found = of_events.read(name, rows, rows.source_rows, decimal)
    rows = replace(rows, fields={given: each.values for given, each in found.items()})
    # Arrow would keep the memory of the columns as text, which is as much as the log will need.
    pa.default_memory_pool().release_unused()
    with located(name):
        rows = without_copies(rows, table, duplicates)
        grouped = into_cases(rows, table.cases, unit, start)
    values = of_cases.read(name, rows, grouped.first_rows, decimal)
    if found:
        options["fields"] = {given: how.given for given, how in of_events.wanted.items()}
    if values:
        # A smaller file may not show that an attribute is a category.
        options["attributes"] = {given: each.kind_name for given, each in values.items()}
    provenance = _provenance(name, table, columns, others, grouped, found | values)
    log = replace(
        grouped.log,
        fields={given: each[grouped.order] for given, each in rows.fields.items()},
        field_kinds={given: each.kind for given, each in found.items()},
        attributes={given: each.spelt() for given, each in values.items()},
        dropped=rows.dropped,
        provenance=provenance,
    )
    with located(name):
        log = replace(log, closing=closing_marks(log, closing), finishing=finishing)
        if stops:
            until = latest_by_case(log, rows, stops[0])
        elif leaving := leaving_marks(log, until):
            (log, until), options["until"] = without_marks(log, leaving), leaving
    log = log if pool is None else pool_marks(log, pool)
    log = replace(log, provenance=replace(provenance, options=_given(options)))
    if finishing:
        # A formula's fault points into its text, and must not be shifted by the source's name.
        finishing(log.take([0]))
    try:
        return settle(log, stream=not columns.case, until=until, since=since, finished=finished)
    except StrayEvent as stray:
        row = int(grouped.source_rows(np.array([stray.event]))[0])
        raise Error(f"{name}, {table.place(row)}: {stray}") from None
    except Error as fault:
        raise Error(f"{name}: {fault}") from None


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are not at their defaults. Times by case belong to one export alone."""
    if isinstance(options["until"], pd.Series | Mapping):
        options["until"] = None
    defaults = read_log.__kwdefaults__ or {}
    return {key: value for key, value in options.items() if value is not defaults[key]}


def _provenance(
    source: str,
    table: Table,
    columns: Columns,
    others: list[str],
    grouped: Grouped,
    variables: dict[str, Variable],
) -> Provenance:
    rows, names = grouped.rows, table.head.column_names
    chosen = {role: " + ".join(each) or None for role, each in columns.roles.items()}
    spelling = rows.times.spelling if rows.times else None
    settled = {role: list(v) if len(v) > 1 else chosen[role] for role, v in columns.roles.items()}
    # Which of day and month comes first is all that a smaller file may fail to show of its dates.
    day_first = spelling if spelling and spelling.startswith(("%d", "%m")) else None
    settled |= {"time_format": day_first, "lifecycle": rows.lifecycle}
    if len(signs := {each.decimal for each in variables.values()} - {None}) == 1:
        settled["decimal"] = signs.pop()
    used = (*columns.names, *others, rows.stage)
    unused = [name for name in names if name not in used]
    notes = [*rows.notes, *missing_words(variables)]
    return Provenance(
        source,
        chosen,
        spelling,
        (*notes, *["The rows ran newest first, and were reversed."] * grouped.newest_first),
        settled={key: value for key, value in settled.items() if value},
        available=tuple(names),
        unused=tuple(unused),
        sparse=table.sparse,
        sample=_sample(table, rows, unused),
        encoding=table.encoding,
    )


def _sample(table: Table, rows: Rows, names: list[str]) -> Sample | None:
    count = min(table.head.num_rows, len(rows.case))
    if rows.source_rows is not None:
        count = int(rows.source_rows.searchsorted(table.head.num_rows))
    if not (names and count):
        return None
    time = rows.times.take(slice(count)).exact if rows.times else None
    events = np.arange(count)[sort_events(rows.case[:count], time)[0]]
    ids = rows.ids.take(rows.case[events]).to_numpy(zero_copy_only=False)
    return Sample(ids, rows.mark[events], table.head.select(names).take(rows.in_source(events)))
