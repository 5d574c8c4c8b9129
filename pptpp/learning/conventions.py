"""Finding in a training log the conventions by which a model will read every later one."""

from typing import Any

import numpy as np

from pptpp.events import Log, clock
from pptpp.learning.attributes import describe, seconds
from pptpp.protocol import FEW_CASES, Conventions

_WEEK = 7 * 86400.0
_STARTS = 96


def conventions_of(log: Log, factor: float | None) -> Conventions:
    """The conventions of `log`. `factor` turns its unit into the model's; None ignores time."""
    return Conventions(
        opens_with_event=log.opens_with_event,
        closing=log.closing,
        endings=log.can_end,
        cases=len(log),
        attributes=tuple(describe(name, values) for name, values in log.attributes.items()),
        reading=_reading(log),
        **({} if factor is None else _timing(log, factor)),
    )


def _timing(log: Log, factor: float) -> dict[str, Any]:
    resolution, gaps = log.resolution * factor, log.scored_gaps * factor
    span = float(log.watched.max()) * factor or 1.0
    positive = gaps[gaps > 0] if gaps.any() else np.array([resolution or span])
    seen = np.where(gaps > 0, gaps, resolution / 2) if len(gaps) else positive
    found = {
        "opening_gap": float(np.median(positive)),
        "resolution": resolution,
        "gaps": tuple(np.quantile(seen, np.linspace(0, 1, 41)).tolist()),
        "span": span,
    }
    if log.dated and log.time is not None:
        origin = seconds(log.local_origin)
        second = clock.ticks_in(log.unit) / 1e6
        time_of_day = np.rint(origin[log.case] + log.time * second) % 86400
        found["origin"] = float((origin + log.watched * second).max())
        if len(log) >= FEW_CASES:
            levels = (np.arange(_STARTS) + 0.5) / _STARTS
            waits = np.quantile((origin - found["origin"]) % _WEEK, levels, method="inverted_cdf")
            found["starts"] = tuple((found["origin"] + waits).tolist())
        # Dates alone differ by an hour across a change to summer time.
        found["hours"] = len(np.unique(time_of_day)) > 3
    return found


def _reading(log: Log) -> dict[str, Any]:
    reading: dict[str, Any] = {
        "closing": list(log.closing),
        "pool": list(log.pooled),
        "attributes": list(log.attributes),
        "unit": log.unit,
    }
    reading = {name: value for name, value in reading.items() if value}
    if log.time is None:
        reading["time"] = False
    elif not log.opens_with_event:
        start = log.origin[0]
        reading["start"] = clock.written(log, start) if log.dated else float(start)
    return reading
