"""Gaps between events, and the tick of the clock that makes some of them ties."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pptpp.errors import Error
from pptpp.events import clock

if TYPE_CHECKING:
    from pptpp.events.log import Log

_DAY = 86_400_000_000


def gaps(log: Log) -> np.ndarray:
    """The time before each event, [events]. Mere rounding, as in 0.1 + 0.2 - 0.3, is a tie."""
    if log.time is None:
        raise Error("This log has no times, so it has no gaps.")
    gap = np.diff(log.time, prepend=0.0)
    first = log.offsets[:-1][log.lengths > 0]
    gap[first] = log.time[first]
    if not log.dated:
        gap[gap <= 2 * _rounding(log)] = 0.0
    return gap


def scored_gaps(log: Log) -> np.ndarray:
    """The gaps that a model explains: all but that of an event which opens its case."""
    opening = log.offsets[:-1][log.lengths > 0] if log.opens_with_event else np.zeros(0, int)
    return np.delete(log.gaps, opening)


def resolution(log: Log) -> float:
    """The clock's tick if there are ties, else 0.

    For dates it is the longest step, up to a day, on which every time falls. For numbers it is
    the step on which the shortest gaps fall, or the shortest gap if they fall on none.
    """
    if log.time is None or scored_gaps(log).all():
        return 0.0
    if log.dated:
        ticks = clock.at(log, log.case, log.time).view(np.int64)
        return float(np.gcd.reduce(ticks, initial=_DAY)) / clock.ticks_in(log.unit)
    positive = log.gaps[log.gaps > 0]
    if not positive.size:
        positive = np.diff(np.unique(log.origin))
    if not positive.size:
        return 1.0
    shortest = np.unique(positive)[:64]
    shortest = shortest[shortest < 1000.5 * shortest[0]]
    for parts in range(1, 61):
        steps = shortest / shortest[0] * parts
        if np.abs(steps - np.rint(steps)).max() < 1e-3:
            return float(shortest[0] / parts)
    return float(shortest[0])


def _rounding(log: Log) -> np.ndarray:
    return np.spacing(np.repeat(np.abs(log.origin), log.lengths) + log.time)
