"""The rows of a table as checked events: a case, a time and a mark for each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.read import limits
from pptpp.events.read.columns import Columns
from pptpp.events.read.lifecycles import stage_column, staged
from pptpp.events.read.ordering import steps_within
from pptpp.events.values.bins import bin_numbers
from pptpp.events.values.numerals import SHEET_ERRORS, read_numbers
from pptpp.events.values.parts import joined_times
from pptpp.events.values.table import BadValue, Table, encode, flags, label, trimmed
from pptpp.events.values.times import Times, read_times
from pptpp.events.values.zones import offsets_of


@dataclass(frozen=True)
class Rows:
    """Events in the source's order. `case` indexes `ids`, and `mark` indexes `marks`.

    `others` holds further columns whole; `source_rows` gives each event's row in them, and is
    None if no row was left out. `stage` is the column by which `lifecycle` chose rows.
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
    stage: str | None = None
    lifecycle: str | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)

    def in_source(self, events: np.ndarray) -> np.ndarray:
        """The source's rows of these events, which are given by index or by a mask."""
        events = np.flatnonzero(events) if events.dtype == bool else events
        return events if self.source_rows is None else self.source_rows[events]

    def subset(self, kept: np.ndarray) -> "Rows":
        """The events that are `kept`, with only the ids and marks that they use."""
        rows = self
        if not kept.all():
            rows = replace(self, case=self.case[kept], mark=self.mark[kept])
            times = self.times and self.times.take(kept)
            rows = replace(rows, times=times, source_rows=self.in_source(kept))
            rows = replace(rows, fields={name: each[kept] for name, each in self.fields.items()})
        case, ids = _used(rows.case, len(rows.ids))
        mark, marks = _used(rows.mark, len(rows.marks))
        names = [rows.marks[index] for index in marks]
        kept_ids = rows.ids if len(ids) == len(rows.ids) else rows.ids.take(ids)
        return replace(rows, case=case, ids=kept_ids, mark=mark, marks=names)


@contextmanager
def located(source: str, table: Table | None = None, column: str = "") -> Iterator[None]:
    """Begin any error inside with its place: the source, and the row and column of a bad value."""
    try:
        yield
    except Error as fault:
        if table and isinstance(fault, BadValue):
            source += f", {table.place(fault.row)}, column {quoted(column)}"
        raise Error(f"{source}: {fault}") from None
    except MemoryError:
        raise Error(f"{source}: it does not fit in memory. Split it by case into files.") from None


