"""The events of all cases on one clock: where they end, and for how long they ever pause."""

import math
from functools import partial
from typing import Any

import numpy as np

from pptpp.errors import Error, quoted
from pptpp.events import clock
from pptpp.events.log import Log

# Fewer moments than this show nothing of a log's pace.
_FEW = 50
# Of a larger log, only the last events of each case are looked at.
_MOST = 200_000
# Up to this many times may be mistyped, and they are held against twice as many before them.
_STRAYS = 10
_WEEK = 7 * 86_400e6


class StrayEvent(Error):
    """A fault of the log's event number `event`, to which the reader adds the row."""

    def __init__(self, event: int, problem: str) -> None:
        super().__init__(problem)
        self.event = event


def shares_clock(log: Log) -> bool:
    """Whether times are those of one clock, and not each counted from its own case's start."""
    return log.time is not None and (log.dated or log.origin.min() < log.origin.max())


def pace(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Events in order of time, and how long before the log's end each came."""
    assert log.time is not None
    kept = np.minimum(log.lengths, max(_MOST // len(log), 1))
    case = np.repeat(np.arange(len(log)), kept)
    events = np.arange(len(case)) + np.repeat(log.offsets[1:] - kept.cumsum(), kept)
    ago = log.watch.end[case] - log.time[events]
    order = np.argsort(-ago)
    return events[order], ago[order]


def refuse_strays(log: Log, events: np.ndarray, ago: np.ndarray) -> None:
    """Refuse a latest time that lies far beyond a log that was busy up to its end.

    A log whose last cases run out slowly has lulls like the last one, and is left alone.
    """
    if len(ago) < _FEW:
        return
    lulls = -np.diff(ago)
    at = next(filter(partial(_breaks, log, ago, lulls), range(len(lulls))[-_STRAYS:]), None)
    if at is None:
        return
    before, stray = (_written(log, event) for event in events[at : at + 2])
    raise StrayEvent(
        int(events[at + 1]),
        f"case {quoted(log.ids[log.case[events[at + 1]]])} has an event at {stray}, long after the "
        f"rest of the log, which ends at {before}. Every open case would count as silent until "
        "then. Correct the time or, if it is right, say when watching stopped with until= "
        "(--until).",
    )


def _breaks(log: Log, ago: np.ndarray, lulls: np.ndarray, at: int) -> bool:
    """Whether the lull after event number `at`, in order of time, is too long for the log."""
    if lulls[at] <= max(_week(log), 3 * lulls[_STRAYS:at].max()):
        return False
    lately = ago[at - 2 * _STRAYS] - ago[at]
    # Cases still opened, and by Little's law many were running, so one of them would have gone on.
    opened = log.watch.end.min() <= ago[at] + lately
    running = log.last[log.watch.end - log.last >= ago[at]].sum() / (ago[0] - ago[at] or math.inf)
    return bool(lulls[at] > 20 * lately or (opened and running >= 2 * _STRAYS))


def longest_pause(log: Log, ago: np.ndarray) -> float:
    """The longest that the whole log could have been silent since its end: twice its longest lull.

    Among n events at a steady rate the longest lull is about ln(n) mean gaps, so one of twice that
    has a chance of 1/n². Only the last four weeks, or the last 2,000 events, count.
    """
    if len(ago) < _FEW:
        return math.inf
    recent = ago[ago <= max(ago[-min(len(ago), 2000)], 4 * _week(log))]
    return 2 * float(-np.diff(recent).min()) or math.inf


def _week(log: Log) -> float:
    return _WEEK / clock.ticks_in(log.unit) if log.dated else 0.0


def _written(log: Log, event: Any) -> str:
    assert log.time is not None
    return clock.written_at(log, log.case[event], log.time[event])
