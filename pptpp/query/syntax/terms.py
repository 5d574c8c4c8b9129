"""What kind of thing a term is, and how two are combined."""

import operator
from dataclasses import replace
from typing import TypeGuard

from pptpp.query.syntax import tree
from pptpp.query.syntax.source import Span
from pptpp.units import SECONDS, convert

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def is_time(term: tree.Node) -> bool:
    match term:
        case tree.Constant(_, unit):
            return unit is not None
        case tree.Capped(inner) | tree.Coalesce(inner) | tree.Total(inner):
            return is_time(inner)
        case tree.Arithmetic(left, "/", right):
            return not is_time(right) and is_time(left)
        case tree.Arithmetic(left, _, right):
            return is_time(left) or is_time(right)
    return isinstance(term, tree.Time | tree.Delay | tree.Date | tree.CaseSpan)


def speaks_of_time(node: tree.Node) -> bool:
    duration = isinstance(node, tree.Constant) and node.unit is not None
    return duration or isinstance(node, tree.Time | tree.Delay | tree.Date)


def tells_date(subject: tree.Node) -> bool:
    """Whether the answer about `subject` is to be told as a date."""
    inner = tree.uncapped(subject) if isinstance(subject, tree.Term) else subject
    return isinstance(inner, tree.Time) and inner.dated


def on_calendar(node: tree.Node | None) -> bool:
    """Whether this deadline is a date, or a duration whose length depends on when it begins."""
    match node:
        case tree.Constant(_, unit) | tree.CaseSpan(_, tree.Constant(_, unit)):
            return unit in tree.CALENDAR_UNITS
    return isinstance(node, tree.Date)


def varies(node: tree.Node | None) -> TypeGuard[tree.Deadline]:
    """Whether this is a deadline whose length differs from case to case."""
    return on_calendar(node) or isinstance(node, tree.CaseSpan)


def is_computed(term: tree.Node) -> bool:
    """Whether a term takes sums or products of its own, beyond counting events and timing them."""
    if isinstance(term, tree.Capped):
        return varies(term.cap) or is_computed(term.term)
    return isinstance(term, tree.Aggregate | tree.Arithmetic | tree.Coalesce | tree.Attribute)


def is_whole(term: tree.Node) -> bool:
    """Whether a term is a whole number, or never, in every future."""
    match term:
        case tree.Constant(amount, None):
            return amount.is_integer()
        case (
            tree.Arithmetic(left, "+" | "-" | "*", right)
            | tree.Capped(left, right)
            | tree.Coalesce(left, right)
        ):
            return is_whole(left) and is_whole(right)
    return isinstance(term, tree.Tau | tree.Count)


def may_be_missing(term: tree.Node) -> bool:
    match term:
        case tree.Coalesce(inner, otherwise):
            return may_be_missing(inner) and may_be_missing(otherwise)
        case tree.Arithmetic() | tree.Capped():
            return any(map(may_be_missing, term.children()))
    return isinstance(term, tree.Aggregate) and term.how != "sum"


def combined(left: tree.Term, sign: str, right: tree.Term, at: Span | None = None) -> tree.Term:
    """`left sign right`, with constants worked out, so that a deadline stays one.

    >>> print(combined(tree.Constant(1, "d"), "+", tree.Constant(2, "h")))
    26h
    """
    if tree.NEVER in (left, right):
        raise (left if left == tree.NEVER else right).error("never takes no arithmetic.")
    if sign == "/" and isinstance(right, tree.Constant) and right.amount == 0:
        raise right.error("this divides by zero.")
    sides = (left, right)
    if sign == "*" and isinstance(left, tree.Constant) and not isinstance(right, tree.Constant):
        sides = (right, left)
    match sides[0], sign, sides[1]:
        case tree.Time(until), "-", tree.Time(since):
            return tree.Delay(until, since, at=at)
        case tree.Constant() as one, _, tree.Constant() as other:
            if constant := _worked_out(one, sign, other, at):
                return constant
        case tree.Attribute() as attribute, "*", tree.Constant(_, str()) as each:
            return tree.CaseSpan(attribute, each, at=at)
        case tree.CaseSpan(attribute, each), "*" | "/", tree.Constant(_, None) as factor:
            return combined(attribute, "*", combined(each, sign, factor, at), at)
        case (
            tree.Arithmetic(tree.Attribute() as attribute, "*", tree.Constant(_, None) as factor)
            | tree.Arithmetic(tree.Constant(_, None) as factor, "*", tree.Attribute() as attribute),
            "*",
            tree.Constant(_, str()) as each,
        ):
            return combined(attribute, "*", combined(factor, "*", each, at), at)
    return tree.Arithmetic(left, sign, right, at=at)


def _worked_out(
    left: tree.Constant, sign: str, right: tree.Constant, at: Span | None
) -> tree.Constant | None:
    """None where the units do not allow it, or only a model's own unit could tell."""
    if sign != "*" and left.unit in SECONDS and right.unit in SECONDS:
        left = replace(left, amount=convert(left.amount, left.unit, right.unit), unit=right.unit)
    if sign == "*":
        possible, unit = not (left.unit and right.unit), left.unit or right.unit
    elif sign == "/":
        possible, unit = right.unit in (None, left.unit), None if right.unit else left.unit
    else:
        possible, unit = left.unit == right.unit, left.unit
    if not possible:
        return None
    # Fifteen digits drop the rounding error, so that 3 * 0.1 is 0.3.
    amount = float(f"{OPERATIONS[sign](left.amount, right.amount):.15g}") + 0.0
    constant = tree.Constant(amount, unit, at=at)
    if abs(amount) > 1e100:
        raise constant.error("this number is too large. For no limit, write never.")
    return constant
