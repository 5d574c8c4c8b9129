"""Lark's tree to our syntax tree, with each node's place in the text."""

import json
import math
from dataclasses import replace
from typing import Any

import lark

from pptpp.errors import suggestion
from pptpp.query.syntax import tree
from pptpp.query.syntax.rules import whole
from pptpp.query.syntax.source import Span

_SPELLING = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">="}


def _formula(node: tree.Node) -> tree.Formula:
    if not isinstance(node, tree.Formula):
        raise node.error("this is not true or false. Compare it with something, as in τ(a) <= 3.")
    return node


def _term(node: tree.Node) -> tree.Term:
    if not isinstance(node, tree.Term):
        raise node.error("this is true or false, where a number or a time is expected.")
    return node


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

    def body(self, at: Span, subject: Any, given: Any) -> tuple[Any, tree.Formula | None]:
        return subject, given and _formula(given)

    def bare(self, at: Span, body: Any) -> tree.Query:
        if isinstance(body[0], tree.Formula):
            return self.probability(at, body)
        return tree.Query("distribution", *body, at=at)

    def probability(self, at: Span, body: Any) -> tree.Query:
        return tree.Query("probability", _formula(body[0]), body[1], at=at)

    def mean(self, at: Span, body: Any) -> tree.Query:
        return tree.Query("mean", _term(body[0]), body[1], at=at)

    def median(self, at: Span, body: Any) -> tree.Query:
        return tree.Query("quantile", _term(body[0]), body[1], 0.5, at=at)

    def quantile(self, at: Span, term: Any, level: str, given: Any) -> tree.Query:
        if not 0 < float(level) < 1:
            raise self._at(level).error("a quantile's level lies between 0 and 1, such as 0.9.")
        return tree.Query("quantile", _term(term), given and _formula(given), float(level), at=at)

    def quantile_last(self, at: Span, term: Any, given: Any, level: str) -> tree.Query:
        return self.quantile(at, term, level, given)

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
        barrier = tree.Anything(at=self._at(directly)) if directly else barrier
        return tree.Every(trigger, str(direction), partner, barrier, within, at=at)

    def comparison(self, at: Span, *chain: Any) -> tree.Formula:
        links = zip(chain[::2], chain[1::2], chain[2::2], strict=False)
        parts = [
            tree.Compare(_term(left), _SPELLING.get(sign, str(sign)), _term(right), at=at)
            for left, sign, right in links
        ]
        return tree.join("and", parts, at)

    def delay(self, at: Span, until: Any, since: Any) -> tree.Delay:
        for side in (until, since):
            if not isinstance(side, tree.Time):
                raise side.error("only times can be subtracted, as in T(b) - T(a).")
        return tree.Delay(until.occurrence, since.occurrence, at=at)

    def tau(self, at: Span, occurrence: Any) -> tree.Tau:
        return tree.Tau(occurrence, at=at)

    def time(self, at: Span, occurrence: Any) -> tree.Time:
        return tree.Time(occurrence, at=at)

    def count(self, at: Span, marks: Any, window: Any) -> tree.Count:
        return tree.Count(marks, None if window == tree.NEVER else window, at=at)

    def count_before(self, at: Span, marks: Any, occurrence: Any) -> tree.Count:
        return tree.Count(marks, occurrence, at=at)

    def capped(self, at: Span, term: Any, cap: Any) -> tree.Capped:
        if isinstance(term, tree.Constant):
            term, cap = cap, term
        if isinstance(term, tree.Constant) or not isinstance(cap, tree.Constant):
            raise at.error(
                "min takes a term and a constant, as in min(T(a), 1d). "
                "For the first of two marks, write T({a, b})."
            )
        return tree.Capped(_term(term), cap, at=at)

    def constant(self, at: Span, number: str, unit: str | None) -> tree.Constant:
        return tree.Constant(self._number(number).amount, unit and str(unit), at=at)

    def negative(self, at: Span, number: str, unit: str | None) -> tree.Constant:
        return tree.Constant(0 - self._number(number).amount, unit and str(unit), at=at)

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
