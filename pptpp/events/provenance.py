"""Where a log came from: how it was written there, and how its cases were watched."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa


@dataclass(frozen=True, eq=False)
class Sample:
    """The unused `columns` of a source's first rows, by case and time, with their ids and marks."""

    ids: np.ndarray
    mark: np.ndarray
    columns: pa.Table


@dataclass(frozen=True)
class Provenance:
    """What `read_log` understood of its source, for `inspect` to show and a model to repeat.

    `options` are the keywords that it was given, and `settled` those that would have named what
    it found by itself. `available` are all the columns of the source, and `unused` those that
    play no part. `encoding` is that of a text file. In a `sparse` source, each event lists its own
    values.
    """

    source: str
    columns: Mapping[str, str | None]
    time_format: str | None
    notes: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    settled: Mapping[str, Any] = field(default_factory=dict)
    available: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    encoding: str | None = None
    sparse: bool = False
    sample: Sample | None = None


@dataclass(frozen=True, eq=False)
class Watch:
    """From when and until when each case was watched, in the log's unit from the case's start.

    It is settled once, for the whole log, and every part of the log keeps it.

    Attributes:
        begin: [cases]; 0 for a case seen from its start, inf for one whose start is missing.
        end: [cases], also for a case that had finished before. It is the default `now`.
        weight: [cases], how many cases each stands for; above 1 where the like were left out.
        grace: how far `now` may pass `end`: 0 if the end was given.
        lapses: if silence decided which cases are finished, the rule (see `watching.lapses`).
        unbroken: whether the wait that was under way at `begin` is scored, as a stream's is.
    """

    begin: np.ndarray
    end: np.ndarray
    weight: np.ndarray
    grace: float = math.inf
    lapses: Mapping[str, float] | None = None
    unbroken: bool = False

    @classmethod
    def until(cls, end: np.ndarray, grace: float = math.inf) -> "Watch":
        """Every case, watched from its start to `end`."""
        return cls(np.zeros(len(end)), end, np.ones(len(end)), grace)

    @property
    def only_lapsed(self) -> bool:
        """Whether cases were watched to a given end, and only their silence shows any as over."""
        return self.lapses is not None and self.grace == 0

    def take(self, cases: np.ndarray) -> "Watch":
        """The watch of the cases at these indices."""
        return replace(
            self, begin=self.begin[cases], end=self.end[cases], weight=self.weight[cases]
        )
