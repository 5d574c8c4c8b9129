"""Marks that come in batches: on a few dates, to many cases at once.

A model follows each case alone and cannot know those dates, so it spreads such events over all.
"""

import math
from typing import NamedTuple

import numpy as np

from pptpp.errors import quoted
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.watching.timeline import shares_clock
from pptpp.units import convert

# A batch reaches this many cases, and is over this share of the mark's events within so many days
# either side. A mark of one weekday has a third, and a model learns that from the calendar.
_CASES, _ALONE, _DAYS = 10, 0.4, 7
# A mark's batches hold over this share of its events, and their dates under that of other marks'.
_MOST, _OTHERS = 0.5, 0.25
# Of a larger log, so many events are looked at, in whole cases.
_EVENTS = 1_000_000


class Batch(NamedTuple):
    """This `share` of the events of `mark` fell on so many `dates`."""

    mark: str
    dates: int
    share: float

    def __str__(self) -> str:
        dates = f"{self.dates:,} date{'s' * (self.dates != 1)}"
        return (
            f"{quoted(self.mark)} comes in batches: {self.share:.0%} of its events fell on "
            f"{dates}. The model knows no such dates, so what it says of when this comes, or of "
            "how many come in a period, can be far out."
        )


def find_batches(log: Log) -> list[Batch]:
    """None unless the log's cases share a clock that has days."""
    if len(log) < _CASES or log.unit is None or not len(log.mark) or not shares_clock(log):
        return []
    log = log.take(np.arange(0, len(log), math.ceil(len(log.mark) / _EVENTS)))
    assert log.time is not None
    length = clock.ticks_in("d") if log.dated else convert(1, "d", log.unit or "d")
    day = np.floor(clock.as_number(clock.at(log, log.case, log.time)) / length)
    days, day = np.unique(day, return_inverse=True)
    # A case counts once for a mark and a day. Its opening is given, and never forecast.
    forecast = (log.numbers > 1) | (not log.opens_with_event)
    keys = ((log.mark.astype(np.int64) * len(days) + day) * len(log) + log.case)[forecast]
    cells, counts = np.unique(np.unique(keys) // len(log), return_counts=True)
    marks, on = np.divmod(cells, len(days))
    found = []
    for mark in np.unique(marks[counts >= _CASES]).tolist():
        own = slice(*marks.searchsorted([mark, mark + 1]))
        dates, before = days[on[own]], np.append(0, counts[own].cumsum())
        near = before[dates.searchsorted(dates + _DAYS, "right")]
        near -= before[dates.searchsorted(dates - _DAYS)]
        batch = (counts[own] >= _CASES) & (counts[own] > _ALONE * near)
        if (share := counts[own][batch].sum() / before[-1]) > _MOST:
            others = np.isin(day[log.mark != mark], on[own][batch])
            if len(others) and others.mean() < _OTHERS:
                found.append(Batch(log.marks[mark], int(batch.sum()), float(share)))
    return found
