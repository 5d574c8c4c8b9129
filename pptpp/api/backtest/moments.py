"""Where cases are cut. Whether a moment is taken never depends on what came after it.

One event drawn from each case would leak: an early event is then likelier in a short case. So
every moment is a candidate, and each is kept by a coin of its own.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import check_duration
from pptpp.errors import Error
from pptpp.events import Log, clock

# Each cut holds a copy of some of its case, so cuts are worked through this many events at a time.
_CHUNK_EVENTS = 2_000_000


@dataclass(frozen=True)
class Moments:
    """Each of `nows`, on the log's clock; else each of `ages`; else just after each event.

    An age is a time from the case's start in the model's unit.
    """

    nows: tuple[Any, ...] = ()
    ages: tuple[float, ...] = ()

    @staticmethod
    def of(now: Any, age: Any, unit: str | None) -> "Moments":
        """Read a user's arguments, each of which is one value or several."""
        if now is not None and age is not None:
            raise Error("Give the moments to cut at with now or with age, and not both.")
        by_case = isinstance(now, pd.Series | Mapping)
        ages = sorted({check_duration(each, unit, "age") for each in _several(age, "age")})
        return Moments((now,) if by_case else _several(now, "now"), tuple(ages))

    def within(self, log: Log, factor: float) -> pd.DataFrame:
        """All cuts: the case's `index`, the cut's `number` in it, and `age` in the log's unit.

        `factor` turns the log's unit into the model's. Without time, an age counts events.
        """
        if not self.nows and not self.ages:
            return _after_events(numbered(log) if log.time is None else log)
        if log.time is None:
            raise Error("This log has no times, so it is cut after events. Leave out now and age.")
        cases = np.arange(len(log))
        columns = [log.elapsed(now) for now in self.nows]
        for age in self.ages:
            ages = np.full(len(log), age / factor)
            # On the clock's own ticks, an event at this very age is not lost to rounding.
            on_ticks = clock.since(clock.at(log, cases, ages), log.origin, log.unit)
            columns.append(on_ticks if log.dated else ages)
        table = np.stack(columns, axis=1)
        watched = log.finished[:, None] | (table <= log.watched[:, None])
        index, number = np.nonzero((table >= 0) & watched)
        return pd.DataFrame({"index": index, "number": number, "age": table[index, number]})


def numbered(log: Log) -> Log:
    """`log` with each event's number, from 1, as its time."""
    origin, watched = np.zeros(len(log)), log.lengths.astype(np.float64)
    plain: dict[str, Any] = {"unit": None, "utc_offset": None, "epoch": None}
    return replace(log, time=log.numbers, origin=origin, watched=watched, **plain)


def coins(ids: np.ndarray, numbers: np.ndarray | int, seed: int) -> np.ndarray:
    """A uniform number for each case id and number, whatever other cases there are."""
    keys = pd.util.hash_array(np.asarray(ids, dtype=object)) ^ np.uint64(seed)
    return pd.util.hash_array(pd.util.hash_array(keys) + np.uint64(numbers)) / 2.0**64


def events_by(log: Log, cuts: pd.DataFrame) -> np.ndarray:
    """How many events each cut's case has had, up to and including its age."""
    index, time = cuts["index"].to_numpy(), log.numbers if log.time is None else log.time
    # Complex numbers are sorted by the real part and then by the imaginary one.
    found = (log.case + 1j * time).searchsorted(index + 1j * cuts["age"].to_numpy(), "right")
    return found - log.offsets[index]


def copies(log: Log, cuts: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Log]]:
    """Some of `cuts` at a time, and a log with a copy of the case for each.

    If `cuts` has those columns, a copy has only the case's events from `first` to before `stop`.
    """
    cuts = cuts.assign(
        first=cuts.get("first", 0), stop=cuts.get("stop", log.lengths[cuts["index"]])
    )
    chunk = np.cumsum(cuts["stop"] - cuts["first"] + 1) // _CHUNK_EVENTS
    for _, part in cuts.groupby(chunk.to_numpy()):
        index, first, stop = (part[name].to_numpy() for name in ("index", "first", "stop"))
        cases = log.runs(index, log.offsets[index] + first, stop - first)
        whole = stop == log.lengths[index]
        watched = np.where(whole, cases.watched, cases.last)
        cases = replace(cases, finished=cases.finished & whole, watched=watched)
        ids = [f"{case}@{number}" for case, number in zip(cases.ids, part["number"], strict=True)]
        yield part, replace(cases, ids=np.array(ids, dtype=object), provenance=None, until=None)


def _after_events(log: Log) -> pd.DataFrame:
    """Events that tie give one cut, after the last of them, since `now` includes them all."""
    assert log.time is not None
    index, age = log.case, log.time
    number = np.arange(1, len(index) + 1) - log.offsets[index]
    cuts = pd.DataFrame({"index": index, "number": number, "age": age})
    if not log.opens_with_event:
        starts = pd.DataFrame({"index": np.arange(len(log)), "number": 0, "age": 0.0})
        cuts = pd.concat([starts, cuts])
    return cuts.drop_duplicates(["index", "age"], keep="last", ignore_index=True)


def _several(given: Any, name: str) -> tuple[Any, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (given,)
    if not (values := tuple(dict.fromkeys(given))):
        raise Error(f"{name} is an empty list. Give a moment to cut at, or leave it out.")
    return values
