"""Deadlines that differ by case: dates, calendar and business time, and a case's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pptpp.errors import quoted
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import on_calendar, tells_date

# Stands in for an attribute that a case lacks, so that the rest of its batch can go on.
_STAND_IN = 1.0
_LAST_MOMENT = float(np.datetime64("9999-01-01", "us").astype(np.int64))


@dataclass(frozen=True)
class Facts:
    """What a query may read of each case besides its events: float64 [cases], NaN if unknown.

    `zero` is the moment from which the query counts time, in microseconds since 1970.
    """

    zero: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)

    def packed(self, scope: str) -> dict[tuple[str, str], np.ndarray]:
        """One flat dict, which those of the other scope can join and whose rows can be taken."""
        own = {("attribute", name): values for name, values in self.attributes.items()}
        return own | {("zero", scope): self.zero}

    @staticmethod
    def unpacked(arrays: Mapping[tuple[str, str], np.ndarray], scope: str) -> "Facts":
        own = {name: values for (kind, name), values in arrays.items() if kind == "attribute"}
        return Facts(arrays["zero", scope], own)

    def attribute(self, name: str) -> np.ndarray:
        return self.attributes.get(name, np.full(len(self.zero), np.nan))

    def factor(self, deadline: tree.Deadline) -> np.ndarray:
        """What each case multiplies the deadline's duration by."""
        if not isinstance(deadline, tree.CaseSpan):
            return np.ones(len(self.zero))
        own = self.attribute(deadline.attribute.name)
        return np.where(np.isfinite(own) & (own >= 0), own, _STAND_IN)


class Reach(NamedTuple):
    """A deadline as times from its start. Any time from `low` to `high` equals it."""

    low: np.ndarray
    value: np.ndarray
    high: np.ndarray


def reach(
    setting: Setting, deadline: tree.Deadline, start: np.ndarray, factor: np.ndarray
) -> Reach:
    """How far `deadline` lies from each moment of `start`, in the owner's unit."""
    each = deadline.each if isinstance(deadline, tree.CaseSpan) else deadline
    if isinstance(each, tree.Constant) and not on_calendar(each):
        first = last = factor * setting.amount(each)
        return Reach(first - setting.rounding(first), first, last + setting.rounding(last))
    start, ticks = np.nan_to_num(start), setting.ticks
    if isinstance(each, tree.Constant):
        moments = setting.calendar.later(start, factor * each.amount, each.unit or "")
        first, last = ((moment - start) / ticks for moment in moments)
        return Reach(first - setting.rounding(first), first, last + setting.rounding(last))
    whole_day = "T" not in each.text
    wall = np.datetime64(each.text) + np.array([0, whole_day], "m8[D]")
    first, last = ((moment - start) / ticks for moment in setting.calendar.moment(wall))
    # The midnight that ends a day belongs to the next.
    margin = setting.rounding(last) * (-1 if whole_day else 1)
    return Reach(first - setting.rounding(first), last, last + margin)


def attributes_in(query: tree.Query) -> list[str]:
    return list(dict.fromkeys(n.name for n in query.walk() if isinstance(n, tree.Attribute)))


def dated_part(query: tree.Query) -> tree.Node | None:
    """The first thing in `query` that needs a case to have a date."""
    if tells_date(query.subject):
        return query.subject
    return next(filter(on_calendar, query.walk()), None)


def needs_facts(query: tree.Query) -> bool:
    return bool(attributes_in(query) or dated_part(query))


def dates(setting: Setting, zero: Any, times: np.ndarray) -> pd.DatetimeIndex:
    """The dates that lie `times` after the moments `zero`; NaT for never, or after 9998."""
    moments = zero + times * setting.ticks
    known = abs(moments) < _LAST_MOMENT
    ticks = np.rint(np.where(known, moments, 0)).astype(np.int64).view("M8[us]")
    found, zone = pd.DatetimeIndex(ticks).where(known), setting.calendar.zone
    return found if zone is None else found.tz_localize("UTC").tz_convert(zone)


def faults(query: tree.Query, facts: Facts) -> dict[int, str]:
    """By case, why `query` has no meaning for it."""
    found: dict[int, str] = {}

    def refuse(cases: np.ndarray, reason: str) -> None:
        found.update(dict.fromkeys(np.flatnonzero(cases).tolist(), reason))

    for node in query.walk():
        if isinstance(node, tree.Attribute):
            refuse(
                ~np.isfinite(facts.attribute(node.name)),
                f"The case has no number for the attribute {quoted(node.name)}, which {node} "
                "needs. Read it with read_log(attributes=), or give it with attributes=.",
            )
        elif isinstance(node, tree.CaseSpan):
            own = np.nan_to_num(facts.attribute(node.attribute.name), posinf=0, neginf=0)
            months = own * node.each.amount * {"mo": 1, "y": 12}.get(node.each.unit or "", 0)
            refuse(months.round(9) % 1 != 0, f"{node} is not a whole number of months here.")
            refuse(own < 0, f"{node} is negative for this case.")
    if part := dated_part(query):
        refuse(
            np.isnan(facts.zero),
            f"{part} needs the case's date, and its times are plain numbers. Give the history "
            "with dates, or for a new case give now= as a date.",
        )
    return found
