"""Queries built in Python. `str` of one is its text, so both ways mean the same.

>>> print((tau("ER Triage") < tau({"a", "7"})) & ~(T(marks("b").after("a")) <= "2h"))
τ("ER Triage") < τ({"7", a}) and not T(b after a) <= 2h
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

from pptpp.display.markup import verbatim
from pptpp.errors import Error
from pptpp.query.syntax import tree
from pptpp.units import read_duration

never = math.inf


class Expression:
    """A piece of a query. `node` is its syntax tree."""

    # With this, numpy's scalars leave a comparison such as `np.int64(3) <= tau("a")` to us.
    __array_ufunc__ = None

    def __init__(self, node: Any) -> None:
        self.node = node

    def __repr__(self) -> str:
        return str(self.node)

    def _repr_html_(self) -> str:
        return verbatim(repr(self))

    def __bool__(self) -> NoReturn:
        raise Error(
            f"{self} has no truth value in Python. Write & for and, | for or, ~ for not, "
            "and a chain such as 3 <= x <= 8 as (3 <= x) & (x <= 8)."
        )

    def _misplaced(self, other: Any) -> NoReturn:
        raise Error(
            f"& and | join comparisons, but here they join {self} and {other!r}. They bind tighter "
            'than <, so put each comparison in brackets: (tau("a") < 3) & (X[1] == "b"). '
            "For a condition, use .given(...)."
        )

    __and__ = __or__ = __rand__ = __ror__ = _misplaced


class Occurrence(Expression):
    """A set of marks, or one event that is picked out by its marks."""

    def __invert__(self) -> Occurrence:
        inside = _set(self)
        return Occurrence(tree.Anything() if inside == tree.OneOf(()) else tree.AllBut(inside))

    def then(self, following: Any) -> Occurrence:
        """The event of `following` that comes directly after this pattern."""
        match = self._match("then")
        if match.nth > 1 or match.after:
            raise Error(f"Call .then() before .nth() and .after(), not on {self}.")
        return Occurrence(replace(match, pattern=(*match.pattern, _set(following))))

    def nth(self, number: int) -> Occurrence:
        """The match with this number, counted from 1."""
        return Occurrence(replace(self._match("nth"), nth=_from_one(number)))

    def after(self, earlier: Any) -> Occurrence:
        """This occurrence, counted afresh after `earlier`."""
        return Occurrence(self._match("after").following(_occurrence(earlier)))

    def _match(self, method: str) -> tree.Match:
        match = _occurrence(self)
        if isinstance(match, tree.End):
            raise Error(f"end is one event, so it takes no .{method}().")
        return match


class _Subject(Expression):
    def given(self, condition: Formula) -> Expression:
        """This, in the futures where `condition` holds."""
        return Expression(replace(_query(self), given=_node(condition, tree.Formula)))


class Formula(_Subject):
    def __and__(self, other: Any) -> Formula:  # type: ignore[override]
        return self._join("and", other)

    def __or__(self, other: Any) -> Formula:  # type: ignore[override]
        return self._join("or", other)

    def __invert__(self) -> Formula:
        return Formula(tree.Not(self.node))

    def _join(self, word: str, other: Any) -> Formula:
        if not isinstance(other, Formula):
            self._misplaced(other)
        return Formula(tree.join(word, [self.node, other.node]))


def _comparison(relation: str) -> Any:
    def compare(self: Term, other: Any) -> Formula:
        right = other.node if isinstance(other, Term) else _constant(other)
        return Formula(tree.Compare(self.node, relation, right))

    return compare


class Term(_Subject):
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, ["=", "!=", "<", "<=", ">", ">="]
    )

    def __sub__(self, other: Term) -> Term:
        return Term(tree.Delay(*(_node(side, tree.Time).occurrence for side in (self, other))))

    def cap(self, most: Any) -> Term:
        """The lesser of this term and the constant `most`: `min(term, most)` in text."""
        return Term(tree.Capped(self.node, _constant(most)))


class _Events(_Subject):
    def __init__(self, first: int, last: int) -> None:
        super().__init__(tree.MarkAt(first) if first == last else f"X[{first}..{last}]")
        self.first, self.last = first, last

    def isin(self, allowed: Any) -> Formula:
        return Formula(tree.MarksIn(self.first, self.last, _set(allowed)))

    def __eq__(self, mark: Any) -> Formula:  # type: ignore[override]
        return self.isin(mark)

    def __ne__(self, mark: Any) -> Formula:  # type: ignore[override]
        return self.isin(Occurrence(tree.AllBut(_set(mark))))

    def __hash__(self) -> NoReturn:
        raise Error(f"Python's `in` cannot build a query. Write {self}.isin(...).")


class _Marks:
    """`X[3]` is the third event's mark, and `X[2:6]` those of events 2 to 6, both included."""

    def __getitem__(self, number: int | slice) -> _Events:
        if not isinstance(number, slice):
            return _Events(_from_one(number), _from_one(number))
        if number.step is not None:
            raise Error("A range of events takes no step.")
        first = 1 if number.start is None else number.start
        return _Events(_from_one(first), _from_one(number.stop))


