"""Lark's tree to our syntax tree, with each node's place in the text."""

import json
import math
import re
from dataclasses import replace
from datetime import datetime
from typing import Any

import lark

from pptpp.errors import suggestion
from pptpp.query.syntax import tree
from pptpp.query.syntax.rules import whole
from pptpp.query.syntax.source import Span
from pptpp.query.syntax.terms import combined

_SPELLING = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">=", "−": "-", "×": "*"}


def _formula(node: tree.Node) -> tree.Formula:
    if not isinstance(node, tree.Formula):
        raise node.error("this is not true or false. Compare it with something, as in τ(a) <= 3.")
    return node


def _term(node: tree.Node) -> tree.Term:
    if not isinstance(node, tree.Term):
        raise node.error("this is true or false, where a number or a time is expected.")
    return node


def _window(node: Any) -> tree.Window:
    if not isinstance(node, tree.Window):
        raise node.error(
            "a window is a number of events, a duration, a date, an attribute times a duration "
            "(case.sla * 1h), or before an occurrence."
        )
    return None if node == tree.NEVER else node


def _joined(plans: list[Any], at: Span) -> tree.Plan:
    actions = (each for p in plans for each in (p.actions if isinstance(p, tree.Plan) else [p]))
    return tree.Plan(tuple(actions), at=at)


