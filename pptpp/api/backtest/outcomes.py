"""What followed each cut, and for how long it was watched."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from pptpp.api.backtest.moments import Moments, coins, copies, events_by, numbered
from pptpp.api.calendars import facts_of
from pptpp.api.compile import record_for
from pptpp.api.observe import Record
from pptpp.errors import Error
from pptpp.events import Log, clock
from pptpp.learning import unit_factor
from pptpp.learning.fingerprints import seen_until
from pptpp.learning.reading import as_seen
from pptpp.protocol import Model
from pptpp.query import Calendar, Compiled
from pptpp.query.deadlines import Facts, attributes_in, faults, needs_facts
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import speaks_of_time

Found = TypeVar("Found")
# The length of the watch is learnt from about this many cases at most.
_WATCHES = 100_000
# An outcome is sought in so many events after its cut, and then in so many times more.
_REACH, _FURTHER = 32, 4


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
    calendar: Calendar
    learnt: tuple[tuple[np.ndarray, float | None], ...] = ()

    @staticmethod
    def of(model: Model, compiled: Compiled, moments: Moments, seed: int) -> "Question":
        query = replace(compiled.query, scope=compiled.scope)
        # A date is scored as the time until it.
        query = query.mapped(
            lambda node: replace(node, dated=False) if isinstance(node, tree.Time) else node
        )
        return Question(
            model, query, compiled.measure, moments, seed, compiled.graph.setting.calendar
        )

    def facts(self, log: Log, age: Any) -> Facts:
        """The dates and attributes that the query reads, of cases that are cut at `age`."""
        elapsed = 0.0 if self.query.scope == "case" else age
        return facts_of(log, elapsed, self.calendar, attributes_in(self.query))

    def factor(self, log: Log) -> float:
        """What turns the log's times into the model's. A model without a unit may ignore them."""
        return 1.0 if self.model.unit is None else unit_factor(self.model, log)

    def cuts(self, log: Log) -> pd.DataFrame:
        """All cuts of `log` (see `Moments.within`), and whether what follows each was `fitted`."""
        cuts = self.moments.within(log, self.factor(log))
        # Before its watch began, a case is in the log only for having lasted.
        cuts = cuts[cuts["age"] * (1 + 1e-9) >= log.watch.begin[cuts["index"]]]
        unfit = faults(self.query, self.facts(log, 0.0))
        if unfit and len(unfit) == len(log):
            raise Error(f"No case can be asked this. The first: {unfit[0]}")
        cuts = cuts[~cuts["index"].isin(unfit)]
        seen = np.full(len(log), -np.inf)
        for known, end in self.learnt:
            seen = np.maximum(seen, seen_until(log, known, end))
        return cuts.assign(fitted=cuts["age"] * (1 + 1e-9) < seen[cuts["index"]])

    def reads_the_past(self, log: Log) -> bool:
        """Whether the query, or the formula that finishes a case, counts events before the cut."""
        formulas = log.finishing, self.model.conventions.finishing
        return self.query.scope == "case" or any(each is not None for each in formulas)

    @property
    def timed(self) -> bool:
        """Whether the query or the moments need a clock, and not just a count of events."""
        given = bool(self.moments.ages or self.moments.nows)
        return given or any(speaks_of_time(node) for node in self.query.walk())


@dataclass(frozen=True)
class Outcomes:
    """A row a cut, and a row a case on how long it was watched.

    `cuts` has the `case` and how many it `stands_for`; the cut's `number`, `age` and `now`; the
    `last_mark`, the number of `events`, their mean `size` and the `silence` before it; and the
    `outcome`. It says whether a forecaster was `fitted` on that outcome, whether the query was
    `settled` before the cut, whether it is `decided`, and whether its condition was `given` and its
    term had a value. On one clock from the case's start it has
    the cut's `entry`, the `decision`, and the case's `limit` and `end`.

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
    if len(cuts):
        index = cuts["index"].to_numpy()
        cuts = _followed(question, log, cuts.reset_index(drop=True), counting)
        cuts = cuts.assign(case=log.ids[index], limit=limit[index], end=end[index])
    watches = pd.DataFrame({"limit": limit, "end": end})
    watches = watches[coins(log.ids, 0, question.seed ^ 1) < watch_share]
    return Outcomes(cuts, watches, _by_events(log))