def read_rows(
    table: Table,
    source: str,
    columns: Columns,
    *,
    others: list[str],
    time_format: str | None,
    timezone: str | None,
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
        taken = {*columns.names, *table.fields}
        spare = [name for name in table.head.column_names if name not in taken]
        stage = stage_column(table.head, spare) if columns.mark or lifecycle else None
        if stage is None and lifecycle not in (None, "all"):
            raise Error('lifecycle needs a column of stages, such as "start", and there is none.')
        if bins is not None and columns.mark is None:
            raise Error("bins needs a column of numbers. Name it with mark= (--mark-column).")
        names = list(dict.fromkeys([*columns.names, *others, *filter(None, [stage])]))
        names = names or table.head.column_names[:1]
        types = _types(table.head, names, columns, time_format)
        data = table.load_as(types) or table.load(names)
    case = mark = np.zeros(data.num_rows, dtype=np.int32)
    ids, marks, times = pa.array(["0"]), ["event"], None
    missing: dict[tuple[str, str], np.ndarray] = {}
    for at, name in enumerate(columns.case):
        with located(source, table, name):
            part, texts = _labels(data[name])
        missing["case", name] = part < 0
        case, ids = _paired(case, ids, part, texts) if at else (part, texts)
    if columns.time:
        with located(source, table, columns.time[0]):
            written = joined_times([data[name] for name in columns.time])
            times = read_times(
                written,
                time_format,
                decimal=decimal,
                epochs=epochs,
                lenient=lenient,
                timezone=timezone,
                repeats=partial(_after_setting_back, case),
            )
            if serial_days and time_format is None:
                _refuse_lookalikes(times, columns.time[0])
        missing["time", columns.time[-1]] = times.missing
    if columns.mark is not None:
        with located(source, table, columns.mark):
            mark, marks = _marks(data[columns.mark], bins, decimal, table.verbatim)
        missing["mark", columns.mark] = mark < 0
    wanted = np.ones(data.num_rows, dtype=bool)
    notes = []
    if stage:
        with located(source):
            mark, marks, wanted, lifecycle = staged(mark, marks, data[stage], stage, lifecycle)
        if not wanted.all():
            notes.append(
                f"Each activity counts once, at its {quoted(lifecycle)} row: {(~wanted).sum():,} "
                "rows of other stages were left out. See lifecycle= (--lifecycle)."
            )
    bad = np.zeros_like(wanted)
    for gone in missing.values():
        bad |= gone
    bad &= wanted
    rows = Rows(case, ids, mark, marks, times, data.select(others), notes=tuple(notes))
    if stage and lifecycle != "all":
        rows = replace(rows, stage=stage, lifecycle=lifecycle)
    if not bad.any():
        return rows.subset(wanted)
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
    return replace(rows, dropped=len(faulty)).subset(wanted & ~bad)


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


def _refuse_lookalikes(times: Times, name: str) -> None:
    """Ask of numbers that may be dates: months as 202503, or a spreadsheet's days near 45,000."""
    if times.dated or times.unit:
        return
    low, high = (end.reduce(times.values, initial=np.nan) for end in (np.fmin, np.fmax))
    # A column called "time" is likelier to be plain, so its days must fall in 2010 to 2035.
    first, last = (40_179, 49_674) if name.casefold() in ("time", "t") else (32_874, 54_789)
    if first < low <= high < last:
        other, spelling = "a spreadsheet's days since 1900", "excel"
    elif 190_000 < low <= high < 210_000 and np.isin(times.values % 100, range(1, 13)).all():
        other, spelling = "years with their months", "%Y%m"
    else:
        return
    raise BadValue(
        int(times.missing.argmin()),
        f"these can be plain numbers or {other}. Say which with time_format= (--time-format): "
        f'"number" or {quoted(spelling)}.',
    )


def _after_setting_back(case: np.ndarray, times: Times, zone: str) -> np.ndarray:
    """The rows in the second pass of the hour that `zone` repeats, as their case's order shows."""
    local, repeat = times.values, np.ones(len(case), dtype=bool)
    rows = np.flatnonzero(offsets_of(local, zone) != offsets_of(local, zone, repeat))
    repeat[:] = False
    if len(rows) > 1:
        known = (case >= 0) & ~times.missing
        rises, falls = steps_within(case[known], times.exact[known])
        rows = rows if rises >= falls else rows[::-1]
        nights = [case[rows], local[rows].astype("M8[D]")]
        falling = pd.Series(local[rows]).groupby(nights).diff() < pd.Timedelta(0)
        repeat[rows] = falling.groupby(nights).cummax()
    return repeat


def _labels(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """As `encode`, with a spreadsheet's error as a blank."""
    codes, texts = encode(column)
    errors = flags(pc.is_in(texts, pa.array(SHEET_ERRORS, texts.type)))
    return np.where(errors[codes], -1, codes) if errors.any() else codes, texts


def _paired(
    case: np.ndarray, ids: pa.Array, part: np.ndarray, texts: pa.Array
) -> tuple[np.ndarray, pa.Array]:
    """A case for each pair of a case and a `part` that occurs, with an id such as "ann/2"."""
    known = (case >= 0) & (part >= 0)
    codes = np.full(len(case), -1, dtype=np.int32)
    codes[known], pairs = pd.factorize(case[known].astype(np.int64) * len(texts) + part[known])
    # Escaping keeps "a/b" with "c" apart from "a" with "b/c".
    ends = pc.replace_substring(texts.take(pairs % len(texts)), "/", "\\/")
    starts = ids.take(pairs // len(texts))
    return codes, pc.binary_join_element_wise(starts.cast(pa.string()), ends.cast(pa.string()), "/")


def _marks(
    column: pa.ChunkedArray, bins: Sequence[float] | None, decimal: str | None, verbatim: bool
) -> tuple[np.ndarray, list[str]]:
    if bins is not None:
        return bin_numbers(read_numbers(column, decimal), bins)
    mark, names = encode(column, verbatim) if verbatim else _labels(column)
    if len(names) > limits.MAX_MARKS:
        raise Error(
            f"the mark column has {len(names):,} different values, and the limit is "
            f"{limits.MAX_MARKS:,}. Name another with mark= (--mark-column), or cut numbers into "
            "marks with bins= (--bins)."
        )
    texts = names.to_pylist()
    return mark, texts if verbatim else [label(text) for text in texts]


def _empty(rows: pa.Table) -> np.ndarray:
    plain = [column for column in rows.columns if not pa.types.is_nested(column.type)]
    return np.logical_and.reduce([flags(trimmed(column).is_null()) for column in plain])


def _used(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`codes` numbered anew without those that never occur, and the old numbers of the rest."""
    used = np.zeros(count, dtype=bool)
    # In blocks, which stay in the cache; the first usually has every mark.
    for first in range(0, len(codes), 2**16):
        used[codes[first : first + 2**16].astype(np.intp)] = True
        if used.all():
            return codes, np.arange(count)
    return (np.cumsum(used, dtype=np.int32) - 1)[codes], np.flatnonzero(used)
