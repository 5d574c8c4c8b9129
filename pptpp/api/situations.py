"""From a user's history, `now` and attributes to where each case stands."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pptpp.errors import Error, quoted
from pptpp.events import Log, clock, history_log, read_log
from pptpp.events.read.formats import is_table
from pptpp.learning import unreadable
from pptpp.protocol import FEW_CASES, Model, Sites

CLOSED = "The case has closed, so it is taken to have no further events."


@dataclass(frozen=True)
class OneCase:
    """A case of a log, to be answered as a single history; `now` defaults as for the whole log."""

    log: Log
    id: str


@dataclass(frozen=True)
class Situation:
    """Cases cut at their `now`, which `elapsed` gives on the log's clock (NaN: the last event).

    `shown` is each `now` as the user would write it. `errors` holds, by index, why a case has no
    answer. A `single` history gets an answer, and not a table.
    """

    model: Model
    sites: Sites
    log: Log
    elapsed: np.ndarray
    shown: list[Any]
    errors: dict[int, str]
    attributes: Mapping[str, Any] | None
    single: bool

    @property
    def starts(self) -> tuple[float, ...]:
        """For a new case without a date, the calendar times at which it may start."""
        new = self.single and not (len(self.log.mark) or self.log.dated or self.elapsed[0] > 0)
        plain = self.sites.timed and not (self.sites.latent or self.sites.priors)
        return self.model.conventions.starts if new and plain else ()

    def notes(self, case: int) -> tuple[str, ...]:
        """What a reader of the case's answers might not expect."""
        conventions, notes = self.model.conventions, []
        if self.log.finished[case]:
            return (CLOSED,)
        if self.sites.timed and conventions.dated and not (self.log.dated or self.starts):
            end = pd.Timestamp(conventions.origin, unit="s")
            notes.append(f"No date was given, so the case starts as the log ended: {end:%a %F %R}.")
        if 0 < conventions.cases < FEW_CASES and not self.log.lengths[case]:
            notes.append(
                f"This is from the very start of a case, and the model has seen only "
                f"{conventions.cases}. To continue a stream, give it as the history (--log)."
            )
        return tuple(notes)


def as_log(model: Model, source: Any) -> Log:
    """`source` itself, or what it holds when read as the model's training log was."""
    return source if isinstance(source, Log) else read_log(source, **model.conventions.reading)


def situate(
    model: Model, sites: Sites, history: Any, now: Any, attributes: Mapping[str, Any] | None
) -> Situation:
    """`history` is None, a list, text for a model without time, a log, or a log's source."""
    if isinstance(history, OneCase):
        log = history.log.select(history.id)
        if now is None and log.time is not None:
            now = _shown(history.log, history.log.elapsed())[
                history.log.ids.tolist().index(history.id)
            ]
        found = _situate_log(model, sites, log, now, attributes)
        errors = {at: f"Case {quoted(history.id)}: {why}" for at, why in found.errors.items()}
        return replace(found, errors=errors, single=True)
    is_path = isinstance(history, os.PathLike) or (isinstance(history, str) and sites.timed)
    if is_path or isinstance(history, Log) or is_table(history):
        return _situate_log(model, sites, as_log(model, history), now, attributes)
    if isinstance(history, str):
        history = model.split(history)
    conventions = model.conventions
    log = history_log(
        history,
        now,
        unit=model.unit if sites.timed else model.unit or "h",
        opens_with_event=conventions.opens_with_event or not sites.timed,
        closing=conventions.closing,
    )
    if not sites.timed and now is not None and not len(log.mark):
        raise Error("This model has no time, so `now` means nothing to it.")
    elapsed = np.full(1, np.nan) if now is None else log.elapsed(now)
    errors = unreadable(model, log) | _not_begun(model, log, elapsed)
    shown = _shown(log, log.last if now is None else elapsed) if sites.timed else [None]
    return Situation(model, sites, log, elapsed, shown, errors, attributes, single=True)


def _situate_log(
    model: Model, sites: Sites, log: Log, now: Any, attributes: Mapping[str, Any] | None
) -> Situation:
    elapsed = log.elapsed(now)
    closing = tuple(dict.fromkeys(log.closing + model.conventions.closing))
    past = replace(log, closing=closing).cut(elapsed)
    errors = unreadable(model, past) | _not_begun(model, past, elapsed)
    if now is not None and log.until is not None and not isinstance(log.until, str):
        unwatched = np.flatnonzero((elapsed > log.elapsed()) & ~past.finished).tolist()
        reason = "`now` is after the log's `until`, so what happened in between is not known."
        errors |= dict.fromkeys(unwatched, reason)
    errors |= dict.fromkeys(np.flatnonzero(elapsed < 0).tolist(), "The case starts after `now`.")
    errors |= dict.fromkeys(
        np.flatnonzero(np.isnan(elapsed)).tolist(), "`now` gives no time for this case."
    )
    shown = [None] * len(log) if log.time is None else _shown(log, np.nan_to_num(elapsed))
    shown = [None if missing else at for at, missing in zip(shown, np.isnan(elapsed), strict=True)]
    return Situation(model, sites, past, elapsed, shown, errors, attributes, single=False)


def _not_begun(model: Model, log: Log, elapsed: np.ndarray) -> dict[int, str]:
    """Cases that have waited for an event which this model puts at their very start."""
    waiting = (log.lengths == 0) & (elapsed > 0) & model.conventions.opens_with_event
    reason = (
        "This model's cases open with their first event, at time 0, so a case with no events "
        "cannot have been silent until `now`. Give its first event, or leave out `now`."
    )
    return dict.fromkeys(np.flatnonzero(waiting).tolist(), reason)


def _shown(log: Log, elapsed: np.ndarray) -> list[Any]:
    return pd.Series(clock.shown(log, clock.at(log, np.arange(len(log)), elapsed))).tolist()
