"""What a total came to when it was counted from a past date, and since when that was known."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pptpp.api.compile import record_for
from pptpp.events import Log, clock
from pptpp.protocol import Model
from pptpp.query import Compiled

# The baseline looks back so many periods, and needs at least so many of them.
LAST_PERIODS, _FEWEST_PERIODS = 8, 2


@dataclass(frozen=True)
class PastTotals:
    """Totals of `query` over the cases of `log` that open up to `arrivals` after a date.

    Dates are clock times, and durations are in the log's unit. Watching stops at `end`.
    """

    model: Model
    log: Log
    query: Compiled
    arrivals: float
    end: Any
    _known: dict[Any, tuple[Any, float]] = field(default_factory=dict)

    def later(self, date: Any, duration: float) -> Any:
        """The date that lies `duration` after `date`."""
        return clock.after(self.log, date, duration)

    def elapsed(self, date: Any) -> np.ndarray:
        return clock.since(date, self.log.origin, self.log.unit)

    def written(self, date: Any) -> Any:
        """`date` as a user would give it."""
        return clock.written(self.log, date) if self.log.dated else float(date)

    def outcome(self, date: Any, known_by: Any = None) -> float:
        """The total from `date`; NaN if the log, or its part up to `known_by`, leaves it open."""
        if self.later(date, self.arrivals) > (self.end if known_by is None else known_by):
            return math.nan
        since, value = self._known.get(date, (None, math.nan))
        if since is not None and (known_by is None or since <= known_by):
            return value
        log = self.log.take(self.elapsed(self.later(date, self.arrivals)) >= 0)
        if known_by is not None:
            log = log.cut(clock.since(known_by, log.origin, log.unit))
        value = self._counted(log, date)
        if known_by is not None and not math.isnan(value):
            self._known[date] = known_by, value
        return value

    def last_periods(self, date: Any, step: float) -> np.ndarray:
        """The baseline's forecast at `date`: the totals from the last dates, `step` apart."""
        dates = [self.later(date, -back * step) for back in range(1, LAST_PERIODS + 1)]
        watched = np.flatnonzero(np.isfinite(begin := self.log.watch.begin))
        began = clock.at(self.log, watched, begin[watched]).min(initial=self.end)
        totals = np.array([self.outcome(each, date) for each in dates if each >= began])
        totals = totals[np.isfinite(totals)]
        return totals if len(totals) >= _FEWEST_PERIODS else np.array([math.nan])

    def _counted(self, log: Log, date: Any) -> float:
        now = None
        if self.query.scope != "case":
            # An arrival's times count from the date too, as if it had started then.
            wait, now = np.maximum(-clock.since(date, log.origin, log.unit), 0), self.written(date)
            time = np.asarray(log.time) + wait[log.case]
            origin = np.minimum(log.origin, date)
            log = replace(log, time=time, origin=origin, watched=log.watched + wait)
        options = {
            "now": now,
            "scope": self.query.scope,
            "calendar": self.query.graph.setting.calendar,
        }
        seen = record_for(self.model, log, self.query.query, **options).observed()
        return float(np.nansum(seen.value)) if seen.decided.all() else math.nan
