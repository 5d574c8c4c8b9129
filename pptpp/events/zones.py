"""The time zone of a log whose times carry UTC offsets."""

import zoneinfo
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from pptpp.events.log import Log

# Zones with the same offsets in the log differ little after it, so any of them will do.
_REGIONS = ("Europe/", "America/", "Australia/", "Pacific/", "Asia/", "Africa/", "Atlantic/")


def zone_of(log: Log) -> str | None:
    """The log's zone: the given one, else one whose summer time explains the offsets of the cases'
    starts, else the commonest offset, such as "+01:00". None if times have no offsets.
    """
    if log.utc_offset is None or log.zone:
        return log.zone
    offsets, first, counts = np.unique(log.utc_offset, return_index=True, return_counts=True)
    if len(offsets) == 2:
        cases = np.r_[first, np.linspace(0, len(log) - 1, 500).astype(int)]
        seen = [
            (log.origin[at].item().replace(tzinfo=UTC), log.utc_offset[at].item()) for at in cases
        ]
        names = zoneinfo.available_timezones()
        for region in _REGIONS:
            for name in sorted(name for name in names if name.startswith(region)):
                if _explains(zoneinfo.ZoneInfo(name), seen):
                    return name
    minutes = int(offsets[counts.argmax()] / np.timedelta64(1, "m"))
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def _explains(zone: zoneinfo.ZoneInfo, seen: list[tuple[datetime, timedelta]]) -> bool:
    return all(moment.astimezone(zone).utcoffset() == offset for moment, offset in seen)


def local_origin(log: Log, zone: str | None) -> np.ndarray:
    """Each case's start as a clock in `zone` showed it; without a zone, as the log wrote it."""
    if log.utc_offset is None:
        return log.origin
    if zone is None:
        return log.origin + log.utc_offset
    return pd.DatetimeIndex(log.origin, tz=UTC).tz_convert(zone).tz_localize(None).to_numpy()
