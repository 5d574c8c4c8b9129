"""What did happen: a query's value on each case of a log."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pptpp.events import Log, read_log
from pptpp.query import QueryLike
from pptpp.query.compiling import as_query
from pptpp.query.recorded import Cases, Observed, decision_times, observe_cases
from pptpp.query.setting import Setting, settle_scope
from pptpp.query.syntax import tree


def observe(log: Any, query: QueryLike, *, now: Any = None, scope: str | None = None) -> pd.Series:
    """The value of `query` on each case of `log`, as a Series by case.

    A formula gives true or false. A term, or a summary of one, gives the term's value, with times
    in the log's unit and `inf` for never. The value is missing where an unfinished case has not
    decided it, where the condition fails, and where the case starts after `now`.

    The future is what came after `now`, a time or a Series of times by case. With no `now` it is
    the whole case.

    >>> log = read_log([[(0, "open"), (2, "close")], [(0, "open"), (9, "close")]], unit="h")
    >>> observe(log, "T(close) <= 4h").tolist()
    [True, False]
    >>> observe(log, "T(close)", now=3).tolist()
    [inf, 6.0]
    """
    if not isinstance(log, Log):
        log = read_log(log)
    record = Record.of(log, query, now=now, scope=scope)
    value = record.observed().value
    index = pd.Index(log.ids, name="case")
    series = pd.Series(value, index, name=str(record.query))
    if isinstance(record.query.subject, tree.Formula):
        return series.astype("boolean")
    if isinstance(record.query.subject, tree.MarkAt):
        shown = [log.marks[int(mark)] if np.isfinite(mark) else mark for mark in value]
        return pd.Series(shown, index, dtype=object, name=series.name)
    return series


@dataclass(frozen=True)
class Record:
    """A log's cases as one query counts them."""

    query: tree.Query
    setting: Setting
    cases: Cases
    started: np.ndarray  # bool[cases]: false where the case starts after `now`, or has no `now`
    origin: np.ndarray  # float64[cases]: from the case's start to where the query's clock starts

    @staticmethod
    def of(
        log: Log,
        query: QueryLike,
        *,
        now: Any = None,
        scope: str | None = None,
        other_marks: Iterable[str] = (),
    ) -> "Record":
        """`other_marks`, such as a model's, may be named although the log lacks them."""
        parsed = as_query(query)
        marks = list(dict.fromkeys([*log.marks, *other_marks]))
        timed = log.time is not None
        setting = Setting(parsed, marks, unit=log.unit, timed=timed, ends=True, owner="log")
        from_now = settle_scope(parsed, scope) == "future" and now is not None
        elapsed = np.zeros(len(log)) if now is None else log.elapsed(now)
        started = elapsed >= 0
        origin = np.where(started & from_now, elapsed, 0.0)

        case = log.case
        time = (log.numbers if log.time is None else log.time) - origin[case]
        counted = (time > 0) | (not from_now)
        lengths = np.bincount(case[counted], minlength=len(log))
        watched = np.maximum(log.watched - origin, 0.0)
        cases = Cases.of(log.mark[counted], time[counted], lengths, log.finished, watched)
        return Record(parsed, setting, cases, started, origin)

    def observed(self) -> Observed:
        """Each case's value, whether it is decided, and whether the condition held."""
        seen = observe_cases(self.query, self.setting, self.cases)
        value = np.where(self.started, seen.value, np.nan)
        return Observed(value, seen.decided & self.started, seen.given | ~self.started)

    def decided_at(self) -> np.ndarray:
        """The time from each case's start to when it decided the query; NaN if it has not.

        A finished case is known to be so at its last event. Without time, this counts events.
        """
        moment = self.origin + decision_times(self.query, self.setting, self.cases)
        return np.where(self.started, moment, np.nan)
