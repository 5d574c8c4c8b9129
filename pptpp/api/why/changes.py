"""The changes that can be made to a history, and the histories that result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.calendars import facts_of
from pptpp.api.situations import Situation
from pptpp.events import Log
from pptpp.learning import cases_of
from pptpp.learning.attributes import describe, level_of
from pptpp.query import Calendar

# The changed histories of one case hold about this many events at the most.
MOST_EVENTS = 2**21
_OPENING = "A case opens with its first event, so there is none without its only one."
_NO_USUAL = "The model was not fitted, and one case does not show the usual value."


@dataclass(frozen=True)
class Change:
    """The history of a `case` as it is (`kind` None), or with one thing taken from it.

    That is an "event" or the "earlier events", from number `first` to before `stop`; the
    "silence"; or the value of the "attribute" `name`. A change with a `hindrance` cannot be made.
    """

    case: int
    kind: str | None = None
    first: int = 0
    stop: int = 0
    name: str = ""
    hindrance: str = ""


@dataclass(frozen=True)
class Changer:
    """Changes the cases of `situation`. `usual` has each attribute's usual value, or None."""

    situation: Situation
    usual: Mapping[str, Any]
    calendar: Calendar

    @staticmethod
    def of(situation: Situation, calendar: Calendar) -> "Changer":
        """With all attributes in the log, those that were given for every case too."""
        model, log, given = situation.model, situation.log, situation.attributes
        cases_of(model, given)
        columns = dict(log.attributes)
        columns |= {str(name): np.full(len(log), each) for name, each in (given or {}).items()}
        described = model.conventions.attributes
        if model.conventions.fitted:
            unknown = np.full(len(log), None)
            columns = {
                each.name: columns.get(each.name, unknown).astype(object) for each in described
            }
        else:
            # Such a model takes a given value as a number, and has no log of its own to go by.
            columns |= {str(name): columns[str(name)].astype(float) for name in given or ()}
            described = tuple(describe(*each, 1) for each in columns.items() if len(log) > 1)
        usual: dict[str, Any] = dict.fromkeys(columns)
        for each in described:
            usual[each.name] = each.levels[int(each.typical)] if each.levels else each.typical
        log = replace(log, attributes=columns)
        return Changer(replace(situation, log=log, attributes=None, single=False), usual, calendar)

    @property
    def opens(self) -> bool:
        """Whether a case's clock starts at its first event."""
        return self.situation.sites.timed and self.situation.model.conventions.opens_with_event

    def changes(self, case: int, events: int) -> list[Change]:
        """The history as it is, and then each change. Only the last `events` go one by one."""
        log, opens = self.situation.log, int(self.opens)
        length = int(log.offsets[case + 1] - log.offsets[case])
        earlier = length - min(events, MOST_EVENTS // max(length, 1) + 1)
        found = [Change(case)]
        if earlier > opens + 1:
            found.append(Change(case, "earlier events", opens, earlier))
        hindrance = _OPENING * (opens and length == 1)
        singly = range(earlier if len(found) > 1 else 0, length)
        found += [Change(case, "event", at, at + 1, hindrance=hindrance) for at in singly]
        for name, usual in self.usual.items():
            found.append(
                Change(case, "attribute", name=name, hindrance=_NO_USUAL * (usual is None))
            )
        silent = self.situation.elapsed[case] > log.last[case] and not log.finished[case]
        return found + [Change(case, "silence")] * bool(silent and self.situation.sites.timed)

    def is_usual(self, change: Change) -> bool:
        """Whether `change` sets an attribute to the value that it has."""
        if change.kind != "attribute":
            return False
        own = self.situation.log.attributes[change.name][change.case]
        return level_of(own) == level_of(self.usual[change.name])

    def apply(self, changes: Sequence[Change]) -> Situation:
        """A case for each change. It keeps its id, and so its random numbers."""
        situation, table = self.situation, pd.DataFrame(map(vars, changes))
        case, first, stop = table[["case", "first", "stop"]].to_numpy().T
        whole = situation.log.take(case)
        number = whole.numbers - 1
        log = whole.keep((number < first[whole.case]) | (number >= stop[whole.case]))
        elapsed = situation.elapsed[case]
        # The present stays where it is when the last event goes.
        elapsed = np.where(np.isnan(elapsed) & (log.last < whole.last), whole.last, elapsed)
        elapsed[table["kind"] == "silence"] = np.nan
        attributes = {
            name: np.where(table["name"] == name, np.array(self.usual[name], own.dtype), own)
            for name, own in log.attributes.items()
        }
        log = replace(log, attributes=attributes)
        # A case that its user declared finished stays so; one that an event closed may reopen.
        log = log.with_finished(log.closed | (whole.finished & ~whole.closed))
        facts = {key: values[case] for key, values in situation.facts.items()}
        if facts:
            facts |= facts_of(log, _reached(log, elapsed), self.calendar).packed("future")
        return replace(situation, log=log, elapsed=elapsed, facts=facts)


def _reached(log: Log, elapsed: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(elapsed), log.last, elapsed)
