"""Cases that began before an export, and cases that it left out.

Each test sets the number of cases that the log should show, were it whole, beside the few or none
that it does show. In a whole log that number is near 1, so one of 10 is no accident.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pptpp.events import clock
from pptpp.events.log import Log

_NO_ACCIDENT = 10
# A fault that touches a smaller share of the cases is left alone.
_MATERIAL = 0.01
# The most cases that one may stand for.
_HEAVIEST = 20.0


def allow_for_selection(log: Log, since: Any) -> Log:
    """Set when each case's watch began, and its weight. `since` is a clock time, or None."""
    if since is None:
        since = _first_ending(log)
    begin, weight = unwatched_time(log, since), _weights(log)
    if (weight > 1).any() and (begin > 0).mean() > _MATERIAL:
        # The cases that finished between two dates: the long ones that are missing at the end are
        # made up by the long ones from before the beginning.
        return log
    if log.opens_with_event and not begin.any():
        begin[_headless(log)] = np.inf
    return replace(log, watch=replace(log.watch, begin=begin, weight=weight))


def unwatched_time(log: Log, since: Any) -> np.ndarray:
    """How long each case had run when watching began at `since`, a clock time or None."""
    if since is None:
        return np.zeros(len(log))
    return np.maximum(clock.since(since, log.origin, log.unit), 0.0)


def _first_ending(log: Log) -> Any:
    """When watching began, if the log opens with a stretch in which no case ends.

    It then holds the whole histories of the cases that were open from that time on.
    """
    if log.finished.sum() < 3 * _NO_ACCIDENT:
        return None
    duration = log.last
    ends = clock.at(log, np.flatnonzero(log.finished), duration[log.finished])
    # A stray early case or two must not hide the stretch.
    for strays, first in enumerate(np.sort(ends[np.argpartition(clock.as_number(ends), 3)[:3]])):
        age = clock.since(first, log.origin, log.unit)
        early = age > 0
        if early.mean() < 2 * _MATERIAL or (~early & log.finished).sum() < _NO_ACCIDENT:
            continue
        later = np.sort(duration[~early & log.finished])
        due = later.searchsorted(age[early]).sum() / (~early).sum()
        if due >= _NO_ACCIDENT * (1 + strays) and age.max() > np.median(later):
            # Cases that end in batches leave such stretches later on too.
            lulls = np.diff(np.sort(clock.since(ends, first, log.unit)))[strays:]
            return first if age.max() > 2 * lulls.max() else None
    return None


def _headless(log: Log) -> np.ndarray:
    """The cases that may have lost their first events to the export's beginning.

    Such a case opens with a mark that is commoner later in a case, and it does so within one gap
    of the log's beginning. Early cases must open with those marks much oftener than late ones.
    """
    none, third = np.zeros(len(log), dtype=bool), len(log) // 3
    first, size = log.mark[log.offsets[:-1]], len(log.marks)
    opens = np.bincount(first, minlength=size)
    follows = np.bincount(log.mark, minlength=size) - opens
    unusual = (opens * follows.sum() < follows * len(log))[first]
    if unusual.sum() < _NO_ACCIDENT:
        return none
    ordered = unusual[np.argsort(clock.as_number(log.origin), kind="stable")]
    early, late = ordered[:third].sum(), ordered[-third:].sum()
    # Without a trend, each of these is as likely to be early as late.
    if early - late < 4 * np.sqrt((early + late) * (1 - (early + late) / (2 * third))) + 1:
        return none
    if early < 1.5 * late or early - late < _MATERIAL * len(log):
        return none
    since_first = clock.since(log.origin, log.origin.min(keepdims=True), log.unit)
    # If no case opens in the usual way at first, it is the process that has changed.
    if (since_first[~unusual] < since_first.max() / 10).sum() < (~unusual).sum() / 100:
        return none
    near = since_first <= np.quantile(log.scored_gaps, 0.999)
    if (~near).sum() < third:
        return unusual
    # Where many whole cases open so too, picking by the mark would distort how cases open.
    return near if unusual[~near].mean() > 5 * _MATERIAL else near & unusual


def _weights(log: Log) -> np.ndarray:
    """If only finished cases were exported: 1 / P(a case starts in time to last this long).

    A case of duration d is in the log only if its room r, from its start to the end of watching,
    is at least d. Lynden-Bell's estimator gives P(r ≥ d) as exp(−Σ 1/n(r)), over the rooms r < d,
    where n(r) counts the cases with a duration of at most r and a room of at least r.
    """
    weight, done = np.ones(len(log)), log.finished
    if done.sum() < 3 * _NO_ACCIDENT:
        return weight
    duration, room = np.sort(log.last[done]), log.watch.end
    tight = np.sort(room[room < duration[-1]])
    due = len(tight) - duration.searchsorted(tight, "right").sum() / len(duration)
    still_open = np.count_nonzero(~done & (room < duration[-1]))
    if due < max(_NO_ACCIDENT / 2, _MATERIAL * len(log), 4 * still_open) or _has_deadline(log):
        return weight
    rooms = np.sort(room[done & (room < duration[-1])])
    at_risk = duration.searchsorted(rooms, "right") - rooms.searchsorted(rooms)
    # The shortest rooms are shared by too few cases to be trusted.
    hazard = np.append(0.0, np.cumsum(1 / np.maximum(at_risk, _NO_ACCIDENT)))
    weight[done] = np.exp(hazard[rooms.searchsorted(log.last[done])]).clip(max=_HEAVIEST)
    return weight


def _has_deadline(log: Log) -> bool:
    """Whether late cases are short because all must end by one date.

    Behind a filter, starts would thin out and yet go on to near the end, and endings would not
    surge at the last.
    """
    room, usual = log.watch.end, np.median(log.last[log.finished])
    before = min(3 * usual, room.max()) - usual
    latest, earlier = (room < usual).sum(), ((room >= usual) & (room < 3 * usual)).sum()
    surge = ((room - log.last)[log.finished] < room.max() / 10).mean() > 0.4
    return bool(surge or room.min() > usual / 1.5 or latest * before > 0.7 * earlier * usual)
