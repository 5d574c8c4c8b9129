"""How a log was watched: when its cases began, when watching stopped, and what finishes a case."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pptpp.errors import Error, quoted, suggestion
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.values.table import names_in


def watch(log: Log, until: Any, closing: str | Iterable[str] | None, stream: bool) -> Log:
    """Set which cases are finished, and for how long the others were watched."""
    log = replace(log, closing=_closing(log, closing))
    if until is None and not log.closing and not stream:
        return log
    finished = log.closed if log.closing else np.zeros(len(log), dtype=bool)
    to_last = isinstance(until, str) and until.strip().casefold() == "last"
    if to_last or (until is None and (log.time is None or not log.closing)):
        return replace(log, until="last", finished=finished, can_end=bool(log.closing))
    if log.time is None:
        raise Error('This log has no times, so until can only be "last".')
    ends = clock.at(log, np.arange(len(log)), log.last)
    moment = ends.max() if until is None else clock.moments(log, [until], "until")[0]
    watched = clock.since(moment, log.origin, log.unit)
    if until is not None and (watched < log.last).any():
        late = int(ends.argmax())
        raise Error(
            f"until is {until}, but case {quoted(log.ids[late])} has an event after that, at "
            f"{clock.written(log, ends[late])}. until is when watching stopped, so it cannot come "
            "before an event. For the log as it stood at an earlier time, use log.split_at(time)."
        )
    return replace(
        log,
        until=None if until is None else moment,
        finished=finished,
        watched=np.where(finished, log.last, np.maximum(watched, log.last)),
        can_end=bool(log.closing) or (log.opens_with_event and not stream),
    )


def reopening(log: Log) -> str | None:
    """A warning if more than a stray case goes on after a closing mark."""
    if not log.closing:
        return None
    closes = np.isin(log.marks, log.closing)[log.mark]
    again = closes[:-1] & (log.case[:-1] == log.case[1:])
    cases = len(np.unique(log.case[1:][again]))
    if cases <= 0.01 * log.closed.sum():
        return None
    first = int(again.argmax())
    closed, then = (quoted(log.marks[mark]) for mark in log.mark[first : first + 2])
    return (
        f"Cases that go on after a closing mark: {cases:,}, such as "
        f"{quoted(log.ids[log.case[first]])} with {then} after {closed}. A case that has closed "
        "is taken to have no future, so to ask about such events, leave that mark out of closing= "
        "(--closing) and give until= (--until)."
    )


def _closing(log: Log, closing: str | Iterable[str] | None) -> tuple[str, ...]:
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
    return tuple(names)


def _is_slip(typed: str, mark: str) -> bool:
    """Whether they differ only in capitals, the order of letters, or one letter more or less."""
    one, other = Counter(typed.casefold()), Counter(mark.casefold())
    extra = "".join(((one - other) + (other - one)).elements())
    return len(extra) <= 1 and not any(map(str.isdigit, extra)) and not typed[-1:].isdigit()
