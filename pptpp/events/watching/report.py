"""What was settled about a log's watch, in words, for `inspect` and `fit`."""

import numpy as np

from pptpp.errors import quoted
from pptpp.events import clock
from pptpp.events.log import Log


def described(log: Log) -> dict[str, str]:
    """A line for the endings, and one for each other thing that was allowed for."""
    lines = {"endings": _endings(log)}
    begin, weight = log.watch.begin, log.watch.weight
    if (earlier := np.flatnonzero((begin > 0) & (begin < np.inf))).size:
        since = clock.written_at(log, earlier[0], begin[earlier[0]])
        lines["since"] = (
            f"watched from {since}; the earlier events of {len(earlier):,} cases are history, "
            "and not learnt from (if the log is whole, give its first day as since=)"
        )
    if headless := np.isinf(begin).sum():
        lines["beginnings"] = (
            f"{headless:,} cases seem to have begun before the export, and are not learnt from"
        )
    if (weight > 1).any():
        lines["selection"] = (
            f"only finished cases were exported; long ones count for more, to make up for about "
            f"{(weight - 1).sum():,.0f} that were open (if none was, give a much later until=)"
        )
    return lines


def _endings(log: Log) -> str:
    if not log.can_end:
        return "none: cases are watched for a while, and do not end"
    if log.finished.all() and not log.closes:
        return "all cases are finished"
    done, when = int(log.finished.sum()), ""
    if log.time is not None and done < len(log):
        still = np.flatnonzero(~log.finished)
        stops = {clock.written_at(log, case, log.watched[case]) for case in still[[0, -1]]}
        when = f" at {stops.pop()}" if len(stops) == 1 else ", each at its own time"
    rules = ["a closing mark"] * bool(log.closing) + ([log.finishing.text] if log.finishing else [])
    how = " or ".join(rules) or "their last mark and silence"
    return f"{done:,} finished by {how}, {len(log) - done:,} open{when}"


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
        f"{quoted(log.ids[log.case[first]])} with {then} after {closed}. A case whose last event "
        "is a closing mark is finished, and has no future. To ask whether such a case will go on, "
        "leave that mark out of closing= (--closing)."
    )
