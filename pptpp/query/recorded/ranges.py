"""The values that a term may still take on each case, and arithmetic on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pptpp.query.automaton.counting import MANY
from pptpp.query.setting import ROUNDING
from pptpp.query.syntax.terms import OPERATIONS


@dataclass(frozen=True)
class Values:
    """By case: the `least` and the `most` that a term can be, both NaN if it is surely missing.

    No bound is ±`MANY`, and inf is never. `may_miss` says that it may turn out missing, and
    `slack` how far rounding may have moved it.
    """

    least: np.ndarray
    most: np.ndarray
    slack: Any = 0.0
    may_miss: Any = False


def operated(left: Values, sign: str, right: Values) -> Values:
    finite = [np.minimum([side.least, side.most], MANY) for side in (left, right)]
    with np.errstate(over="ignore"):
        corners = OPERATIONS[sign](finite[0][:, None], finite[1]).clip(-MANY, MANY)
    least, most = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    # An end that is no bound has no rounding error of its own.
    sizes = [np.where(abs(each) < MANY**0.5, abs(each), 0.0).max(axis=0) for each in finite]
    if sign in "+-":
        slack = left.slack + right.slack + ROUNDING * (sizes[0] + sizes[1])
    elif sign == "*":
        slack = (left.slack + ROUNDING * sizes[0]) * sizes[1] + right.slack * sizes[0]
    else:
        slack = (left.slack + ROUNDING * sizes[0]) / sizes[1]
    return Values(
        np.where(np.maximum(left.least, right.least) == np.inf, np.inf, least),
        np.where(np.maximum(left.most, right.most) == np.inf, np.inf, most),
        slack,
        left.may_miss | right.may_miss,
    )


def coalesced(own: Values, other: Values) -> Values:
    return Values(
        np.where(own.may_miss, np.fmin(own.least, other.least), own.least),
        np.where(own.may_miss, np.fmax(own.most, other.most), own.most),
        np.where(own.may_miss, other.slack, own.slack),
        own.may_miss & other.may_miss,
    )


def compared(left: Values, relation: str, right: Values) -> tuple[np.ndarray, np.ndarray]:
    """Whether the comparison is surely true, and whether it is possibly so, as 0 or 1."""
    slack = left.slack + right.slack
    at_most = np.array([left.most <= right.least + slack, left.least <= right.most + slack])
    at_least = np.array([left.least >= right.most - slack, left.most >= right.least - slack])
    holds = {"<=": at_most, ">=": at_least, "=": at_most & at_least}
    holds |= {">": ~at_most[::-1], "<": ~at_least[::-1], "!=": ~holds["="][::-1]}
    surely, possibly = holds[relation] & ~np.isnan(left.least) & ~np.isnan(right.least)
    return 1.0 * (surely & np.logical_not(left.may_miss | right.may_miss)), 1.0 * possibly


def aggregated(how: str, values: np.ndarray, case: np.ndarray, more: np.ndarray) -> Values:
    """Of `values` that belong to the ascending `case`s, where `more` [cases] may still come."""
    cases = len(more)
    if how == "sum":
        total, size = (np.bincount(case, each, cases) for each in (values, abs(values)))
        return Values(np.where(more, -MANY, total), np.where(more, MANY, total), ROUNDING * size)
    known = np.full(cases, np.nan)
    owners, first, counts = np.unique(case, return_index=True, return_counts=True)
    if how in ("first", "last"):
        known[owners] = values[first + (counts - 1) * (how == "last")]
    elif len(values):
        known[owners] = (np.maximum if how == "max" else np.minimum).reduceat(values, first)
    none = np.isnan(known)
    falls, rises = (more & (none | (how in (way, "last"))) for way in ("min", "max"))
    return Values(np.where(falls, -MANY, known), np.where(rises, MANY, known), 0.0, none)
