"""The rows of a table as checked events: a case, a time and a mark for each."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted, suggestion
from pptpp.events.marks import bin_numbers
from pptpp.events.read import limits
from pptpp.events.read.columns import Columns
from pptpp.events.values.numerals import read_numbers
from pptpp.events.values.table import BadValue, Table, encode, flags, trimmed
from pptpp.events.values.times import Times, read_times

LIFECYCLES = ("lifecycle:transition", "lifecycle", "transition")


@dataclass(frozen=True)
class Rows:
    """Events in the source's order. `case` indexes `ids`, and `mark` indexes `marks`.

    `others` holds further columns whole; `source_rows` gives each event's row in them, and is
    None if no row was left out.
    """

    case: np.ndarray
    ids: pa.Array
    mark: np.ndarray
    marks: list[str]
    times: Times | None
    others: pa.Table
    source_rows: np.ndarray | None = None
    dropped: int = 0
    notes: tuple[str, ...] = ()


@contextmanager
def located(source: str, table: Table | None = None, column: str = "") -> Iterator[None]:
    """Begin any error inside with its place: the source, and the row and column of a bad value."""
    try:
        yield
    except Error as fault:
        if table and isinstance(fault, BadValue):
            source += f", {table.place(fault.row)}, column {quoted(column)}"
        raise Error(f"{source}: {fault}") from None


def read_rows(
    table: Table,
    source: str,
    columns: Columns,
    *,
    others: list[str],
    time_format: str | None,
    epochs: bool,
    serial_days: bool,
    decimal: str | None,
    bins: Sequence[float] | None,
    lifecycle: str | None,
    lenient: bool,
) -> Rows:
    """Read the chosen columns. Empty rows are skipped; a bad one is an error unless `lenient`.

    `epochs` and `serial_days` say whether numbers might count from 1970 or be a spreadsheet's days.
    """
    with located(source):
        stage = _lifecycle_column(table) if lifecycle else None
        if bins is not None and columns.mark is None:
            raise Error("bins needs a column of numbers. Name it with mark= (--mark-column).")
        names = list(dict.fromkeys([*columns.names, *others, *filter(None, [stage])]))
        names = names or table.head.column_names[:1]
        types = _types(table.head, names, columns, time_format)
        data = table.load_as(types) or table.load(names)
    case = mark = np.zeros(data.num_rows, dtype=np.int32)
    ids, marks, times = pa.array(["0"]), ["event"], None
    missing: dict[tuple[str, str], np.ndarray] = {}
    if columns.case is not None:
        with located(source, table, columns.case):
            case, ids = encode(data[columns.case])
        missing["case", columns.case] = case < 0
    if columns.time:
        with located(source, table, columns.time[0]):
            written = joined_times([data[name] for name in columns.time])
            times = read_times(
                written, time_format, decimal=decimal, epochs=epochs, lenient=lenient
            )
            if serial_days and time_format is None:
                _refuse_serial_days(times, columns.time[0])
        missing["time", columns.time[-1]] = times.missing
    if columns.mark is not None:
        with located(source, table, columns.mark):
            mark, marks = _marks(data[columns.mark], bins, decimal, table.verbatim)
        missing["mark", columns.mark] = mark < 0
    wanted = np.ones(data.num_rows, dtype=bool)
    notes = []
    if lifecycle and stage:
        with located(source):
            mark, marks, wanted = _staged(mark, marks, data[stage], lifecycle)
        if not wanted.all():
            notes.append(f"{(~wanted).sum():,} rows of other lifecycle transitions were left out.")
    bad = np.zeros_like(wanted)
    for gone in missing.values():
        np.logical_or(bad, gone, out=bad, where=wanted)
    rows = Rows(case, ids, mark, marks, times, data.select(others), notes=tuple(notes))
    if not bad.any():
        return _subset(rows, wanted)
    faulty = np.flatnonzero(bad)
    # With only one or two chosen columns, the others must show that the whole row is empty.
    shown = data if len(columns.names) > 2 else table.load(table.head.column_names)
    faulty = faulty[~_empty(shown.take(faulty))]
    if len(faulty) and not lenient:
        role, name = next(key for key, gone in missing.items() if gone[faulty[0]])
        more = f" (and {len(faulty) - 1:,} more rows lack a value)" if len(faulty) > 1 else ""
        raise Error(
            f"{source}, {table.place(int(faulty[0]))}: there is no {role} in column "
            f"{quoted(name)}{more}. Fill it in, or leave such rows out with drop_bad_rows=True "
            "(--drop-bad-rows)."
        )
    return _subset(replace(rows, dropped=len(faulty)), wanted & ~bad)


def _types(
    head: pa.Table, names: list[str], columns: Columns, time_format: str | None
) -> dict[str, pa.DataType]:
    """The types that save a pass over a large file: encoded marks, and times in ISO 8601."""
    types = dict.fromkeys(names, pa.string())
    if columns.mark is not None:
        types[columns.mark] = pa.dictionary(pa.int32(), pa.string())
    if len(columns.time) == 1 and time_format is None:
        with suppress(pa.ArrowException):
            head[columns.time[0]].cast(pa.timestamp("us"))
            types[columns.time[0]] = pa.timestamp("us")
    return types


def _refuse_serial_days(times: Times, name: str) -> None:
    """A spreadsheet shows a date as a number near 45,000 once the cell has lost its format."""
    if times.dated or times.unit or name.casefold() in ("time", "t"):
        return
    known = times.values[~times.missing]
    if known.size and 32_874 < known.min() <= known.max() < 54_789:
        raise BadValue(
            int(times.missing.argmin()),
            "these can be plain numbers or a spreadsheet's days since 1900. Say which with "
            'time_format= (--time-format): "number" or "excel".',
        )


def joined_times(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column of times, from itself or from a date and a time of day."""
    if len(parts) == 1:
        return parts[0]
    day, *rest = (trimmed(part).cast(pa.string()) for part in parts)
    day = pc.replace_substring_regex(day, r"[T ]00:00:00(\.0+)?$", "")
    return pc.binary_join_element_wise(day, *rest, " ")


