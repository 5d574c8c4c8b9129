"""A column of times, whatever its type: dates, numbers since 1970, durations or plain numbers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.values.numerals import is_number, present, read_numbers
from pptpp.events.values.placeholders import placeholder_dates, placeholder_numbers
from pptpp.events.values.spellings import read_dates, utc_offsets
from pptpp.events.values.table import HEAD_ROWS, BadValue, as_text, encode, flags, is_text
from pptpp.events.values.zones import offsets_at, offsets_of

EPOCHS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
"""Microseconds in each unit in which time since 1970 is counted."""

CLOCK = r"^\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?$"
"""Hours and minutes, perhaps with seconds: a time of day, or a duration."""

DURATION = rf"{CLOCK}|^-?\d+ days?(,? \+?\d+:\d\d:\d\d(\.\d+)?)?$|^P(\d+D|(\d+D)?T[\d.HMS]+)$"
"""A duration as a clock, pandas, Python or ISO 8601 writes it."""

_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
_MICRO = pa.timestamp("us")
_NUMERIC = ("number", "epoch", "excel")
_YEAR_1980, _YEAR_2100 = 3.155e14, 4.103e15


@dataclass(frozen=True)
class Times:
    """Times of rows.

    Attributes:
        values: float64 or datetime64[us], with NaN or NaT where one is missing.
        spelling: how they were written.
        utc_offset: minutes for each row if they had offsets; `values` is then in UTC.
        epoch: a key of `EPOCHS` if they were numbers since 1970.
        unit: the unit of numbers that came with one.
        zone: the name of the time zone that gives the offsets, if one is known.
        remainder: what `values` are too coarse to hold, such as nanoseconds. It orders their ties.
    """

    values: np.ndarray
    spelling: str
    utc_offset: np.ndarray | None = None
    epoch: str | None = None
    unit: str | None = None
    zone: str | None = None
    remainder: np.ndarray | None = None

    @property
    def dated(self) -> bool:
        return self.values.dtype.kind == "M"

    @property
    def missing(self) -> np.ndarray:
        return ~np.isfinite(self.values)

    @property
    def exact(self) -> np.ndarray:
        """Numbers in the order of the times, which are equal only where the times are."""
        values = self.values.view(np.int64) if self.dated else self.values
        if self.remainder is None or not len(values):
            return values
        return (values - values[0]).astype(np.int64) * (1000 if self.dated else 1) + self.remainder

    def take(self, rows: np.ndarray | slice) -> "Times":
        """The times of these rows."""
        offset, rest = (None if a is None else a[rows] for a in (self.utc_offset, self.remainder))
        return replace(self, values=self.values[rows], utc_offset=offset, remainder=rest)

    def in_zone(self, zone: str, repeats: "Repeats | None" = None) -> "Times":
        """Dates with the offsets of `zone`. Those that had none are on its wall clocks.

        `repeats` finds the rows that lie in the second pass of an hour that the zone repeats.
        """
        if not self.dated:
            return self
        if self.utc_offset is not None:
            return replace(self, utc_offset=offsets_at(self.values, zone), zone=zone)
        offset = offsets_of(self.values, zone, repeats(self, zone) if repeats else None)
        instants = self.values - offset.astype("m8[m]")
        return replace(self, values=instants, utc_offset=offset, zone=zone)


Repeats = Callable[[Times, str], np.ndarray]


def read_times(
    column: pa.ChunkedArray,
    time_format: str | None = None,
    *,
    decimal: str | None = None,
    preferred: str | None = None,
    epochs: bool = True,
    lenient: bool = False,
    timezone: str | None = None,
    repeats: "Repeats | None" = None,
) -> Times:
    """Read a column under one spelling.

    `time_format` is "number", "epoch", "excel", a `strptime` format, or None to tell. Numbers
    that all fall between 1980 and 2100 as a count from 1970 are taken as such, if `epochs`. With
    `lenient`, an unreadable value or a placeholder is missing, and not an error. Dates without a
    UTC offset are on the wall clocks of `timezone`, if it is given; see `Times.in_zone`.

    >>> read_times(pa.chunked_array([["13/04/2025 9:30 pm", "03/04/2025"]])).values.astype("M8[m]")
    array(['2025-04-13T21:30', '2025-04-03T00:00'], dtype='datetime64[m]')
    """
    if time_format not in (None, *_NUMERIC) and "%" not in str(time_format):
        raise Error(
            f'The time format {quoted(str(time_format))} is not "number", "epoch", "excel" or a '
            'strptime format such as "%d/%m/%Y %H:%M".'
        )
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        times = _typed_dates(column)
    elif pa.types.is_duration(kind):
        times = Times(column.to_numpy() / np.timedelta64(1, "h"), "durations", unit="h")
    elif time_format and time_format not in _NUMERIC:
        times = _dates(present(column), time_format, None, lenient, timezone)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        times = _numbers(column, time_format, decimal, epochs)
    else:
        text = as_text(column)
        sample = present(text.slice(0, HEAD_ROWS)).drop_null() or present(text).drop_null()
        if len(sample) and flags(pc.match_substring_regex(sample, DURATION)).mean() > 0.5:
            times = _durations(present(text), lenient)
        elif time_format is None and len(sample) and is_number(sample).mean() < 0.5:
            times = _iso(text) or _dates(present(text), None, preferred, lenient, timezone)
        else:
            text = pc.if_else(is_number(present(text)), text, None) if lenient else text
            times = _numbers(text, time_format, decimal, epochs)
    if times.dated:
        times = _without_placeholders(times, column, lenient)
    return times if timezone is None else times.in_zone(timezone, repeats)


def _without_placeholders(times: Times, column: pa.ChunkedArray, lenient: bool) -> Times:
    rows = placeholder_dates(times.values)
    if not len(rows):
        return times
    if not lenient:
        more = f" (as in {len(rows) - 1:,} more row{'s' * (len(rows) > 2)})" * (len(rows) > 1)
        raise BadValue(
            int(rows[0]),
            f"{column[int(rows[0])].as_py()} stands for a missing date{more}. "
            "Fill it in, or leave such rows out with drop_bad_rows=True (--drop-bad-rows).",
        )
    values = times.values.copy()
    values[rows] = np.datetime64("NaT")
    return replace(times, values=values)


def _typed_dates(column: pa.ChunkedArray) -> Times:
    zone, remainder = getattr(column.type, "tz", None), None
    if getattr(column.type, "unit", None) == "ns":
        remainder = _if_any(column.cast(pa.int64()).fill_null(0).to_numpy() % 1000)
    # Arrow is the faster at making a unit finer, but would round early nanoseconds up.
    values = (
        column.to_numpy() if remainder is not None else column.cast(_MICRO, safe=False).to_numpy()
    )
    times = Times(values.astype("M8[us]", copy=False), "%Y-%m-%d", remainder=remainder)
    if zone is None:
        return times
    return replace(times, utc_offset=offsets_at(times.values, zone), zone=zone)


def _iso(text: pa.ChunkedArray) -> Times | None:
    """The common spelling, by Arrow's own parser; None unless every row has it."""
    for unit, zone in product(("us", "ns"), (None, "UTC")):
        try:
            text.slice(0, HEAD_ROWS).cast(pa.timestamp(unit, zone))
            times = _typed_dates(text.cast(pa.timestamp(unit, zone)).cast(pa.timestamp(unit)))
        except pa.ArrowInvalid:
            continue
        if zone is None:
            return times
        codes, endings = encode(pc.utf8_slice_codeunits(text, -6))
        written = ["Z" if ending.endswith("Z") else ending for ending in endings.to_pylist()]
        return replace(times, utc_offset=utc_offsets(codes, written, None))
    return None


