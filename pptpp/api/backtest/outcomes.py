"""What followed each cut, and for how long it was watched."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from pptpp.api.backtest.moments import Moments, coins, copies, numbered
from pptpp.api.compile import record_for
from pptpp.api.observe import Record
from pptpp.errors import Error
from pptpp.events import Log, clock
from pptpp.learning import unit_factor
from pptpp.learning.fingerprints import seen_until
from pptpp.learning.reading import as_seen
from pptpp.protocol import Model
from pptpp.query import Compiled
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import speaks_of_time

Found = TypeVar("Found")
# The length of the watch is learnt from about this many cases at most.
_WATCHES = 100_000


class Shards(Protocol):
    """Runs `work` on each part of a log, here or on a cluster. No case lies in two parts."""

    def __call__(self, work: Callable[[Log], Found], /) -> list[Found]: ...


@dataclass(frozen=True)
class Question:
    """What is asked of which model, and at which moments.

    `learnt` has the fingerprints and the end of each log that a forecaster has learnt from.
    """

    model: Model
    query: tree.Query
    measure: str
    moments: Moments
    seed: int
    learnt: tuple[tuple[np.ndarray, float | None], ...] = ()

    @staticmethod
    def of(model: Model, compiled: Compiled, moments: Moments, seed: int) -> "Question":
        query = replace(compiled.query, scope=compiled.scope)
        return Question(model, query, compiled.measure, moments, seed)

    def factor(self, log: Log) -> float:
        """What turns the log's times into the model's. A model without a unit may ignore them."""
        return 1.0 if self.model.unit is None else unit_factor(self.model, log)

    def cuts(self, log: Log) -> pd.DataFrame:
        """All cuts of `log` (see `Moments.within`), and whether what follows each was `fitted`."""
        cuts = self.moments.within(log, self.factor(log))
        # Before its watch began, a case is in the log only for having lasted.
        cuts = cuts[cuts["age"] * (1 + 1e-9) >= log.watch.begin[cuts["index"]]]
        seen = np.full(len(log), -np.inf)
        for known, end in self.learnt:
            seen = np.maximum(seen, seen_until(log, known, end))
        return cuts.assign(fitted=cuts["age"] * (1 + 1e-9) < seen[cuts["index"]])

    @property
    def timed(self) -> bool:
        """Whether the query or the moments need a clock, and not just a count of events."""
        given = bool(self.moments.ages or self.moments.nows)
        return given or any(speaks_of_time(node) for node in self.query.walk())


@dataclass(frozen=True)
class Outcomes:
    """A row a cut, and a row a case on how long it was watched.

    `cuts` has the `case` and how many it `stands_for`; the cut's `number`, `age` and `now`; the
    `last_mark`, the number of `events` and the `silence` before it; and the `outcome`. It says
    whether a forecaster was `fitted` on that outcome, whether the query was `settled` before the
    cut, whether it is `decided`, and whether its condition was `given`. On one clock from the
    case's start it has the cut's `entry`, the `decision`, and the case's `limit` and `end`.

    `watches` has the `limit` of each watch, or NaN if it is only known to reach the case's `end`.
    `by_events` is whether the watch stopped at last events, and not at a time.
    """

    cuts: pd.DataFrame
    watches: pd.DataFrame
    by_events: bool


def gather(shards: Shards, question: Question, most: int | None) -> Outcomes:
    """The outcomes of all cuts, or of about `most` of them."""
    counts, live, sizes, found = zip(*shards(partial(_survey, question)), strict=True)
    if not sum(counts):
        raise Error(
            "No case was being watched at any of these moments, so there is nothing to cut."
        )
    stops = np.concatenate(found)
    until = stops.max() if len(stops) and _alike(stops) else None
    shares = 1.0 if most is None else most / (sum(live) or sum(counts)), _WATCHES / sum(sizes)
    parts = shards(partial(_observe, question, until, *shares))
    cuts = pd.concat([part.cuts for part in parts if len(part.cuts)] or [parts[0].cuts])
    if not len(cuts):
        raise Error(f"None of the {sum(counts):,} moments was drawn. Ask for more cuts.")
    cuts = cuts.sort_values(["case", "age", "number"], key=_natural, ignore_index=True)
    watches = pd.concat(part.watches for part in parts)
    return Outcomes(cuts, watches, any(part.by_events for part in parts))


def _natural(column: pd.Series) -> pd.Series:
    return column.str.rjust(column.str.len().max()) if column.name == "case" else column


def _survey(question: Question, log: Log) -> tuple[int, int, int, np.ndarray]:
    """The numbers of moments, of those that need a forecast, and of cases; and the first and last
    clock time at which watches stop.
    """
    log = as_seen(question.model, log)
    cuts = question.cuts(log)
    end = np.where(log.closed, log.lengths if log.time is None else log.last, np.inf)
    live = int((~cuts["fitted"] & (cuts["age"] < end[cuts["index"]])).sum())
    still = np.flatnonzero(~log.finished & (not _by_events(log)))
    stops = np.sort(clock.at(log, still, log.watched[still]))
    return len(cuts), live, len(log), np.concatenate([stops[:1], stops[-1:]])


def _by_events(log: Log) -> bool:
    return log.time is None or isinstance(log.until, str)


def _alike(stops: np.ndarray) -> bool:
    rounding = np.timedelta64(1, "ms") if stops.dtype.kind == "M" else 1e-9 * np.abs(stops).max()
    return bool(np.ptp(stops) <= rounding)


def _observe(
    question: Question, until: Any, share: float, watch_share: float, log: Log
) -> Outcomes:
    log = as_seen(question.model, log)
    factor = question.factor(log)
    cuts = question.cuts(log)
    cuts = cuts[coins(log.ids[cuts["index"]], cuts["number"].to_numpy(), question.seed) < share]
    counting = log.time is None or (_by_events(log) and not question.timed)
    end = log.lengths * 1.0 if counting else log.watched * factor
    limit = np.where(log.finished, np.nan, end)
    if until is not None:
        limit = np.maximum(clock.since(until, log.origin, log.unit) * factor, end)
    parts = [
        _followed(question, part, cases, counting).assign(
            case=log.ids[part["index"]], limit=limit[part["index"]], end=end[part["index"]]
        )
        for part, cases in copies(log, cuts)
    ]
    watches = pd.DataFrame({"limit": limit, "end": end})
    watches = watches[coins(log.ids, 0, question.seed ^ 1) < watch_share]
    return Outcomes(pd.concat(parts) if parts else cuts, watches, _by_events(log))


def _followed(question: Question, cuts: pd.DataFrame, cases: Log, counting: bool) -> pd.DataFrame:
    """`cases` holds a copy of the case for each cut. If `counting`, the clock counts events."""
    age, rows, model = cuts["age"].to_numpy(), np.arange(len(cuts)), question.model
    seen = age if cases.time is None else cases.cut(age).lengths.astype(np.float64)
    # Plain numbers from 0 pass through `now` unrounded, so the cut falls just where it should.
    plain, entry = numbered(cases), seen
    if cases.time is not None and not counting:
        factor = question.factor(cases)
        time, watched, entry = cases.time * factor, cases.watched * factor, age * factor
        plain = replace(plain, time=time, watched=watched, unit=model.unit)

    def record(log: Log) -> Record:
        now = pd.Series(entry, log.ids)
        return record_for(model, log, question.query, now=now)

    whole = record(plain)
    observed = whole.observed()
    outcome: Any = observed.value
    if question.measure == "mark":
        outcome = [cases.marks[int(mark)] if np.isfinite(mark) else mark for mark in outcome]
    last = np.append(cases.mark, -1)[
        np.where(seen > 0, cases.offsets[:-1] + seen - 1, -1).astype(int)
    ]
    now = None if cases.time is None else clock.at(cases, rows, age)
    if now is not None and cases.utc_offset is not None:
        now = pd.DatetimeIndex(now).tz_localize("UTC")
    columns = {
        "number": cuts["number"].to_numpy(),
        "age": age,
        "now": now,
        "last_mark": np.array([*cases.marks, ""], dtype=object)[last],
        "events": seen,
        "silence": entry - (seen if counting or cases.time is None else plain.cut(entry).last),
        "stands_for": cases.watch.weight,
        "outcome": pd.Series(outcome, dtype=object if question.measure == "mark" else float),
        "settled": record(plain.cut(entry)).observed().decided,
        "fitted": cuts["fitted"].to_numpy(),
        "decided": observed.decided,
        "given": observed.given,
        "entry": entry,
        "decision": np.maximum(whole.decided_at(), entry),
    }
    return pd.DataFrame(columns)
