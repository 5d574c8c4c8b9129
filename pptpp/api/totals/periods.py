"""Lengths of time from `now`, and a total's window split into periods."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pptpp.api.calendars import facts_of
from pptpp.engines.joint import Summand
from pptpp.errors import Error
from pptpp.events import Log, clock
from pptpp.query import Compiled
from pptpp.query.deadlines import reach
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.building import as_deadline
from pptpp.query.syntax.terms import on_calendar
from pptpp.query.windows import window_of, with_window

MOST_PERIODS = 400


@dataclass(frozen=True)
class Ruler:
    """Measures from `now`, as `Facts.zero` has it, in the unit and calendar of a `setting`."""

    setting: Setting
    now: float

    def length(self, deadline: tree.Deadline) -> float:
        """How far `deadline` lies from now."""
        if isinstance(deadline, tree.CaseSpan):
            raise Error(f"{deadline} differs by case, and a total needs one window for all.")
        if on_calendar(deadline) and math.isnan(self.now):
            raise Error(f"{deadline} needs a log with dates, and one `now` for all its cases.")
        self.setting.check(deadline)
        start = np.array([self.now])
        return float(np.ravel(reach(self.setting, deadline, start, np.ones(1)).value)[0])


def ruler_for(query: Compiled, log: Log, now: Any) -> Ruler:
    """The ruler from `now`, a clock time of `log` or None."""
    setting = query.graph.setting
    if now is None or not log.dated:
        return Ruler(setting, math.nan)
    first = log.take(0)
    elapsed = clock.since(now, first.origin, log.unit)
    return Ruler(setting, float(facts_of(first, elapsed, setting.calendar).zero[0]))


def duration_of(given: Any, name: str) -> tree.Constant:
    """A duration as a query would have it. A plain number is in the model's unit."""
    try:
        found = None if isinstance(given, bool) else as_deadline(given)
    except Error:
        found = None
    if not (isinstance(found, tree.Constant) and 0 < found.amount < np.inf):
        raise Error(f'{name} is a length of time, such as "1w" or "3mo", not {given!r}.')
    return tree.Constant(found.amount, found.unit or "t")


def by_period(
    each: Compiled, every: Any, ruler: Ruler, compiled: Callable[[tree.Query], Any]
) -> Summand:
    """`each` for every period of its window, of which the last may be short.

    A period gets what the term gains in it. A formula that holds until something happens, such as
    `T(end) > 4w`, is a level instead, and is counted at each period's end.
    """
    if each.scope == "case":
        raise Error("every splits the time from now, and this query counts from each case's start.")
    for node in each.query.subject.walk():
        if isinstance(node, tree.Aggregate) and node.how != "sum":
            raise node.error(
                f"every splits what adds up over time, and {node.how}(…) does not. Use sum(…), or "
                "count with a filter, as in N(pay[amount > 100], 4w)."
            )
    window, step = window_of(each.query), duration_of(every, "every")
    whole = ruler.length(window)
    ends = (tree.Constant(step.amount * count, step.unit) for count in itertools.count(1))
    inside = itertools.takewhile(lambda end: ruler.length(end) < whole * (1 - 1e-9), ends)
    windows = [*itertools.islice(inside, MOST_PERIODS), window]
    if len(windows) > MOST_PERIODS:
        raise Error(f"{window} has over {MOST_PERIODS} periods of {step}. Take longer ones.")
    queries = tuple(compiled(with_window(each.query, end)) for end in windows)
    plain = compiled(with_window(each.query, "1t")).graph
    level = each.measure == "truth" and plain.follow([0], [2.0], True)[1] == 1
    return Summand(queries, tuple(map(ruler.length, windows)), not level)