def _dates(
    text: pa.ChunkedArray,
    time_format: str | None,
    preferred: str | None = None,
    lenient: bool = False,
    zone: str | None = None,
) -> Times:
    dates = read_dates(text, time_format, preferred, lenient, zone)
    offset = dates.utc_offset
    values = dates.local if offset is None else dates.local - offset.astype("m8[m]")
    return Times(values, dates.spelling, offset, remainder=_if_any(dates.nanoseconds))


def _durations(text: pa.ChunkedArray, lenient: bool) -> Times:
    # pandas would also take a bare number, as nanoseconds, and needs the seconds of a clock.
    spelt = pc.if_else(pc.match_substring_regex(text, DURATION), text, None)
    spelt = pc.replace_substring_regex(spelt, r"^(\d+:\d\d)$", r"\1:00")
    spans = pd.to_timedelta(spelt.to_pandas(), errors="coerce")
    hours = spans.to_numpy() / np.timedelta64(1, "h")
    unreadable = flags(text.is_valid()) & np.isnan(hours)
    if unreadable.any() and not lenient:
        row = int(unreadable.argmax())
        raise BadValue(row, f"cannot read {quoted(text[row].as_py())} as a duration.")
    return Times(hours, "durations", unit="h")


def _numbers(
    column: pa.ChunkedArray, time_format: str | None, decimal: str | None, epochs: bool
) -> Times:
    numbers = read_numbers(column, decimal)
    if time_format == "excel":
        # A spreadsheet keeps no finer than milliseconds; further digits are rounding.
        since = np.rint(numbers * 86_400_000)
        dates = pd.to_datetime(since, unit="ms", origin="1899-12-30", errors="coerce")
        return Times(dates.to_numpy("M8[us]"), "a spreadsheet's days since 1900")
    if time_format == "epoch" or (epochs and time_format is None):
        absent = np.isinf(numbers)
        absent[placeholders := placeholder_numbers(numbers)] = True
        real = np.where(absent, np.nan, numbers) if absent.any() else numbers
        if dates := _numbered_dates(column, real, bool(time_format)):
            dates.values[placeholders] = np.datetime64("1970-01-01")
            return dates
    whole = _integers(column) if np.fmax.reduce(numbers, initial=0) > 2**53 else None
    rest = None if whole is None else whole - np.nan_to_num(numbers).astype(np.int64)
    return Times(numbers, "plain numbers", remainder=rest)


