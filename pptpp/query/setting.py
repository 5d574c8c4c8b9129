"""A query read against one model or log: its marks, its fields, and how long its durations are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pptpp.errors import Error, quoted, suggestion
from pptpp.query.calendar import Calendar
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import on_calendar, speaks_of_time, tells_date
from pptpp.units import SECONDS, convert

# By field: `float` for a number, and the levels of a category.
Kinds = Mapping[str, Any]
# Sums that differ by less than this share of the sizes of their addends are equal. It covers the
# rounding of thousands of additions, and still tells a cent in a billion.
ROUNDING = 1e-12
_LISTED = 12


class Setting:
    """Checks that `query` makes sense for the `owner`, a model or a log, and resolves its words.

    Sets are worked out over `slots`: one for each mark that the query names and one for all the
    rest, so that a large vocabulary costs nothing. A case `may_stop` under a plan.
    """

    def __init__(
        self,
        query: tree.Node,
        marks: Sequence[str],
        *,
        unit: str | None,
        timed: bool,
        ends: bool,
        fields: Kinds | None = None,
        calendar: Calendar | None = None,
        may_stop: bool = False,
        owner: str = "model",
    ) -> None:
        self.marks, self.unit, self.owner = marks, unit, owner
        self.fields, self.calendar = fields or {}, calendar or Calendar()
        # A gap with mass at infinity ends a case too.
        self.can_end = ends or timed or may_stop
        self.ticks = SECONDS[unit or "s"] * 1e6  # microseconds in a unit, for cases with dates
        self.index = {mark: i for i, mark in enumerate(marks)}
        nodes = list(query.walk())
        self.lets = {node.name: node.marks for node in nodes if isinstance(node, tree.Let)}
        self._levels: dict[str, dict[str, int]] = {}
        for node in nodes:
            self._check_mark(node)
            self._check_field(node)
        self._timed, self._ends = timed, ends
        self.check(query)

        named = dict.fromkeys(node.name for node in nodes if isinstance(node, tree.Mark))
        self._slot = {name: slot for slot, name in enumerate(named)}
        self.slots = np.full(len(marks), len(named))
        self.slots[[self.index[name] for name in named]] = np.arange(len(named))
        self._plain_lets: dict[str, np.ndarray] = {}
        for name, own in self.lets.items():
            if not self.has_filter(own):
                self._plain_lets[name] = self.slots_in(own)

    def check(self, root: tree.Node) -> None:
        """Refuse a form that needs time, a unit or endings where the owner has none."""
        for node in root.walk():
            _check_form(node, self.unit, self._timed, self._ends, self.owner)

    def has_filter(self, marks: tree.MarkSet) -> bool:
        return any(
            isinstance(node, tree.Filtered)
            or (isinstance(node, tree.Named) and node.name not in self._plain_lets)
            for node in marks.walk()
        )

    def values(self, test: tree.Test) -> np.ndarray:
        """What `test` compares its field with: numbers, or the indices of levels."""
        name, kind = test.field.name, self.fields[test.field.name]
        if kind is float:
            for value in test.values:
                if not tree.NUMERAL.fullmatch(value.text) or abs(float(value.text)) > 1e100:
                    raise value.error(f"{test.field} is a number, and this is not one.")
            return np.array([float(value.text) for value in test.values])
        if name not in self._levels:
            self._levels[name] = {level: index for index, level in enumerate(kind)}
        levels = self._levels[name]
        for value in test.values:
            if value.text not in levels:
                raise value.error(
                    f"the {self.owner}'s field {quoted(name)} has no value {quoted(value.text)}."
                    + _hint(value.text, kind, "values")
                )
        return np.array([levels[value.text] for value in test.values], np.int64)

    def amount(self, constant: tree.Term) -> float:
        """A number, or a duration of a fixed length in the owner's unit."""
        assert isinstance(constant, tree.Constant)
        if self.unit is None or constant.unit is None or constant.unit in ("t", self.unit):
            return constant.amount
        return convert(constant.amount, constant.unit, self.unit)

    def slack(self, duration: float, *, of_delays: bool = False) -> float:
        """How far a time may pass `duration` and still equal it, since times are rounded.

        Two times that are tied are the same float, so a plain comparison with 0 gets no slack.
        Two equal delays need not be.
        """
        if duration == 0 and not of_delays:
            return 0.0
        if self.unit is None:
            return 1e-9 * (abs(duration) or 1.0)
        return max(1e-9 * abs(duration), convert(1e-7, "s", self.unit))

    def rounding(self, times: np.ndarray) -> np.ndarray:
        """The `slack` of each of these times, or of delays; the least for one that is never."""
        least = ROUNDING if self.unit is None else convert(1e-7, "s", self.unit)
        return np.maximum(1e-9 * np.abs(np.nan_to_num(times, posinf=0.0)), least)

    def deadline(self, window: tree.Term) -> float:
        """The longest time that still lies within `window`."""
        return self.amount(window) + self.slack(self.amount(window))

    def slots_in(self, marks: tree.MarkSet) -> np.ndarray:
        """bool [slots], for a set without a filter."""
        inside = np.full(len(self._slot) + 1, isinstance(marks, tree.Anything))
        match marks:
            case tree.Mark(name):
                inside[self._slot[name]] = True
            case tree.Named(name):
                return self._plain_lets[name]
            case tree.AllBut(others):
                return ~self.slots_in(others)
            case tree.OneOf(items):
                for item in items:
                    inside |= self.slots_in(item)
        return inside

    def _check_mark(self, node: tree.Node) -> None:
        if isinstance(node, tree.Let) and node.name in self.index:
            raise node.error(
                f"this would hide the {self.owner}'s mark {quoted(node.name)}. Rename the set."
            )
        if not isinstance(node, tree.Mark) or node.name in self.index:
            return
        hint = suggestion(node.name, self.lets) or _hint(node.name, self.marks, "marks")
        if node.name in self.lets:
            hint = " To mean the set, write its name without quotes, after its let."
        raise node.error(f"the {self.owner} has no mark {quoted(node.name)}.{hint}")

    def _check_field(self, node: tree.Node) -> None:
        if not isinstance(node, tree.Test | tree.Aggregate):
            return
        field = node.field
        if field.name not in self.fields:
            hint = " It has none: name them when reading the log, with fields= (--fields)."
            hint = _hint(field.name, list(self.fields), "fields") if self.fields else hint
            raise field.error(f"the {self.owner} has no field {quoted(field.name)}.{hint}")
        if (levels := self.fields[field.name]) is not float:
            example = tree.Test(field, "=", (tree.Value([*levels[:1], "x"][0]),))
            if isinstance(node, tree.Aggregate):
                count = tree.Count(tree.Filtered(node.marks, example), node.window)
                raise field.error(
                    f"{field} is a category, and {node.how} takes a number. Pick events by it with "
                    f"a filter, as in {count}."
                )
            if node.relation[0] in "<>":
                raise node.error(
                    f'{field} is a category, which has no order. Use "=", "!=" or "in".'
                )
        if isinstance(node, tree.Test):
            self.values(node)


