"""The calendar of a log whose times carry UTC offsets."""

import numpy as np

from pptpp.events.log import Log
from pptpp.events.values.zones import offset_name, offsets_at


def zone_of(log: Log) -> str | None:
    """The log's zone, or else its cases' commonest offset. None if times have no offsets."""
    if log.utc_offset is None or log.zone:
        return log.zone
    offsets, counts = np.unique(log.utc_offset, return_counts=True)
    return offset_name(int(offsets[counts.argmax()] / np.timedelta64(1, "m")))


def local_origin(log: Log, zone: str | None) -> np.ndarray:
    """Each case's start as a clock in `zone` showed it; without a zone, as the log wrote it."""
    if log.utc_offset is None:
        return log.origin
    if zone is None:
        return log.origin + log.utc_offset
    return log.origin + offsets_at(log.origin, zone).astype("m8[m]")
