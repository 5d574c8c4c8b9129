"""Between a log's own clock and time since a case's start.

Dates are whole microseconds, and they are subtracted before they become floats. Events and
moments such as `now` go through the same arithmetic, so that equal times stay equal.
"""

from typing import Any, Protocol

import numpy as np
import pandas as pd

from pptpp.errors import Error, quoted
from pptpp.events.provenance import Provenance
from pptpp.events.values.spellings import DATE_DIRECTIVES
from pptpp.events.values.table import BadValue, to_arrow
from pptpp.events.values.times import EPOCHS, Times, read_times
from pptpp.events.values.zones import zone_fitting, zone_named
from pptpp.units import SECONDS, read_duration


class Clocked(Protocol):
    """The part of a `Log` that is its clock."""

    @property
    def origin(self) -> np.ndarray: ...
    @property
    def dated(self) -> bool: ...
    @property
    def unit(self) -> str | None: ...
    @property
    def epoch(self) -> str | None: ...
    @property
    def utc_offset(self) -> np.ndarray | None: ...
    @property
    def zone(self) -> str | None: ...
    @property
    def provenance(self) -> Provenance | None: ...


def ticks_in(unit: str | None) -> float:
    """Microseconds in one `unit` of a dated log."""
    return SECONDS[unit or "h"] * 1e6


def since(moment: Any, origin: np.ndarray, unit: str | None) -> np.ndarray:
    """`moment - origin` as float64 in `unit`."""
    if origin.dtype.kind != "M":
        return moment - origin
    end, start = (np.asarray(t, dtype="M8[us]").view(np.int64) for t in (moment, origin))
    span = np.subtract(end, start, out=np.empty(np.broadcast(end, start).shape), casting="unsafe")
    span /= ticks_in(unit)
    return span


def as_number(moments: np.ndarray) -> np.ndarray:
    """Clock times as float64: themselves, or for dates the microseconds since 1970."""
    dated = moments.dtype.kind == "M"
    return (moments.astype("M8[us]").view(np.int64) if dated else moments).astype(np.float64)


def at(log: Clocked, case: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The clock times that lie `time` after the starts of the cases `case`."""
    return after(log, log.origin[case], time)


def after(log: Clocked, moment: Any, time: Any) -> Any:
    """The clock times that lie `time` after `moment`."""
    if not log.dated:
        return moment + time
    ticks = np.rint(time * ticks_in(log.unit)).astype(np.int64)
    return moment.astype("M8[us]", copy=False) + ticks.view("m8[us]")


def shown(log: Clocked, values: np.ndarray) -> Any:
    """Clock times as the user wrote them; in UTC if they have offsets that fit no one zone."""
    if log.epoch:
        ticks = values.view(np.int64)
        return ticks * 1000 if log.epoch == "ns" else ticks / EPOCHS[log.epoch]
    return _in_zone(log, values)


def _in_zone(log: Clocked, values: np.ndarray) -> Any:
    if log.utc_offset is None:
        return values
    return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone_named(_zone(log) or "Z"))


def _zone(log: Clocked) -> str | None:
    """A log that was not read, such as one history, has only the offsets of its starts."""
    if log.utc_offset is None or log.zone or log.provenance:
        return log.zone
    return zone_fitting(log.origin, log.utc_offset // np.timedelta64(1, "m"))


def moments(log: Clocked, given: Any, what: str) -> np.ndarray:
    """Times that a user gave as `what`, on the clock of `log`."""
    spelling = log.provenance.time_format if log.provenance else None
    zoned = log.utc_offset is not None
    return read_moments(given, what, log.dated, zoned, _zone(log), spelling).values


def read_moments(
    given: Any, what: str, dated: bool, zoned: bool, zone: str | None, spelling: str | None
) -> Times:
    """Read times that must be comparable with those of a log, in its spelling or any clear one.

    Those without an offset are in its `zone`.
    """
    column = to_arrow(given)
    preferred = spelling if spelling and DATE_DIRECTIVES.search(spelling) else None
    try:
        times = read_times(column, None if dated else "number", preferred=preferred, timezone=zone)
        if times.missing.any():
            raise BadValue(int(times.missing.argmax()), "it is not a time.")
    except BadValue as bad:
        kind = "dates" if dated else "plain numbers"
        problem, value = bad.problem, str(column[bad.row].as_py())
        if (duration := read_duration(value)) and duration[1]:
            problem = f"{quoted(value)} is a duration. Give a moment on the log's own clock."
        raise Error(f"{what}: {problem} The log's times are {kind}.") from None
    example = quoted(str(column[0].as_py()))
    if times.dated != dated or (times.epoch and not zoned):
        if dated:
            raise Error(f"{what} is the number {example}, but the log's times are dates.")
        raise Error(f"{what} is the date {example}, but the log's times are plain numbers.")
    if zoned and times.utc_offset is None:
        raise Error(
            f"{what} is {example}, which has no UTC offset, but the log's times have offsets "
            "of several zones. Add one, as in 2025-03-04T10:00+01:00, or name a zone with "
            "timezone= (--timezone)."
        )
    if not zoned and times.utc_offset is not None:
        raise Error(
            f"{what} is {example}, which has a UTC offset, but the log's times have none. "
            "Give it as the log's own clock would show it, without the offset."
        )
    return times


def written(log: Clocked, moment: Any) -> str:
    """One clock time for a message, in a form that can be given back as `now` or `until`."""
    value = _in_zone(log, np.array([moment]))[0]
    return str(pd.Timestamp(value)) if log.dated else f"{value:.16g}"


def written_at(log: Clocked, case: Any, time: float) -> str:
    """`written`, for the moment that lies `time` after the start of the case at index `case`."""
    return written(log, at(log, np.array([case]), np.array([time]))[0])