def settle_scope(query: tree.Query, scope: str | None) -> tree.Scope:
    """The scope that the query's text and the caller's argument give between them."""
    if scope not in (None, "case", "future"):
        raise Error(f'The scope is "case" or "future", not {quoted(str(scope))}.')
    if scope and query.scope and scope != query.scope:
        raise query.error(
            f"this query says scope {query.scope}, but the scope asked for is {quoted(scope)}. "
            "Drop one of the two."
        )
    return "case" if (scope or query.scope) == "case" else "future"


def _hint(word: str, known: Sequence[str], noun: str) -> str:
    listed, more = ", ".join(map(quoted, known[:_LISTED])), len(known) - _LISTED
    rest = f" and {more:,} more" if more > 0 else ""
    return suggestion(word, known) or f" Its {noun} are {listed}{rest}."


def _check_form(node: tree.Node, unit: str | None, timed: bool, ends: bool, owner: str) -> None:
    if not timed and isinstance(node, tree.Planned):
        raise node.time.error(
            f"the {owner} has no time, only an order of marks, so no event can be planned. "
            "A plan can still change a mark's rate, as in do(rate(a) * 2)."
        )
    if not timed and speaks_of_time(node):
        raise node.error(
            f"the {owner} has no time, only an order of marks. "
            "Ask about event numbers, as in τ(a) <= 3 or N(a, 10)."
        )
    if unit is None and (on_calendar(node) or tells_date(node)):
        raise node.error(f"the {owner}'s times are plain numbers, and this needs dates.")
    if isinstance(node, tree.Constant) and unit is None and node.unit not in (None, "t"):
        raise node.error(
            f"the {owner}'s times are plain numbers with no unit. Write "
            f"{tree.Constant(node.amount, 't')} for its own scale, or name the unit when reading "
            "the log, with read_log(unit=...)."
        )
    if ends:
        return
    match node:
        case tree.End():
            raise node.error(f"the {owner}'s cases do not end, so they have no last event.")
        case tree.Count(marks, None):
            raise node.error(
                f"the {owner}'s cases do not end, so this count needs a window, "
                f"as in N({marks}, 10)."
            )
        case tree.Aggregate(how, window=None) if how != "first":
            raise node.error(
                f"the {owner}'s cases do not end, so this needs a window, "
                f"as in {replace(node, window=tree.Constant(10))}."
            )
        case tree.Every():
            raise node.error(f'the {owner}\'s cases do not end, so "every" can never be confirmed.')