def _marks(
    column: pa.ChunkedArray, bins: Sequence[float] | None, decimal: str | None, verbatim: bool
) -> tuple[np.ndarray, list[str]]:
    if bins is not None:
        return bin_numbers(read_numbers(column, decimal), bins)
    mark, names = encode(column, verbatim)
    if len(names) > limits.MAX_MARKS:
        raise Error(
            f"the mark column has {len(names):,} different values, and the limit is "
            f"{limits.MAX_MARKS:,}. Name another with mark= (--mark-column), or cut numbers into "
            "marks with bins= (--bins)."
        )
    # A Mac stores "ö" as two characters, but a keyboard types it into a query as one.
    texts = names.to_pylist()
    return mark, texts if verbatim else [unicodedata.normalize("NFC", text) for text in texts]


def _lifecycle_column(table: Table) -> str:
    by_folded = {name.casefold(): name for name in table.head.column_names}
    for name in LIFECYCLES:
        if name in by_folded:
            return by_folded[name]
    raise Error(f"lifecycle needs a column named {' or '.join(LIFECYCLES)}, and there is none.")


def _staged(
    mark: np.ndarray, marks: list[str], column: pa.ChunkedArray, lifecycle: str
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Marks and the rows to keep under a choice of lifecycle. No transition means "complete"."""
    stage, texts = encode(pc.utf8_lower(trimmed(column)).fill_null("complete"))
    stages, choice = texts.to_pylist(), str(lifecycle).lower()
    if choice == "join":
        joined = [f"{name}+{transition}" for name in marks for transition in stages]
        return mark * len(stages) + stage, joined, np.ones(len(mark), dtype=bool)
    if choice not in stages:
        raise Error(
            f"no event has the lifecycle transition {quoted(choice)}.{suggestion(choice, stages)} "
            f'Choose one of {", ".join(map(quoted, sorted(stages)[:20]))}, or "join".'
        )
    return mark, marks, stage == stages.index(choice)


def _empty(rows: pa.Table) -> np.ndarray:
    plain = [column for column in rows.columns if not pa.types.is_nested(column.type)]
    return np.logical_and.reduce([flags(trimmed(column).is_null()) for column in plain])


def _subset(rows: Rows, kept: np.ndarray) -> Rows:
    """The rows that are `kept`, with only the ids and marks that they use."""
    if not kept.all():
        times = rows.times
        if times is not None:
            offset = None if times.utc_offset is None else times.utc_offset[kept]
            times = replace(times, values=times.values[kept], utc_offset=offset)
        source_rows = np.flatnonzero(kept)
        rows = replace(
            rows, case=rows.case[kept], mark=rows.mark[kept], times=times, source_rows=source_rows
        )
    case, ids = _used(rows.case, len(rows.ids))
    mark, marks = _used(rows.mark, len(rows.marks))
    names = [rows.marks[index] for index in marks]
    return replace(rows, case=case, ids=rows.ids.take(ids), mark=mark, marks=names)


def _used(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    used = np.zeros(count, dtype=bool)
    used[codes] = True
    renumbered = codes if used.all() else (np.cumsum(used, dtype=np.int32) - 1)[codes]
    return renumbered, np.flatnonzero(used)
