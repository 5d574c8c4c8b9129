"""Telling which cases a model was fitted on, without keeping their ids or events.

A fingerprint is a 64-bit hash of a case's id and of all its events so far. A later export of the
same case begins with the same events, so one of its prefixes has that fingerprint.
"""

import numpy as np
import pandas as pd

from pptpp.events import Log, clock

_mix = pd.util.hash_array


def fingerprints(log: Log) -> np.ndarray:
    """uint64, one for each case that has events.

    It is 1 higher for a case that is just taken to be finished: its whole future was learnt.
    """
    filled = log.lengths > 0
    whole = log.finished & (log.watch.lapses is None and not log.closing)
    return _prefixes(log, log.ids)[log.offsets[1:][filled] - 1] + whole[filled]


def watched_until(log: Log) -> float | None:
    """The end of the log's watch (see `clock.as_number`); None if it stops at each last event."""
    if log.time is None or isinstance(log.until, str):
        return None
    return float(clock.as_number(clock.at(log, np.arange(len(log)), log.watch.end)).max())


def seen_until(log: Log, known: np.ndarray, end: float | None) -> np.ndarray:
    """[cases]: up to what time from its start each case was in the log that gave `known`.

    `end` is that log's `watched_until`. The result is inf for a case whose whole future was
    learnt, and -inf for one that it lacked.
    """
    seen = np.full(len(log), -np.inf)
    if not len(known):
        return seen
    case, prefixes = log.case, _prefixes(log, log.ids)
    running, finished = (pd.Index(prefixes + np.uint64(up)).isin(known) for up in (0, 1))
    # Short cases that are numbered from 0 in both logs can be alike by chance, which shows when
    # each is given another's id.
    swapped = _prefixes(log, np.roll(log.ids, 1))
    chance = (pd.Index(swapped).isin(known) | pd.Index(swapped + np.uint64(1)).isin(known)).sum()
    found = np.count_nonzero(running | finished)
    if found < len(log) and found <= chance + 4 * np.sqrt(chance):
        return seen
    numbers = np.arange(1.0, len(case) + 1) - log.offsets[case]
    time = (numbers if log.time is None else log.time)[running]
    if end is not None and log.time is not None:
        elapsed = end - clock.as_number(log.origin[case[running]])
        time = np.maximum(time, elapsed / (clock.ticks_in(log.unit) if log.dated else 1))
    seen[case[running]] = time
    seen[case[finished]] = np.inf
    return seen


def _prefixes(log: Log, ids: np.ndarray) -> np.ndarray:
    """The fingerprint of each event's case up to that event, in any unit and time zone."""
    case = log.case
    each = _mix(np.array(log.marks, dtype=object))[log.mark]
    each += (np.arange(len(case)) - log.offsets[case]).astype(np.uint64)
    if log.time is not None:
        moments = clock.at(log, case, log.time)
        # Plain numbers come back from a case's origin only up to rounding.
        each ^= _mix(moments.view(np.int64) if log.dated else moments.astype(np.float32))
    sums = np.append(np.uint64(0), _mix(each).cumsum())
    return _mix(sums[1:] - sums[log.offsets[case]] + _mix(ids.astype(object))[case])
