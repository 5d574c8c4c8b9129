"""What did happen: a query's value on each case of a log."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.calendars import calendar_in, facts_of
from pptpp.errors import quoted, suggestion
from pptpp.events import Log, read_log
from pptpp.events.zones import zone_of
from pptpp.query import Calendar, QueryLike
from pptpp.query.compiling import as_query
from pptpp.query.deadlines import Facts, attributes_in, dated_part, dates, faults, needs_facts
from pptpp.query.recorded import Cases, Observed, decision_times, observe_cases
from pptpp.query.selecting import meets
from pptpp.query.setting import Setting, settle_scope
from pptpp.query.syntax import tree
from pptpp.query.syntax.rules import limits_on, total_in
from pptpp.query.syntax.terms import tells_date


def observe(
    log: Any, query: QueryLike, *, now: Any = None, scope: str | None = None, calendar: Any = None
) -> Any:
    """The value of `query` on each case of `log`, as a Series by case.

    A formula gives true or false. A term, or a summary of one, gives the term's value, with times
    in the log's unit and `inf` for never. The value is missing where an unfinished case has not
    decided it, where the condition fails or the term is missing, and where the case starts after
    `now`. A total gives one number or truth, over the cases that had begun; NaN or None if one of
    them has not decided its part.

    The future is what came after `now`, a time or a Series of times by case. With no `now` it is
    the whole case. `calendar` has the working hours and holidays of `bd` and `bh`.

    >>> log = read_log([[(0, "open"), (2, "close")], [(0, "open"), (9, "close")]], unit="h")
    >>> observe(log, "T(close) <= 4h").tolist()
    [True, False]
    >>> observe(log, "T(close)", now=3).tolist()
    [inf, 6.0]
    """
    parsed = as_query(query)
    _check_observable(parsed)
    if not isinstance(log, Log):
        log = read_log(log, fields=fields_in(parsed), attributes=attributes_in(parsed))
    _check_facts(log, parsed)
    options = {"now": now, "scope": scope, "calendar": calendar_in(zone_of(log), calendar)}
    if total := total_in(parsed):
        return _total(Record.of(log, parsed.of_each(total), **options), parsed, total)
    record = Record.of(log, parsed, **options)
    value = record.observed().value
    index = pd.Index(log.ids, name="case")
    series = pd.Series(value, index, name=str(record.query))
    if isinstance(record.query.subject, tree.Formula):
        return series.astype("boolean")
    if isinstance(record.query.subject, tree.MarkAt):
        shown = [log.marks[int(mark)] if np.isfinite(mark) else mark for mark in value]
        return pd.Series(shown, index, dtype=object, name=series.name)
    if tells_date(parsed.subject):
        return pd.Series(
            dates(record.setting, record.cases.facts.zero, value), index, name=series.name
        )
    return series


def fields_in(query: tree.Query) -> list[str]:
    return list(dict.fromkeys(node.name for node in query.walk() if isinstance(node, tree.Field)))


def _check_observable(query: tree.Query) -> None:
    for part in query.parts():
        if part.plan:
            raise part.plan.error(
                "a log shows what did happen, and not what a plan would have done. Ask a model."
            )
    if isinstance(query.subject, tree.Contrast):
        raise query.error("observe takes one term or formula. Observe each side by itself.")


def _check_facts(log: Log, query: tree.Query) -> None:
    if (part := dated_part(query)) and log.time is not None and not log.dated:
        raise part.error("the log's times are plain numbers, and this needs dates.")
    for node in query.walk():
        if isinstance(node, tree.Attribute) and node.name not in log.attributes:
            hint = (
                suggestion(node.name, log.attributes) or " Read it with attributes= (--attributes)."
            )
            raise node.error(f"the log has no attribute {quoted(node.name)}.{hint}")


def _total(record: "Record", query: tree.Query, total: tree.Total) -> float | bool | None:
    """A case in which the term is missing adds nothing."""
    seen, setting = record.observed(), record.setting
    setting.check(query.subject)
    value = float(np.nansum(seen.value)) if seen.decided[record.started].all() else np.nan
    limits = [(sign, setting.amount(limit)) for sign, limit in limits_on(total, query.subject)]
    if not limits:
        return value
    return None if np.isnan(value) else bool(meets(np.array(value), limits))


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
        calendar: Calendar | None = None,
        facts: Facts | None = None,
    ) -> "Record":
        """`other_marks`, such as a model's, may be named although the log lacks them.

        `facts` stand in for the log's own dates and attributes.
        """
        parsed = as_query(query)
        marks = list(dict.fromkeys([*log.marks, *other_marks]))
        timed = log.time is not None
        setting = Setting(
            parsed,
            marks,
            unit=log.unit,
            timed=timed,
            ends=True,
            fields=log.field_kinds,
            calendar=calendar,
            owner="log",
        )
        from_now = settle_scope(parsed, scope) == "future" and now is not None
        elapsed = np.zeros(len(log)) if now is None else log.elapsed(now)
        started = elapsed >= 0
        origin = np.where(started & from_now, elapsed, 0.0)

        case = log.case
        time = (log.numbers if log.time is None else log.time) - origin[case]
        counted = (time > 0) | (not from_now)
        lengths = np.bincount(case[counted], minlength=len(log))
        watched = np.maximum(log.watched - origin, 0.0)
        fields = {name: values[counted] for name, values in log.fields.items()}
        if facts is None and needs_facts(parsed):
            facts = facts_of(log, origin, setting.calendar, attributes_in(parsed))
        cases = Cases.of(
            log.mark[counted], time[counted], lengths, log.finished, watched, fields, facts
        )
        return Record(parsed, setting, cases, started, origin)

    def observed(self) -> Observed:
        """Each case's value, whether it is decided, and whether the condition held."""
        seen = observe_cases(self.query, self.setting, self.cases)
        asked = self.started.copy()
        asked[list(faults(self.query, self.cases.facts))] = False
        return Observed(
            np.where(asked, seen.value, np.nan), seen.decided & asked, seen.given | ~asked
        )

    def decided_at(self) -> np.ndarray:
        """The time from each case's start to when it decided the query; NaN if it has not.

        A finished case is known to be so at its last event. Without time, this counts events.
        """
        moment = self.origin + decision_times(self.query, self.setting, self.cases)
        return np.where(self.started, moment, np.nan)
