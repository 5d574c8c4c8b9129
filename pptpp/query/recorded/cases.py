"""Recorded cases, as one query counts them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pptpp.query.deadlines import Facts


@dataclass(frozen=True)
class Cases:
    """Case `i` owns the events `begin[i]:stop[i]`. Times count from where the query does."""

    mark: np.ndarray  # int[events], indices into the setting's marks
    time: np.ndarray  # float64[events]
    case: np.ndarray  # int[events], ascending
    begin: np.ndarray
    stop: np.ndarray
    finished: np.ndarray  # bool[cases]
    watched: np.ndarray  # float64[cases]: nothing else has happened up to this time
    fields: Mapping[str, np.ndarray]  # by event, as the setting's kinds have them
    facts: Facts

    @staticmethod
    def of(
        mark: np.ndarray,
        time: np.ndarray,
        lengths: np.ndarray,
        finished: np.ndarray,
        watched: np.ndarray,
        fields: Mapping[str, np.ndarray] | None = None,
        facts: Facts | None = None,
    ) -> "Cases":
        stop, case = np.cumsum(lengths), np.repeat(np.arange(len(lengths)), lengths)
        facts = facts or Facts(np.full(len(lengths), np.nan))
        return Cases(mark, time, case, stop - lengths, stop, finished, watched, fields or {}, facts)

    def time_at(self, event: np.ndarray) -> np.ndarray:
        """The time of one event of each case; 0 where the case has no such event."""
        there = (self.begin <= event) & (event < self.stop)
        return np.append(self.time, 0.0)[np.where(there, event, -1).astype(np.int64)]

    @property
    def last(self) -> np.ndarray:
        return self.time_at(self.stop - 1)

    def how_many(self, flags: np.ndarray) -> np.ndarray:
        """For each case, the number of its events where `flags` is true."""
        before = np.append(0, np.cumsum(flags))
        return before[self.stop] - before[self.begin]

    def as_of(self, moment: np.ndarray) -> "Cases":
        """What was known of each case at its `moment`."""
        stop = self.begin + self.how_many(self.time <= moment[self.case])
        finished = self.finished & (stop == self.stop)
        return replace(self, stop=stop, finished=finished, watched=moment)