def _numbered_dates(column: pa.ChunkedArray, numbers: np.ndarray, insist: bool) -> Times | None:
    """Numbers as dates if they all look like 20250304 or like a count from 1970."""
    known = ~np.isnan(numbers)
    low, high = (end.reduce(numbers, initial=np.nan) for end in (np.fmin, np.fmax))
    for digits, spelling in _COMPACT.items():
        if 19 < low / 10 ** (digits - 2) <= high / 10 ** (digits - 2) < 21 and not insist:
            written = pa.chunked_array([numbers]) if digits < 16 else column
            with suppress(BadValue):
                dates = _dates(pc.if_else(known, present(written), None), spelling)
                return replace(dates, values=dates.values.copy())
    for epoch, ticks in EPOCHS.items():
        if (-_YEAR_2100 if insist else _YEAR_1980) / ticks < low <= high < _YEAR_2100 / ticks:
            scaled = np.multiply(numbers, ticks, out=np.zeros(len(numbers)), where=known)
            micro, rest = np.rint(scaled, out=scaled).astype(np.int64), None
            if epoch == "ns" and (whole := _integers(column)) is not None:
                micro, rest = whole // 1000, _if_any(whole % 1000)
            values = micro.view("M8[us]")
            values[~known] = np.datetime64("NaT")
            offset = np.zeros(len(values), np.int16)
            return Times(values, f"{epoch} since 1970", offset, epoch, remainder=rest)
    if insist and known.any():
        row = int(np.nanargmax(np.abs(numbers)))
        raise BadValue(row, f"{numbers[row]:g} is too large to count from 1970.")
    return None


def _integers(column: pa.ChunkedArray) -> np.ndarray | None:
    """Whole numbers with all their digits, which may be more than a float has."""
    try:
        whole = (present(column) if is_text(column) else column).cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return whole.fill_null(0).to_numpy()


def _if_any(nanoseconds: np.ndarray) -> np.ndarray | None:
    return nanoseconds if nanoseconds.any() else None
