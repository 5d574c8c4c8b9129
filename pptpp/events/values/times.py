"""A column of times, whatever its type: dates, numbers since 1970, durations or plain numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.values.numerals import is_number, present, read_numbers
from pptpp.events.values.spellings import offset_minutes, read_dates
from pptpp.events.values.table import HEAD_ROWS, BadValue, as_text, encode, flags, is_text

EPOCHS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
"""Microseconds in each unit in which time since 1970 is counted."""

DURATION = r"^(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"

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
    """

    values: np.ndarray
    spelling: str
    utc_offset: np.ndarray | None = None
    epoch: str | None = None
    unit: str | None = None

    @property
    def dated(self) -> bool:
        return self.values.dtype.kind == "M"

    @property
    def missing(self) -> np.ndarray:
        return ~np.isfinite(self.values)


def read_times(
    column: pa.ChunkedArray,
    time_format: str | None = None,
    *,
    decimal: str | None = None,
    preferred: str | None = None,
    epochs: bool = True,
    lenient: bool = False,
) -> Times:
    """Read a column under one spelling.

    `time_format` is "number", "epoch", "excel", a `strptime` format, or None to tell. Numbers
    that all fall between 1980 and 2100 as a count from 1970 are taken as such, if `epochs`. With
    `lenient`, an unreadable value is missing and not an error.

    >>> read_times(pa.chunked_array([["13/04/2025 9:30 pm", "03/04/2025"]])).values.astype("M8[m]")
    array(['2025-04-13T21:30', '2025-04-03T00:00'], dtype='datetime64[m]')
    """
    numeric = time_format in ("number", "epoch", "excel")
    if time_format is not None and not numeric and "%" not in str(time_format):
        raise Error(
            f'The time format {quoted(str(time_format))} is not "number", "epoch", "excel" or a '
            'strptime format such as "%d/%m/%Y %H:%M".'
        )
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _typed_dates(column)
    if pa.types.is_duration(kind):
        return Times(column.to_numpy() / np.timedelta64(1, "h"), "durations", unit="h")
    if time_format and not numeric:
        return _dates(present(column), time_format, None, lenient)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        column = as_text(column)
        sample = present(column.slice(0, HEAD_ROWS)).drop_null() or present(column).drop_null()
        if len(sample) and flags(pc.match_substring_regex(sample, DURATION)).mean() > 0.5:
            return _durations(present(column), lenient)
        if not numeric and len(sample) and is_number(sample).mean() < 0.5:
            return _iso(column) or _dates(present(column), None, preferred, lenient)
        if lenient:
            column = pc.if_else(is_number(present(column)), column, None)
    numbers = read_numbers(column, decimal)
    if time_format == "excel":
        return _serial_days(numbers)
    if time_format == "number" or not (epochs or time_format):
        return Times(numbers, "plain numbers")
    return _numbered_dates(column, numbers, time_format == "epoch")


def _typed_dates(column: pa.ChunkedArray) -> Times:
    zone = getattr(column.type, "tz", None)
    column = column.cast(pa.timestamp("us", zone), safe=False)
    values = column.to_numpy()
    if zone is None:
        return Times(values, "%Y-%m-%d")
    offset = (pc.local_timestamp(column).to_numpy() - values).view(np.int64) // 60_000_000
    return Times(values, "%Y-%m-%d", offset.astype(np.int16))


def _iso(text: pa.ChunkedArray) -> Times | None:
    """The common spelling, by Arrow's own parser; None unless every row has it."""
    for zone in (None, "UTC"):
        try:
            text.slice(0, HEAD_ROWS).cast(pa.timestamp("us", zone))
            values = text.cast(pa.timestamp("us", zone)).to_numpy()
        except pa.ArrowInvalid:
            continue
        if zone is None:
            return Times(values, "%Y-%m-%d")
        codes, endings = encode(pc.utf8_slice_codeunits(text, -6))
        return Times(values, "%Y-%m-%d", offset_minutes(endings)[codes])
    return None


def _dates(
    text: pa.ChunkedArray, time_format: str | None, preferred: str | None, lenient: bool
) -> Times:
    local, offset, spelling = read_dates(text, time_format, preferred, lenient)
    return Times(local if offset is None else local - offset.astype("m8[m]"), spelling, offset)


def _durations(text: pa.ChunkedArray, lenient: bool) -> Times:
    parts = pc.extract_regex(text, DURATION)
    unreadable = flags(pc.and_(text.is_valid(), parts.is_null()))
    if unreadable.any() and not lenient:
        row = int(unreadable.argmax())
        raise BadValue(row, f"cannot read {quoted(text[row].as_py())} as hours:minutes:seconds.")
    hours, minutes, seconds = (
        pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hours", "minutes", "seconds")
    )
    return Times((hours * 3600 + minutes * 60 + seconds) / 3600, "hours:minutes:seconds", unit="h")


def _serial_days(days: np.ndarray) -> Times:
    known = np.abs(days) < 3e6
    # A spreadsheet keeps no finer than milliseconds; further digits are rounding.
    since = np.rint(np.where(known, days, 0.0) * 86_400_000).astype("m8[ms]")
    dates = np.datetime64("1899-12-30", "us") + since
    return Times(
        np.where(known, dates, np.datetime64("NaT", "us")), "a spreadsheet's days since 1900"
    )


def _numbered_dates(column: pa.ChunkedArray, numbers: np.ndarray, insist: bool) -> Times:
    """Numbers as dates if they all look like 20250304 or like a count from 1970."""
    known = np.isfinite(numbers)
    low = numbers.min(where=known, initial=np.inf)
    high = numbers.max(where=known, initial=-np.inf)
    for spelling, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 1e6)):
        if 19e6 * scale < low <= high < 21e6 * scale and not insist:
            try:
                return _dates(as_text(pa.chunked_array([numbers])), spelling, None, False)
            except BadValue:
                break
    for epoch, ticks in EPOCHS.items():
        if (-_YEAR_2100 if insist else _YEAR_1980) / ticks < low <= high < _YEAR_2100 / ticks:
            micro = np.rint(np.where(known, numbers, 0.0) * ticks).astype(np.int64)
            if epoch == "ns":
                micro = _whole_microseconds(column, micro)
            values = np.where(known, micro.view("M8[us]"), np.datetime64("NaT", "us"))
            return Times(values, f"{epoch} since 1970", np.zeros(len(values), np.int16), epoch)
    if insist and known.any():
        row = int(np.nanargmax(np.abs(numbers)))
        raise BadValue(row, f"{numbers[row]:g} is too large to count from 1970.")
    return Times(numbers, "plain numbers")


def _whole_microseconds(nanoseconds: pa.ChunkedArray, rounded: np.ndarray) -> np.ndarray:
    """Nanoseconds since 1970 have more digits than a float, so integers are divided as such."""
    try:
        whole = (present(nanoseconds) if is_text(nanoseconds) else nanoseconds).cast(pa.int64())
    except pa.ArrowInvalid:
        return rounded
    return whole.fill_null(0).to_numpy() // 1000