def _followed(question: Question, log: Log, cuts: pd.DataFrame, counting: bool) -> pd.DataFrame:
    """The columns of `Outcomes.cuts` that differ by cut. If `counting`, the clock counts events."""
    index, age, events = cuts["index"].to_numpy(), cuts["age"].to_numpy(), events_by(log, cuts)
    # Plain numbers from 0 pass through `now` unrounded, so the cut falls just where it should.
    plain, entry = numbered(log), events.astype(np.float64)
    if log.time is not None and not counting:
        factor = question.factor(log)
        time, watched, entry = log.time * factor, log.watched * factor, age * factor
        plain = replace(plain, time=time, watched=watched, unit=question.model.unit)
    assert plain.time is not None
    cuts, record = cuts.assign(events=events, entry=entry), partial(_record, question, log)
    if not question.reads_the_past(log):
        cuts = _up_to_the_decision(record, plain, cuts)
    found = pd.concat(_judged(record, part, cases) for part, cases in copies(plain, cuts))
    if question.measure == "mark":
        marks = [log.marks[int(mark)] if np.isfinite(mark) else mark for mark in found["outcome"]]
        found["outcome"] = pd.Series(marks, dtype=object)
    last = np.where(events > 0, log.offsets[index] + events - 1, -1)
    now = None if log.time is None else clock.at(log, index, age)
    if now is not None and log.utc_offset is not None:
        now = pd.DatetimeIndex(now).tz_localize("UTC")
    return found.join(cuts[["number", "age", "fitted", "events", "entry"]]).assign(
        now=now,
        last_mark=np.array([*log.marks, ""], dtype=object)[np.append(log.mark, -1)[last]],
        silence=entry - np.append(plain.time, 0.0)[last],
        size=_mean_so_far(question.query, log)[last],
        stands_for=log.watch.weight[index],
    )


def _record(question: Question, log: Log, cuts: pd.DataFrame, cases: Log) -> Record:
    """The query on `cases`, the plain copies for `cuts`, whose dates are in `log`."""
    query, calendar, facts = question.query, question.calendar, None
    if needs_facts(query):
        index, age = cuts["index"].to_numpy(), cuts["age"].to_numpy()
        facts = question.facts(log.runs(index, 0 * index, 0 * index), age)
    now = pd.Series(cuts["entry"].to_numpy(), cases.ids)
    return record_for(question.model, cases, query, now=now, calendar=calendar, facts=facts)


def _up_to_the_decision(
    record: Callable[[pd.DataFrame, Log], Record], log: Log, cuts: pd.DataFrame
) -> pd.DataFrame:
    """`cuts` with a `first` and a `stop`, between which lie the events that decide each.

    The cuts of a long case then cost no more than those of a short one.
    """
    events, lengths = cuts["events"].to_numpy(), log.lengths[cuts["index"]]
    cuts = cuts.assign(first=(events - 1).clip(0), stop=lengths)
    reach, undecided = _REACH, np.ones(len(cuts), dtype=bool)
    while (undecided := undecided & (events + reach < lengths)).any():
        for part, cases in copies(log, cuts.assign(stop=events + reach)[undecided]):
            decided = part[record(part, cases).observed().decided]
            cuts.loc[decided.index, "stop"], undecided[decided.index] = decided["stop"], False
        reach *= _FURTHER
    return cuts


def _judged(
    record: Callable[[pd.DataFrame, Log], Record], cuts: pd.DataFrame, cases: Log
) -> pd.DataFrame:
    """What the query makes of `cases`, the copies for `cuts`."""
    entry, whole = cuts["entry"].to_numpy(), record(cuts, cases)
    observed = whole.observed()
    columns = {
        "outcome": observed.value,
        "settled": record(cuts, cases.cut(entry)).observed().decided,
        "decided": observed.decided,
        "given": observed.given,
        "decision": np.maximum(whole.decided_at(), entry),
    }
    return pd.DataFrame(columns, cuts.index)


def _mean_so_far(query: tree.Query, log: Log) -> np.ndarray:
    """After each event, and then for none, its case's mean of the first number that the query
    sums or takes; else -inf.
    """
    names = [node.field.name for node in query.walk() if isinstance(node, tree.Aggregate)]
    if not names or log.field_kinds.get(names[0]) is not float:
        return np.full(len(log.mark) + 1, -np.inf)
    values = pd.Series(log.fields[names[0]])
    sums, counts = (each.groupby(log.case).cumsum() for each in (values.fillna(0), values.notna()))
    return np.append((sums / counts).fillna(-np.inf), -np.inf)
