"""Queries built in Python. `str` of one is its text, so both ways mean the same.

>>> print((tau("ER Triage") < tau({"a", "7"})) & ~(T(marks("b").after("a")) <= "2h"))
τ("ER Triage") < τ({"7", a}) and not T(b after a) <= 2h
"""

from __future__ import annotations

import datetime
import math
import numbers
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

from pptpp.display.markup import verbatim
from pptpp.errors import Error
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import combined
from pptpp.units import read_duration

never = math.inf
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
_CALENDAR_SPAN = re.compile(rf"\s*(\d+\.?\d*)\s*({'|'.join(tree.CALENDAR_UNITS)})\s*")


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


def _aggregate(how: str) -> Any:
    def aggregate(self: Occurrence, name: str, within: Any = never, *, before: Any = None) -> Term:
        """Of the values of the field `name` on these events, in a window as for `N`."""
        return Term(tree.Aggregate(how, self._listed(), tree.Field(name), _window(within, before)))

    return aggregate


class Occurrence(Expression):
    """A set of marks, or one event that is picked out by its marks."""

    def __invert__(self) -> Occurrence:
        inside = _set(self)
        return Occurrence(tree.Anything() if inside == tree.OneOf(()) else tree.AllBut(inside))

    def where(self, name: str, relation: str, value: Any) -> Occurrence:
        """The events whose field `name` compares so with `value`; "in" takes several values."""
        if relation not in (*tree.NEGATED, "in", "not in"):
            raise Error(f'The relation is =, !=, <, <=, >, >=, "in" or "not in", not {relation!r}.')
        several = relation.endswith("in") and not isinstance(value, str)
        values = tuple(tree.Value(str(each)) for each in (value if several else [value]))
        test, inside = tree.Test(tree.Field(name), relation, values), self._listed()
        if isinstance(inside, tree.Filtered):
            return Occurrence(replace(inside, test=tree.join("and", [inside.test, test])))
        return Occurrence(tree.Filtered(inside, test))

    sum, max, min, first, last = map(_aggregate, ["sum", "max", "min", "first", "last"])

    def _listed(self) -> tree.MarkSet:
        """The set, in braces where a filter would otherwise bind inside it."""
        inside = _set(self)
        return tree.OneOf((inside,)) if isinstance(inside, tree.AllBut) else inside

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
    def given(self, *conditions: Expression) -> Expression:
        """This, under the plans and in the futures where the formulas among `conditions` hold."""
        nodes = [_node(each, tree.Formula | tree.Plan) for each in conditions]
        formulas = [node for node in nodes if isinstance(node, tree.Formula)]
        actions = [each for node in nodes if isinstance(node, tree.Plan) for each in node.actions]
        given = tree.join("and", formulas) if formulas else None
        plan = tree.Plan(tuple(actions)) if actions else None
        return Expression(replace(_query(self), given=given, plan=plan))


class Summary(Expression):
    """A probability or a mean. Two of them make a difference or a ratio."""

    def __sub__(self, other: Summary) -> Expression:
        return self._contrast("-", other)

    def __truediv__(self, other: Summary) -> Expression:
        return self._contrast("/", other)

    def _contrast(self, sign: str, other: Summary) -> Expression:
        if not isinstance(other, Summary):
            raise Error(f"{self} {sign} takes another P(…) or E[…], not {other!r}.")
        return Expression(tree.Query("contrast", tree.Contrast(self.node, sign, other.node)))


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
        return Formula(tree.Compare(self.node, relation, _term(other)))

    return compare


def _operation(sign: str) -> tuple[Any, Any]:
    return (
        lambda self, other: Term(combined(self.node, sign, _term(other))),
        lambda self, other: Term(combined(_term(other), sign, self.node)),
    )


class Term(_Subject):
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, ["=", "!=", "<", "<=", ">", ">="]
    )

    __add__, __radd__ = _operation("+")
    __sub__, __rsub__ = _operation("-")
    __mul__, __rmul__ = _operation("*")
    __truediv__, __rtruediv__ = _operation("/")

    def __neg__(self) -> Term:
        return -1 * self

    def cap(self, most: Any) -> Term:
        """The lesser of this term and the constant `most`: `min(term, most)` in text."""
        return Term(tree.Capped(self.node, as_deadline(most)))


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

    def __getitem__(self, term: Expression) -> Summary:
        return Summary(replace(_query(term), kind="mean", level=None))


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


