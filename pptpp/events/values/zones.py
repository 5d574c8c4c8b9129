"""Time zones: their names, and the UTC offsets of times in them. Offsets are in minutes."""

import re
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np
import pandas as pd

from pptpp.errors import Error, quoted, suggestion

ZONE = r"(?:(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|Z|(?-i:UTC|[A-Z]{1,4}T|MSK|MEZ|MESZ)|utc|gmt)"
"""The pattern of an offset or a zone's abbreviation in a written time."""

_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")
# IST and CST each stand for three zones, and are left out.
_HOURS = {
    **dict.fromkeys(["Z", "UTC", "GMT", "WET"], 0.0),
    "BST": 1,
    "WEST": 1,
    "CET": 1,
    "MEZ": 1,
    "CEST": 2,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "WAT": 1,
    "CAT": 2,
    "SAST": 2,
    "EAT": 3,
    "MSK": 3,
    "PKT": 5,
    "SGT": 8,
    "HKT": 8,
    "JST": 9,
    "KST": 9,
    "AWST": 8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "BRT": -3,
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
}


def zone_named(name: str) -> tzinfo:
    """The zone of an IANA name such as "Europe/Paris" or "CET", or of an offset such as "+01:00".

    >>> zone_named("CET").utcoffset(datetime(2025, 7, 1))
    datetime.timedelta(seconds=7200)
    """
    if re.fullmatch(r"(UTC|GMT)?[+-](0?\d|1[0-4])(:?[0-5]\d)?|Z", name):
        return timezone(timedelta(minutes=written_offset(name) or 0))
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        close = suggestion(name, zoneinfo.available_timezones())
        raise Error(f'{quoted(name)} is not a time zone, as "Europe/Paris" is.{close}') from None


def written_offset(ending: str, zone: str | None = None) -> int | None:
    """The offset that a time ends with, or that its abbreviation stands for; None if unknown.

    An abbreviation that `zone` uses has the meaning that it has there.

    >>> written_offset("-03:30"), written_offset("IST"), written_offset("IST", "Asia/Kolkata")
    (-210, None, 330)
    """
    if found := _OFFSET.search(ending):
        return int(f"{found[1]}{int(found[2]) * 60 + int(found[3] or 0)}")
    for month in (1, 7) if zone else ():
        moment = datetime(2020, month, 1, tzinfo=zone_named(zone or ""))
        if moment.tzname() == ending:
            return (moment.utcoffset() or timedelta()) // timedelta(minutes=1)
    hours = _HOURS.get(ending.upper())
    return None if hours is None else round(60 * hours)


def offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    """The offsets of `zone` at times in UTC."""
    local = pd.DatetimeIndex(instants, tz="UTC").tz_convert(zone_named(zone)).tz_localize(None)
    return _minutes(local.to_numpy() - instants)


def offsets_of(local: np.ndarray, zone: str, repeat: np.ndarray | None = None) -> np.ndarray:
    """The offsets of times on the wall clocks of `zone`.

    A time that the clocks showed twice is the earlier, unless its `repeat` is true. One that they
    skipped has the offset from before the change, as a clock that was not yet set forward has.
    """
    clocks, where = pd.DatetimeIndex(local), zone_named(zone)
    earlier = np.ones(len(local), dtype=bool) if repeat is None else ~repeat
    instants = clocks.tz_localize(where, ambiguous=earlier, nonexistent="NaT").tz_convert(None)
    offsets = _minutes(local - instants.to_numpy())
    skipped = instants.isna() & ~clocks.isna()
    offsets[skipped] = offsets_at(local[skipped] - np.timedelta64(1, "D"), zone)
    return offsets


def zone_fitting(instants: np.ndarray, offsets: np.ndarray) -> str | None:
    """The zone of times in UTC with these offsets: their one offset, or a zone with summer time.

    None if no zone has them all.
    """
    if not len(offsets):
        return None
    low, high = offsets.argmin(), offsets.argmax()
    if offsets[low] == offsets[high]:
        return offset_name(int(offsets[low]))
    rows = np.r_[low, high, np.linspace(0, len(offsets) - 1, 500).astype(int)]
    seen = [
        (instants[row].item().replace(tzinfo=UTC), timedelta(minutes=int(offsets[row])))
        for row in rows
    ]
    for name in _regional_zones():
        zone = zoneinfo.ZoneInfo(name)
        if all(moment.astimezone(zone).utcoffset() == offset for moment, offset in seen):
            return name
    return None


def offset_name(minutes: int) -> str:
    """An offset as the name of a zone, such as "+01:00"."""
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


@cache
def _regional_zones() -> list[str]:
    """Zones with the same offsets in a log differ little after it, so the best known come first."""
    known = ["Europe/Paris", "Europe/London", "Europe/Athens", "Australia/Sydney"]
    known += ["America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"]
    return known + sorted(name for name in zoneinfo.available_timezones() if "/" in name)


def _minutes(spans: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(spans), 0, spans.astype("m8[m]").view(np.int64)).astype(np.int16)