class TreeBuilder:
    """One method for each rule of the grammar, given the rule's place and its children."""

    def __init__(self, place: Span, lets: dict[str, tree.Let]) -> None:
        self.place, self.lets = place, lets

    def build(self, root: lark.Tree) -> Any:
        """Bottom up and without recursion, since the depth has not been checked yet."""
        built: dict[int, Any] = {}
        for rule in root.iter_subtrees():
            children = [built.get(id(child), child) for child in rule.children]
            built[id(rule)] = getattr(self, rule.data)(self._at(rule.meta), *children)
        return built[id(root)]

    def _at(self, token: Any) -> Span:
        return self.place.within(token.start_pos, token.end_pos)

    def _number(self, token: str) -> tree.Constant:
        if float(token) > 1e100:
            raise self._at(token).error("this number is too large. For no limit, write never.")
        return tree.Constant(float(token), at=self._at(token))

    def let(self, at: Span, name: str, marks: tree.MarkSet) -> tree.Let:
        if name in self.lets:
            raise self._at(name).error(f"{name} already names a set.")
        return tree.Let(str(name), marks, at=self._at(name))

    def scope(self, at: Span, name: str) -> str:
        if name not in ("case", "future"):
            hint = suggestion(name, ["case", "future"])
            raise self._at(name).error(f'the scope is "case" or "future".{hint}')
        return str(name)

    def named(self, at: Span, label: str, query: tree.Query) -> tuple[str, tree.Query]:
        name = label[:-1].rstrip()
        return (self.string(self._at(label), name).name if name[0] == '"' else name), query

    def body(self, at: Span, subject: Any, givens: Any) -> tree.Query:
        """The question without a summary; a summary then sets its kind."""
        formulas = [_formula(each) for each in givens or () if not isinstance(each, tree.Plan)]
        plans = [each for each in givens or () if isinstance(each, tree.Plan)]
        return tree.Query(
            "probability" if isinstance(subject, tree.Formula) else "distribution",
            subject,
            tree.join("and", formulas, at) if formulas else None,
            plan=_joined(plans, plans[0].at or at) if plans else None,
            at=at,
        )

    def givens(self, at: Span, *parts: Any) -> tuple[Any, ...]:
        return parts

    def bare(self, at: Span, query: tree.Query) -> tree.Query:
        return query

    alone = bare

    def contrast(self, at: Span, left: tree.Query, sign: str, right: tree.Query) -> tree.Query:
        for part in (left, right):
            if part.kind == "quantile":
                raise part.error("a difference or a ratio takes P(…) or E[…], not a quantile.")
        subject = tree.Contrast(left, _SPELLING.get(sign, str(sign)), right, at=at)
        return tree.Query("contrast", subject, at=at)

    def probability(self, at: Span, body: tree.Query) -> tree.Query:
        return replace(body, subject=_formula(body.subject), at=at)

    def mean(self, at: Span, body: tree.Query) -> tree.Query:
        return replace(body, kind="mean", subject=_term(body.subject), at=at)

    def median(self, at: Span, body: tree.Query) -> tree.Query:
        return replace(body, kind="quantile", subject=_term(body.subject), level=0.5, at=at)

    def quantile(self, at: Span, term: Any, level: str, givens: Any) -> tree.Query:
        return self.quantile_last(at, term, (*(givens or ()), self._number(level)))

    def quantile_last(self, at: Span, term: Any, givens: Any) -> tree.Query:
        *givens, level = givens
        if not (isinstance(level, tree.Constant) and 0 < level.amount < 1 and not level.unit):
            raise level.error("a quantile takes a level between 0 and 1, such as 0.9.")
        return replace(self.median(at, self.body(at, term, givens)), level=level.amount)

    def plan(self, at: Span, *parts: Any) -> tree.Plan:
        return _joined(list(parts), at)

    def planned(self, at: Span, event: Any, time: Any, condition: Any) -> tree.Planned:
        return tree.Planned(event, _term(time), condition and _formula(condition), at=at)

    def rate(self, at: Span, marks: Any, _: str, factor: Any) -> tree.Rate:
        return tree.Rate(marks, _term(factor), at=at)

    def blocked(self, at: Span, marks: Any) -> tree.Rate:
        return tree.Rate(marks, tree.Constant(0.0, at=at), at=at)

    def either(self, at: Span, *parts: Any) -> tree.Formula:
        return tree.join("or", map(_formula, parts), at)

    def both(self, at: Span, *parts: Any) -> tree.Formula:
        return tree.join("and", map(_formula, parts), at)

    def negated(self, at: Span, part: Any) -> tree.Not:
        return tree.Not(_formula(part), at=at)

    def events(self, at: Span, first: str, last: str | None) -> tuple[int, int]:
        low, high = (whole(self._number(token), 1) for token in (first, last or first))
        if low > high:
            raise at.error(f"this range runs backwards. Did you mean X[{high}..{low}]?")
        return low, high

    def marks_in(self, at: Span, events: tuple[int, int], marks: Any) -> tree.MarksIn:
        return tree.MarksIn(*events, marks, at=at)

    def marks_not_in(self, at: Span, events: tuple[int, int], marks: Any) -> tree.MarksIn:
        return tree.MarksIn(*events, tree.AllBut(marks, at=marks.at), at=at)

    def marks_related(self, at: Span, events: Any, relation: str, marks: Any) -> tree.MarksIn:
        build = {"=": self.marks_in, "!=": self.marks_not_in}.get(_SPELLING.get(relation, relation))
        if build is None:
            raise self._at(relation).error('marks have no order. Use "=", "!=" or "in".')
        return build(at, events, marks)

    def mark_at(self, at: Span, events: tuple[int, int]) -> tree.MarkAt:
        if events[0] != events[1]:
            raise at.error(f"a range needs a set of marks, as in {at.text} in {{a, b}}.")
        return tree.MarkAt(events[0], at=at)

    def every(self, at: Span, trigger: Any, directly: str | None, *rest: Any) -> tree.Every:
        direction, partner, barrier, within = rest
        if directly and barrier:
            raise barrier.error('"directly" already allows nothing between. Drop one of the two.')
        if within and not isinstance(within, tree.Constant | tree.CaseSpan):
            raise within.error("this must be a duration of 0 or more, such as 2h.")
        barrier = tree.Anything(at=self._at(directly)) if directly else barrier
        return tree.Every(trigger, str(direction), partner, barrier, within, at=at)

    def comparison(self, at: Span, *chain: Any) -> tree.Formula:
        links = zip(chain[::2], chain[1::2], chain[2::2], strict=False)
        parts = [
            tree.Compare(_term(left), _SPELLING.get(sign, str(sign)), _term(right), at=at)
            for left, sign, right in links
        ]
        return tree.join("and", parts, at)

    def arithmetic(self, at: Span, left: Any, sign: str, right: Any) -> tree.Term:
        return combined(_term(left), _SPELLING.get(sign, str(sign)), _term(right), at)

    def negative(self, at: Span, sign: str, term: Any) -> tree.Term:
        if isinstance(term, tree.Constant) and term != tree.NEVER:
            return tree.Constant(0 - term.amount, term.unit, at=at)
        return combined(tree.Constant(-1.0, at=self._at(sign)), "*", _term(term), at)

    def tau(self, at: Span, occurrence: Any) -> tree.Tau:
        return tree.Tau(occurrence, at=at)

    def time(self, at: Span, occurrence: Any) -> tree.Time:
        return tree.Time(occurrence, at=at)

    def dated(self, at: Span, occurrence: Any) -> tree.Time:
        return tree.Time(occurrence, dated=True, at=at)

    def count(self, at: Span, marks: Any, window: Any) -> tree.Count:
        return tree.Count(marks, _window(window), at=at)

    def aggregate(self, at: Span, how: str, marks: Any, field: Any, window: Any) -> tree.Aggregate:
        return tree.Aggregate(str(how), marks, field, _window(window), at=at)

    def capped(self, at: Span, term: Any, cap: Any) -> tree.Capped:
        if isinstance(term, tree.Deadline):
            term, cap = cap, term
        if isinstance(term, tree.Deadline) or not isinstance(cap, tree.Deadline):
            raise at.error(
                "min takes a term and a constant, as in min(T(a), 1d), or a set and a field, as "
                "in min(a.amount). For the first of two marks, write T({a, b})."
            )
        return tree.Capped(_term(term), cap, at=at)

    def coalesce(self, at: Span, term: Any, otherwise: Any) -> tree.Coalesce:
        return tree.Coalesce(_term(term), _term(otherwise), at=at)

    def total(self, at: Span, each: Any) -> tree.Total:
        return tree.Total(each, at=at)

    def attribute(self, at: Span, field: tree.Field) -> tree.Attribute:
        return tree.Attribute(field.name, at=at)

    def field(self, at: Span, name: str) -> tree.Field:
        return tree.Field(self.value(at, name).text, at=at)

    def constant(self, at: Span, number: str, unit: str | None) -> tree.Constant:
        return tree.Constant(self._number(number).amount, unit and str(unit), at=at)

    def day(self, at: Span, text: str) -> tree.Date:
        numbers: list[Any] = [int(part) for part in re.split(r"\D", text)]
        try:
            written = datetime(*numbers).isoformat()
        except ValueError as fault:
            raise at.error(f"this is no date: {fault}. Write year, month, day.") from None
        return tree.Date(written[: 3 * len(numbers) + 1], at=at)

    def never(self, at: Span) -> tree.Constant:
        return tree.Constant(math.inf, at=at)

    def after(self, at: Span, later: Any, earlier: Any) -> tree.Match:
        if isinstance(later, tree.End):
            raise later.error("end cannot take an after. Compare them, as in τ(end) > τ(a).")
        return replace(later.following(earlier), at=at)

    def end(self, at: Span) -> tree.End:
        return tree.End(at=at)

    def match(self, at: Span, pattern: Any, nth: str | None) -> tree.Match:
        return tree.Match(pattern, whole(self._number(nth), 1) if nth else 1, at=at)

    def pattern(self, at: Span, *sets: tree.MarkSet) -> tuple[tree.MarkSet, ...]:
        return sets

    def word(self, at: Span, name: str) -> tree.MarkSet:
        return (tree.Named if name in self.lets else tree.Mark)(str(name), at=at)

    def string(self, at: Span, text: str) -> tree.Mark:
        try:
            return tree.Mark(json.loads(text, strict=False), at=at)
        except json.JSONDecodeError:
            raise at.error(r"this has an unknown escape. Write a backslash as \\.") from None

    def one_of(self, at: Span, *items: tree.MarkSet) -> tree.OneOf:
        return tree.OneOf(items, at=at)

    def all_but(self, at: Span, marks: tree.MarkSet) -> tree.AllBut:
        return tree.AllBut(marks, at=at)

    def anything(self, at: Span) -> tree.Anything:
        return tree.Anything(at=at)

    def filtered(self, at: Span, marks: tree.MarkSet, test: tree.Formula) -> tree.Filtered:
        return tree.Filtered(marks, test, at=at)

    def related(self, at: Span, *chain: Any) -> tree.Formula:
        tests = []
        for field, sign, value in zip(chain[::2], chain[1::2], chain[2::2], strict=False):
            relation = _SPELLING.get(sign, str(sign))
            if tree.NUMERAL.fullmatch(field.at.text):
                field, relation, value = value, tree.MIRRORED[relation], field
            tests.append(self.among(at, field, (value,), relation))
        return tree.join("and", tests, at)

    def among(self, at: Span, field: Any, values: Any, relation: str = "in") -> tree.Test:
        if tree.NUMERAL.fullmatch(field.at.text):
            raise field.error("expected a field, as in order[amount >= 100].")
        return tree.Test(tree.Field(field.text, at=field.at), relation, values, at=at)

    def not_among(self, at: Span, field: Any, values: Any) -> tree.Test:
        return self.among(at, field, values, "not in")

    def values(self, at: Span, *values: tree.Value) -> tuple[tree.Value, ...]:
        return values

    def value(self, at: Span, *tokens: str) -> tree.Value:
        text = "-" * (len(tokens) - 1) + tokens[-1]
        return tree.Value(self.string(at, text).name if text[0] == '"' else text, at=at)