def date(occurrence: Any) -> Term:
    """The time of the event, told as a date."""
    return Term(tree.Time(_occurrence(occurrence), dated=True))


def attribute(name: str) -> Term:
    """The case's own number: `case.name` in text. Times a duration, it is a deadline."""
    return Term(tree.Attribute(name))


def coalesce(term: Term, otherwise: Any) -> Term:
    """`term`, or `otherwise` where that is missing."""
    return Term(tree.Coalesce(_term(term), _term(otherwise)))


def total(each: Term | Formula) -> Term:
    """The sum of a term over a log's cases, or the number of them in which a formula holds."""
    return Term(tree.Total(_node(each, tree.Term | tree.Formula)))


def do(events: Any, *, at: Any = None, when: Any = None, rate: Any = None) -> Expression:
    """A plan: an event `at` a time, if the formula `when` holds by then; or a `rate`'s factor."""
    if (at is None) == (rate is None) or (when is not None and at is None):
        raise Error("do takes at=, with or without when=, or else rate=.")
    if at is None:
        return Expression(tree.Plan((tree.Rate(_set(events), _term(rate)),)))
    condition = None if when is None else _node(when, tree.Formula)
    return Expression(tree.Plan((tree.Planned(_set(events), _term(at), condition),)))


def N(counted: Any, within: Any = never, *, before: Any = None) -> Term:
    """How many events have these marks, `within` a number of events or a time, or `before` one."""
    return Term(tree.Count(_set(counted), _window(within, before)))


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
    window = None if within is None else as_deadline(within)
    return Formula(tree.Every(_set(trigger), side, _set(partner), barrier, window))


def P(formula: Expression) -> Summary:
    """The probability of a formula, which is also what the formula alone asks for."""
    query = _query(formula)
    if query.kind != "probability":
        raise Error(f"P takes something that is true or false, which {formula} is not.")
    return Summary(query)


def quantile(term: Expression, level: float) -> Expression:
    return Expression(replace(_query(term), kind="quantile", level=_constant(level).amount))


def median(term: Expression) -> Expression:
    return quantile(term, 0.5)


def _node(expression: Any, kind: Any) -> Any:
    if isinstance(expression, Expression) and isinstance(expression.node, kind):
        return expression.node
    wanted = (
        "a term or a formula" if issubclass(tree.Term, kind) else 'a formula such as tau("a") <= 3'
    )
    raise Error(f"{expression!r} is not {wanted}.")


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


def _window(within: Any, before: Any) -> tree.Window:
    window = as_deadline(within)
    if before is None:
        return None if window == tree.NEVER else window
    if window != tree.NEVER:
        raise Error("Give a window or before=, not both.")
    return _occurrence(before)


def _term(given: Any) -> tree.Term:
    return given.node if isinstance(given, Term) else as_deadline(given)


def as_deadline(given: Any) -> tree.Deadline:
    """A number, a duration, a date, or an attribute times a duration."""
    node = given.node if isinstance(given, Expression) else given
    if isinstance(node, tree.Deadline):
        return node
    if isinstance(given, datetime.datetime) and given.tzinfo:
        raise Error(f"A query's dates are on the model's own clock: give {given} without its zone.")
    if isinstance(given, datetime.date):
        return tree.Date(given.isoformat()[:19])
    if isinstance(given, str) and _DATE.fullmatch(given):
        return tree.Date(given.replace(" ", "T"))
    if isinstance(given, str) and (found := _CALENDAR_SPAN.fullmatch(given)):
        return tree.Constant(float(found[1]), found[2])
    return _constant(given)


def _constant(given: Any) -> tree.Constant:
    if isinstance(given, numbers.Real) and float(given) > -math.inf:
        return tree.Constant(float(given))
    if (found := read_duration(given)) and found[1] and math.isfinite(found[0]):
        return tree.Constant(*found)
    raise Error(f'{given!r} is not a number, a date, a timedelta or a duration such as "2h".')
