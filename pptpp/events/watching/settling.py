"""From `read_log`'s options and the log's own shape to how each case was watched."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pptpp.errors import Error, quoted, suggestion
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.marks import spelling
from pptpp.events.provenance import Watch
from pptpp.events.splits import are_streams
from pptpp.events.values.table import names_in
from pptpp.events.watching import timeline
from pptpp.events.watching.lapses import find_lapses, lapsed
from pptpp.events.watching.selection import allow_for_selection, unwatched_time

# Fewer cases than this that can end may all fall silent at once.
_BUSY = 20


def settle(
    log: Log, *, stream: bool, until: Any = None, since: Any = None, finished: bool = False
) -> Log:
    """Set each case's watch, and whether it is finished. `log` has its closing marks already.

    `until` is None, "last", a time, or a Series of times by case.
    """
    to_last = is_last(until)
    if log.time is None and ((until is not None and not to_last) or since is not None):
        raise Error('this log has no times, so it has no since, and until can only be "last".')
    shared = not to_last and timeline.shares_clock(log)
    if to_last or (until is None and not log.closes and stream):
        log = replace(log, until="last", watch=Watch.until(log.last, 0 if to_last else math.inf))
    elif log.time is None:
        log = replace(log, until="last" if log.closes else None)
    elif until is not None:
        log = _until(log, until)
    if until is None and log.time is not None and (shared or stream):
        events, ago = timeline.pace(log)
        if not finished and len(log) > 1:
            timeline.refuse_strays(log, events, ago)
        if len(log) >= _BUSY or (stream and not log.closes):
            log = replace(log, watch=replace(log.watch, grace=timeline.longest_pause(log, ago)))
    log = _with_endings(log, stream, until is not None, finished, shared)
    began = None if since is None else _since(log, since)
    if began is not None and are_streams(log.lengths):
        log = replace(log, watch=replace(log.watch, unbroken=True))
    if shared and log.until != "last":
        return allow_for_selection(log, began)
    return replace(log, watch=replace(log.watch, begin=unwatched_time(log, began)))


def is_last(until: Any) -> bool:
    """Whether `until` stops each case at its last event."""
    return isinstance(until, str) and until.strip().casefold() == "last"


def _with_endings(log: Log, stream: bool, stopped: bool, finished: bool, shared: bool) -> Log:
    """`stopped` is whether `until` was given."""
    if finished or not (log.closes or stream or stopped or shared):
        return log
    by_events = isinstance(log.until, str)
    can_end = log.closes or not (stream or by_events or (stopped and not log.opens_with_event))
    log = replace(log, can_end=can_end).with_finished(log.closed)
    return lapsed(log, find_lapses(log)) if can_end and not log.closes else log


def _until(log: Log, until: Any) -> Log:
    by_case = isinstance(until, pd.Series | Mapping)
    end = log.elapsed(until, "until")
    # Adding and then subtracting an origin may round to just before the last event.
    end = np.where(
        (np.isnan(end) & log.closed) | np.isclose(end, log.last, 1e-12, 0), log.last, end
    )
    for case in np.flatnonzero(np.isnan(end))[:1]:
        raise Error(f"until gives no time for case {quoted(log.ids[case])}, which has not closed.")
    if (end < log.last).any():
        late = int((log.last - end).argmax())
        stop, event = (clock.written_at(log, late, time[late]) for time in (end, log.last))
        raise Error(
            f"until is {stop if by_case else until}, but case {quoted(log.ids[late])} has an event "
            f"after that, at {event}. until is when watching stopped, so it cannot come before an "
            "event. For the log as it stood at an earlier time, use log.split_at(time)."
        )
    if by_case:
        _refuse_rows_of_leaving(log, end)
    moment = None if by_case else clock.moments(log, [until], "until")[0]
    return replace(log, until=moment, watch=Watch.until(end, grace=0.0))


def _refuse_rows_of_leaving(log: Log, end: np.ndarray) -> None:
    """A row that only says that watching stopped would be learnt as an event."""
    size, at_end = len(log.marks), (end == log.last) & ~log.closed & (log.lengths > 0)
    leaving = np.bincount(log.last_mark[at_end], minlength=size)
    always = (leaving >= 5) & (leaving == np.bincount(log.mark, minlength=size))
    if log.closes and always.any():
        mark = quoted(log.marks[always.argmax()])
        raise Error(
            f"every {mark} falls just when its case's watch ends. If it only says that watching "
            f"stopped, give until={mark} (--until). If it finishes a case, add it to closing= "
            "(--closing)."
        )


def without_marks(log: Log, leaving: Sequence[str]) -> tuple[Log, pd.Series]:
    """`log` without the rows that only say when watching stopped, and that time for each case.

    A case that has no such row was watched up to the log's latest time.
    """
    if log.time is None:
        raise Error('this log has no times, so until can only be "last".')
    for mark in set(leaving).intersection(log.closing):
        raise Error(f"{quoted(mark)} cannot both finish a case (closing) and stop its watch.")
    gone = np.isin(log.marks, leaving)
    stops = np.isin(log.last_mark, np.flatnonzero(gone))
    end = clock.at(log, np.arange(len(log)), log.last)
    until = pd.Series(clock.shown(log, np.where(stops, end, log.latest)), log.ids)
    kept = log.keep(~gone[log.mark])
    marks = tuple(np.array(log.marks, dtype=object)[~gone])
    kept = replace(kept, mark=(np.cumsum(~gone) - 1)[kept.mark], marks=marks)
    kept = replace(kept, watched=kept.last)
    return kept.take((kept.lengths > 0) | (not log.opens_with_event)), until


def _since(log: Log, since: Any) -> Any:
    moment = clock.moments(log, [since], "since")[0]
    if (clock.since(moment, log.origin, log.unit) >= log.last).all():
        raise Error(f"since is {since}, and the log has no event after that.")
    return moment


def closing_marks(log: Log, closing: str | Iterable[str] | None) -> tuple[str, ...]:
    """The marks that a user gave as `closing`."""
    names = sorted(set(names_in(closing)))
    # An export of open cases has no closing mark yet, so only a slip in typing one is refused.
    others = set(log.marks).difference(names)
    for name in set(names).difference(log.marks):
        if any(part.strip() in log.marks for part in name.split(",")):
            raise Error(
                f"closing names the one mark {quoted(name)}, which the log lacks. Give several "
                "marks as a list, or after --closing with spaces between them."
            )
        if hint := suggestion(name, [mark for mark in others if _is_slip(name, mark)]):
            raise Error(f"closing names the mark {quoted(name)}, which the log lacks.{hint}")
    spelt = {spelling(name): name for name in names if len(name) > 1}
    for mark in sorted(mark for mark in others if spelling(mark) in spelt):
        raise Error(
            f"closing names {quoted(spelt[spelling(mark)])}, and the log also has {quoted(mark)}, "
            "whose cases would stay open for ever. Name both, or spell them alike in the log."
        )
    return tuple(names)


def _is_slip(typed: str, mark: str) -> bool:
    """Whether they differ only in capitals, the order of letters, or one letter more or less."""
    one, other = Counter(typed.casefold()), Counter(mark.casefold())
    extra = "".join(((one - other) + (other - one)).elements())
    return len(extra) <= 1 and not any(map(str.isdigit, extra)) and not typed[-1:].isdigit()
