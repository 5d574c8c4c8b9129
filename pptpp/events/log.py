"""The log: the events of many cases, held as columns."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pptpp.display.markup import untypeset
from pptpp.errors import Error, quoted, suggestion
from pptpp.events import clock, splits, ties
from pptpp.events.fields import Kind, as_column, checked
from pptpp.events.provenance import Provenance, Watch
from pptpp.events.values.bins import sort_marks
from pptpp.events.values.table import as_text, names_in, to_arrow


class Finishing(Protocol):
    """A rule that says, from a case's events alone, whether it is finished."""

    @property
    def text(self) -> str:
        """The rule as its user wrote it."""

    def __call__(self, log: Log) -> np.ndarray:
        """bool [cases]."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """Cases of timed, marked events. Case `i` owns the events `offsets[i]:offsets[i + 1]`.

    Attributes:
        ids: each case's id as text, [cases].
        offsets: int64 [cases + 1].
        mark: each event's index into `marks`, [events].
        marks: the names of the marks, sorted; bins by their values.
        time: float64 [events], in `unit` from the case's start; None for marks alone.
        unit: the unit of `time`; None for plain numbers.
        origin: the clock time of each case's time 0: datetime64[us] for dates, else float64.
        utc_offset: timedelta64 [cases] if times carried offsets; `origin` is then in UTC.
        zone: the time zone that was given, or else one that has all the offsets that they had.
        epoch: the unit ("s", "ms", "us", "ns") if dates were written as numbers since 1970.
        opens_with_event: whether a case's first event is its start, so that its gap is not scored.
        finished: bool [cases], whether the case is known to have no further event.
        watched: float64 [cases], the time from its start to a finished case's last event, or to
            the end of an open case's watch.
        watch: from when and until when each case was watched.
        until: the clock time at which watching was said to stop, "last", or None.
        closing: the marks that finish a case.
        finishing: a rule by which other cases are finished.
        can_end: whether a model of this log should have endings.
        fields: per event, float64 with NaN for a number, and for a category an int64 index into
            its levels, with -1 for none.
        field_kinds: for each field, in their order, `float` or its levels.
        attributes: per case, float64 with NaN for numbers, and text with None for categories.
        pooled: the rare marks that were replaced by the mark `POOL`.
        dropped: how many bad rows were left out on request.
    """

    POOL = "(other)"

    ids: np.ndarray
    offsets: np.ndarray
    mark: np.ndarray
    marks: tuple[str, ...]
    time: np.ndarray | None
    unit: str | None
    origin: np.ndarray
    finished: np.ndarray
    watched: np.ndarray
    watch: Watch
    utc_offset: np.ndarray | None = None
    zone: str | None = None
    epoch: str | None = None
    opens_with_event: bool = True
    until: Any = None
    closing: tuple[str, ...] = ()
    finishing: Finishing | None = None
    can_end: bool = True
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    field_kinds: dict[str, Kind] = field(default_factory=dict)
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    pooled: tuple[str, ...] = ()
    dropped: int = 0
    provenance: Provenance | None = None

    @classmethod
    def from_arrays(
        cls,
        lengths: ArrayLike,
        mark: ArrayLike,
        marks: Sequence[str],
        time: ArrayLike | None = None,
        fields: Mapping[str, ArrayLike] | None = None,
        field_kinds: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> Log:
        """A log of events that are in order already, case after case, `lengths[i]` in case `i`.

        `marks` may come in any order; text stands for its characters. A field is a number unless
        `field_kinds` gives its levels. `others` are the log's other attributes. By default cases
        are numbered from 0, start at 0, and are finished; any that is not was watched up to its
        last event.

        >>> Log.from_arrays([2, 1], [0, 1, 0], ["open", "close"], [0.0, 3.0, 0.0]).watched
        array([3., 0.])
        """
        offsets = np.concatenate([[0], np.cumsum(np.asarray(lengths, dtype=np.int64))])
        cases = len(offsets) - 1
        times = None if time is None else np.asarray(time, dtype=np.float64)
        names, rank = sort_marks(marks)
        index = np.asarray(mark)
        if index.shape != (offsets[-1],) or (times is not None and times.shape != index.shape):
            raise Error(f"lengths add up to {offsets[-1]}, so mark and time must be that long.")
        if len(index) and not (
            index.dtype.kind in "iu" and 0 <= index.min() <= index.max() < len(rank)
        ):
            raise Error(f"mark must hold indices into marks, from 0 to {len(rank) - 1}.")
        values, kinds = checked(fields or {}, field_kinds or {}, len(index))
        ids = others.pop("ids") if "ids" in others else [str(i) for i in range(cases)]
        defaults: dict[str, Any] = {
            "unit": None,
            "origin": np.zeros(cases),
            "finished": np.full(cases, others.get("can_end", True)),
            "watched": _last(times, offsets),
        }
        log = cls(
            ids=np.asarray(ids, dtype=object),
            offsets=offsets,
            mark=rank[index] if len(index) else rank[:0],
            marks=tuple(names),
            time=times,
            watch=Watch.until(defaults["watched"]),
            fields=values,
            field_kinds=kinds,
            **defaults | others,
        )
        return log if times is None or not cases else log._watched_to_latest()

    def _watched_to_latest(self) -> Log:
        # Adding and then subtracting an origin may round to just before the last event.
        end = np.maximum(clock.since(self.latest, self.origin, self.unit), self.last)
        return replace(self, watch=Watch.until(np.where(self.finished, end, self.watched)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def lengths(self) -> np.ndarray:
        """The number of events in each case."""
        return np.diff(self.offsets)

    @property
    def case(self) -> np.ndarray:
        """The index of each event's case, [events]."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def numbers(self) -> np.ndarray:
        """Each event's number in its case, from 1, as float64 [events]."""
        return np.arange(1.0, len(self.mark) + 1) - np.repeat(self.offsets[:-1], self.lengths)

    @property
    def dated(self) -> bool:
        """Whether times are on the calendar."""
        return self.origin.dtype.kind == "M"

    @cached_property
    def last(self) -> np.ndarray:
        """The time of each case's last event; 0 for an empty case, or without time."""
        return _last(self.time, self.offsets)

    @property
    def latest(self) -> Any:
        """The clock time of the log's last event."""
        return clock.at(self, np.arange(len(self)), self.last).max()

    @property
    def last_mark(self) -> np.ndarray:
        """The index of each case's last mark; -1 for an empty case."""
        marks, filled = np.full(len(self), -1), self.lengths > 0
        marks[filled] = self.mark[self.offsets[1:][filled] - 1]
        return marks

    @property
    def closes(self) -> bool:
        """Whether the user has said what finishes a case: closing marks, or a rule."""
        return bool(self.closing or self.finishing)

    @property
    def closed(self) -> np.ndarray:
        """Whether each case's last event is a closing mark, or the rule holds of its events."""
        closed = np.array([*(name in self.closing for name in self.marks), False])[self.last_mark]
        if self.finishing and len(self.mark):
            closed |= self.finishing(self) & (self.lengths > 0)
        return closed

    @property
    def unwatched(self) -> np.ndarray:
        """How many of each case's waits began before its watch did, of one more than its events.

        They are history, and not scored. Which waits those are depends on the past alone, so the
        likelihood of the others is unbiased however the earlier cases came to be in the log. A
        stream also scores the wait that was under way, so that each of its later events counts.
        """
        begin = self.watch.begin
        if self.time is None or not begin.any():
            return np.zeros_like(self.lengths)
        under_way = begin > (self.watch.end if self.watch.unbroken else 0)
        return under_way + self._count(self.time < np.repeat(begin, self.lengths))

    @cached_property
    def gaps(self) -> np.ndarray:
        """The time before each event, since the last event or the case's start; 0 for a tie."""
        if self.time is None:
            raise Error("This log has no times, so it has no gaps.")
        return ties.gaps(self.time, self.offsets, self.origin)

    @property
    def scored_gaps(self) -> np.ndarray:
        """The gaps that a model explains: all but that of an event which opens its case."""
        return np.delete(self.gaps, self.offsets[:-1][(self.lengths > 0) & self.opens_with_event])

    @cached_property
    def resolution(self) -> float:
        """The clock's tick in `unit` if the log has ties, else 0."""
        if self.time is None or self.scored_gaps.all():
            return 0.0
        if not self.dated:
            return ties.tick_of_numbers(self.gaps, self.origin)
        return ties.tick_of_dates(clock.at(self, self.case, self.time)) / clock.ticks_in(self.unit)

    def to_frame(self) -> pd.DataFrame:
        """A row per event: `case`, `time` (on the log's own clock), `mark`, fields, attributes."""
        case = self.case
        columns: dict[str, Any] = {"case": self.ids[case]}
        if self.time is not None:
            columns["time"] = clock.shown(self, clock.at(self, case, self.time))
        columns["mark"] = np.array(self.marks, dtype=object)[self.mark]
        for name, kind in self.field_kinds.items():
            columns.setdefault(name, as_column(self.fields[name], kind))
        for name, values in self.attributes.items():
            columns.setdefault(name, values[case])
        return pd.DataFrame(columns)

    def take(self, indices: ArrayLike) -> Log:
        """The cases at these positions, or where a boolean mask is true. `marks` stays whole."""
        wanted = np.atleast_1d(indices)
        cases = np.flatnonzero(wanted) if wanted.dtype == bool else wanted.astype(np.int64)
        cases = np.where(cases < 0, cases + len(self), cases)
        first = self.offsets[cases]
        return self.runs(cases, first, self.offsets[cases + 1] - first)

    def select(self, ids: str | Iterable[Any]) -> Log:
        """The cases with these ids, in this order."""
        wanted = names_in(ids)
        found = pd.Index(self.ids).get_indexer(wanted)
        if (found < 0).any():
            name = wanted[found.argmin()]
            raise Error(f"The log has no case {quoted(name)}.{suggestion(name, self.ids[:10_000])}")
        return self.take(found)

    def elapsed(self, now: Any = None, name: str = "now") -> np.ndarray:
        """The time from each case's start to `now`, in `unit`; negative if the case starts later.

        `now` is a time on the log's clock, or a Series of them by case id, which gives NaN for a
        case that it lacks. None means the end of watching. Errors call it `name`.
        """
        if self.time is None:
            if now is not None:
                raise Error("This log has no times, so it cannot be cut at a time `now`.")
            return np.zeros(len(self))
        if now is None:
            return self.watch.end
        if not isinstance(now, pd.Series | Mapping):
            return clock.since(clock.moments(self, [now], name)[0], self.origin, self.unit)
        given = pd.Series(now).dropna()
        index = pd.Index(as_text(to_arrow(given.index)).to_pylist())
        if index.has_duplicates:
            raise Error(f"{name} gives two times for case {quoted(index[index.duplicated()][0])}.")
        row = index.get_indexer(self.ids)
        known = row >= 0
        elapsed = np.full(len(self), np.nan)
        if known.any():
            moments = clock.moments(self, given, name)[row[known]]
            elapsed[known] = clock.since(moments, self.origin[known], self.unit)
        return elapsed

    def cut(self, elapsed: ArrayLike) -> Log:
        """What was known of each case `elapsed` after its start, an event at that moment included.

        A case is finished only if it is `closed` by its events up to then. One whose `elapsed` is
        negative or NaN stays in the log, with no events.
        """
        moment = np.broadcast_to(np.asarray(elapsed, dtype=np.float64), len(self))
        times = np.zeros(len(self.mark)) if self.time is None else self.time
        past = self.keep(times <= np.repeat(moment, self.lengths))
        watch = replace(self.watch, end=np.fmax(moment, 0.0), grace=math.inf, lapses=None)
        return replace(past, watch=watch, until=None).with_finished(past.closed)

    def with_finished(self, finished: np.ndarray) -> Log:
        """The log in which these cases are finished, and the others open to their watch's end."""
        watched = np.where(finished, self.last, self.watch.end)
        return replace(self, finished=finished, watched=watched)

    def keep(self, events: np.ndarray) -> Log:
        """The same cases, with only the events where this mask is true."""
        return self._with_events(events, np.concatenate([[0], np.cumsum(self._count(events))]))

    def _with_events(self, events: np.ndarray, offsets: np.ndarray) -> Log:
        return replace(
            self,
            offsets=offsets,
            mark=self.mark[events],
            fields={name: values[events] for name, values in self.fields.items()},
            time=None if self.time is None else self.time[events],
        )

    def split(self, fractions: Sequence[float] = (0.8, 0.2), seed: int = 0) -> tuple[Log, ...]:
        """Deal whole cases at random into parts of these shares, none of them empty."""
        return tuple(self.take(part) for part in splits.deal(len(self), fractions, seed))

    def split_at(self, moment: Any) -> tuple[Log, Log]:
        """The log as an export at `moment` would have shown it, and the cases that start later.

        That a case had no later event is itself knowledge of the future, so an earlier case is
        finished only if it was `closed`. A model learns other endings from silence.

        Where the log is one long sequence, or a few, the second part also has those that go on:
        whole, with their events up to `moment` as history, which is read and not scored.

        >>> stream = Log.from_arrays([5], [0] * 5, ["quake"], [0, 1, 2, 3, 4], can_end=False)
        >>> past, later = stream.split_at(2.5)
        >>> past.lengths, later.lengths, later.unwatched
        (array([3]), array([5]), array([3]))
        """
        if self.time is None:
            raise Error("This log has no times, so it can only be split by case.")
        cut = clock.moments(self, [moment], "The time of the split")[0]
        elapsed = clock.since(cut, self.origin, self.unit)
        begun = elapsed >= 0
        if not begun.any():
            first = clock.written(self, self.origin.min())
            raise Error(f"No case had started by {moment}: the first starts at {first}.")
        horizon = np.where(self.closed, elapsed, np.minimum(elapsed, self.watch.end))
        until = cut if self.until is None else self.until
        until = until if isinstance(until, str) else min(cut, until)
        known = self.cut(horizon)
        past = replace(known, until=until, watch=replace(known.watch, grace=0.0)).take(begun)
        if not splits.streams_go_on(self.lengths, known.lengths, begun):
            return past, self.take(~begun)
        # An event at the very moment is in the first part, so the watch begins just after it.
        begin = np.maximum(self.watch.begin, np.nextafter(elapsed, np.inf))
        later = replace(self, watch=replace(self.watch, begin=begin, unbroken=True))
        return past, later.take(elapsed < np.where(self.closed, self.last, self.watch.end))

    def windows(self, events: int) -> Log:
        """Cut long cases into consecutive windows of `events` events, each a case of its own.

        Every gap is scored exactly once. Where cases open with an event, a window opens with the
        last event of the window before it; otherwise it starts at the time of that event.
        """
        overlap = int(self.opens_with_event and self.time is not None)
        case, number, first, lengths = splits.windows(self.offsets, events, overlap)
        if self.finishing and number.any():
            raise Error("finished= judges whole cases, so this log cannot be cut into windows.")
        cut, shift = self.runs(case, first, lengths), np.zeros(len(case))
        if self.time is not None:
            shift[number > 0] = self.time[first[number > 0] - 1 + overlap]
        final = first + lengths == self.offsets[case + 1]
        names = zip(cut.ids, number + 1, final & (number == 0), strict=True)
        cut = replace(
            cut,
            ids=np.array([name if whole else f"{name}/{k}" for name, k, whole in names], object),
            time=None if cut.time is None else cut.time - np.repeat(shift, lengths),
            origin=clock.at(self, case, shift),
            finished=cut.finished & final,
            until=self.until if final.all() else "last",
        )
        begin = np.maximum(cut.watch.begin - shift, 0.0)
        watch = replace(
            cut.watch, begin=begin, end=np.where(final, cut.watch.end - shift, cut.last)
        )
        return replace(cut, watched=np.where(final, cut.watched - shift, cut.last), watch=watch)

    def runs(self, cases: np.ndarray, first: np.ndarray, lengths: np.ndarray) -> Log:
        """A case for each of `cases`, with `lengths` events from the event `first` on."""
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        events = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], lengths)
        return replace(
            self._with_events(events, offsets),
            ids=self.ids[cases],
            origin=self.origin[cases],
            utc_offset=None if self.utc_offset is None else self.utc_offset[cases],
            finished=self.finished[cases],
            watched=self.watched[cases],
            watch=self.watch.take(cases),
            attributes={name: values[cases] for name, values in self.attributes.items()},
        )

    def _count(self, flags: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.offsets))

    def __repr__(self) -> str:
        sizes = {"case": len(self), "event": len(self.mark), "mark": len(self.marks)}
        parts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in sizes.items()]
        if self.fields:
            parts.append(f"{len(self.fields)} field{'s' * (len(self.fields) != 1)}")
        parts.append("no time" if self.time is None else f"time in {self.unit or 'plain numbers'}")
        if self.can_end and not self.finished.all():
            parts.append(f"{(~self.finished).sum():,} open")
        if self.dropped:
            parts.append(f"{self.dropped:,} bad row{'s' * (self.dropped != 1)} dropped")
        return f"<Log: {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        head = self.take(np.arange(min(len(self), 8))).to_frame().head(8)
        table = head.to_html(index=False, border=0)
        return untypeset(f"<p><b>{html.escape(repr(self)[1:-1])}</b></p>{table}")


def _last(time: np.ndarray | None, offsets: np.ndarray) -> np.ndarray:
    if time is None or not len(time):
        return np.zeros(len(offsets) - 1)
    return np.where(offsets[1:] > offsets[:-1], time.take(offsets[1:] - 1), 0.0)