class _Mean:
    """`E[term]` is the term's mean."""

    def __getitem__(self, term: Expression) -> Expression:
        return Expression(replace(_query(term), kind="mean", level=None))


X, E, end = _Marks(), _Mean(), Occurrence(tree.End())


def marks(*names: Any) -> Occurrence:
    """A set of marks. `~marks("a")` is all but a, and `~marks()` is all."""
    return Occurrence(_set(names[0] if len(names) == 1 else names))


def tau(occurrence: Any) -> Term:
    """The number of the event: a mark, a set of marks, `end`, or one built with `marks`."""
    return Term(tree.Tau(_occurrence(occurrence)))


def T(occurrence: Any) -> Term:
    """The time of the event. Compare it with a `timedelta`, or with text such as "2h"."""
    return Term(tree.Time(_occurrence(occurrence)))


def N(counted: Any, within: Any = never, *, before: Any = None) -> Term:
    """How many events have these marks, `within` a number of events or a time, or `before` one."""
    window = _constant(within)
    if before is None:
        return Term(tree.Count(_set(counted), None if window == tree.NEVER else window))
    if window != tree.NEVER:
        raise Error("N takes a window or before=, not both.")
    return Term(tree.Count(_set(counted), _occurrence(before)))


def every(
    trigger: Any,
    *,
    followed_by: Any = None,
    preceded_by: Any = None,
    between_none_of: Any = None,
    within: Any = None,
) -> Formula:
    """Each `trigger` has a partner after or before it. `between_none_of=~marks()` is "directly"."""
    if (followed_by is None) == (preceded_by is None):
        raise Error("every takes one of followed_by= and preceded_by=.")
    side, partner = ("followed", followed_by) if preceded_by is None else ("preceded", preceded_by)
    barrier = None if between_none_of is None else _set(between_none_of)
    window = None if within is None else _constant(within)
    return Formula(tree.Every(_set(trigger), side, _set(partner), barrier, window))


def P(formula: Expression) -> Expression:
    """The probability of a formula, which is also what the formula alone asks for."""
    query = _query(formula)
    if query.kind != "probability":
        raise Error(f"P takes something that is true or false, which {formula} is not.")
    return Expression(query)


def quantile(term: Expression, level: float) -> Expression:
    return Expression(replace(_query(term), kind="quantile", level=_constant(level).amount))


def median(term: Expression) -> Expression:
    return quantile(term, 0.5)


def _node(expression: Any, kind: Any) -> Any:
    if isinstance(expression, Expression) and isinstance(expression.node, kind):
        return expression.node
    wanted = {tree.Time: 'a time such as T("a")', tree.Formula: 'a formula such as tau("a") <= 3'}
    raise Error(f"{expression!r} is not {wanted.get(kind, 'a term or a formula')}.")


def _query(expression: Expression) -> tree.Query:
    node = _node(expression, tree.Query | tree.Formula | tree.Term)
    if isinstance(node, tree.Query):
        return node
    return tree.Query("probability" if isinstance(node, tree.Formula) else "distribution", node)


def _set(given: Any) -> tree.MarkSet:
    if isinstance(given, Expression) and isinstance(given.node, tree.MarkSet):
        return given.node
    if isinstance(given, str | numbers.Integral):
        return tree.Mark(str(given))
    if not isinstance(given, Iterable):
        raise Error(f"{given!r} is not a mark or a set of marks.")
    ordered = sorted(given, key=str) if isinstance(given, set | frozenset) else given
    return tree.OneOf(tuple(map(_set, ordered)))


def _occurrence(given: Any) -> tree.Occurrence:
    if isinstance(given, Expression) and isinstance(given.node, tree.Occurrence):
        return given.node
    return tree.Match((_set(given),))


def _from_one(number: Any) -> int:
    if not isinstance(number, numbers.Integral) or int(number) < 1:
        raise Error(f"Events and matches are numbered 1, 2, 3, …, so {number!r} is not one.")
    return int(number)


def _constant(given: Any) -> tree.Constant:
    if isinstance(given, numbers.Real) and float(given) > -math.inf:
        return tree.Constant(float(given))
    if (found := read_duration(given)) and found[1] and math.isfinite(found[0]):
        return tree.Constant(*found)
    raise Error(f'{given!r} is not a number, a timedelta or a duration such as "2h".')
