"""A query read against one model or log: which marks its sets hold, how long its durations are."""

from collections.abc import Sequence

import numpy as np

from pptpp.errors import Error, quoted, suggestion
from pptpp.query.syntax import tree
from pptpp.query.syntax.rules import speaks_of_time
from pptpp.units import convert

_MARKS_LISTED = 12


class Setting:
    """Checks that `query` makes sense for the `owner`, a model or a log, and resolves its words.

    Marks that the query treats alike are one class; `mark_class` maps each mark to its own.
    """

    def __init__(
        self,
        query: tree.Query,
        marks: Sequence[str],
        *,
        unit: str | None,
        timed: bool,
        ends: bool,
        owner: str = "model",
    ) -> None:
        self.unit = unit
        # A gap with mass at infinity ends a case too.
        self.can_end = ends or timed
        index = {mark: i for i, mark in enumerate(marks)}
        nodes = list(query.walk())
        let_names = {let.name for let in query.lets}
        for node in nodes:
            _check_mark(node, index, let_names, owner)
        for node in nodes:
            _check_form(node, unit, timed, ends, owner)

        # Sets are worked out over the marks that the query names and one slot for all the rest,
        # so that a large vocabulary costs nothing.
        named = dict.fromkeys(node.name for node in nodes if isinstance(node, tree.Mark))
        self._slot = {name: slot for slot, name in enumerate(named)}
        slots = np.full(len(marks), len(named))
        slots[[index[name] for name in named]] = np.arange(len(named))
        self._lets: dict[str, np.ndarray] = {}
        for let in query.lets:
            self._lets[let.name] = self._slots_in(let.marks)

        group = np.zeros(len(named) + 1, np.int64)
        for marks_used in _sets_used(query):
            group = np.unique(2 * group + self._slots_in(marks_used), return_inverse=True)[1]
        _, first, inverse = np.unique(group[slots], return_index=True, return_inverse=True)
        self.mark_class = np.argsort(np.argsort(first))[inverse].astype(np.int64)
        self._class_slot = slots[np.sort(first)]
        self.classes = len(first)

    def members(self, marks: tree.MarkSet) -> np.ndarray:
        """Which classes a set of the query holds: bool[classes]."""
        return self._slots_in(marks)[self._class_slot]

    def amount(self, constant: tree.Constant) -> float:
        """A number, or a duration in the owner's unit."""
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

    def deadline(self, window: tree.Constant) -> float:
        """The longest time that still lies within `window`."""
        return self.amount(window) + self.slack(self.amount(window))

    def _slots_in(self, marks: tree.MarkSet) -> np.ndarray:
        inside = np.full(len(self._slot) + 1, isinstance(marks, tree.Anything))
        match marks:
            case tree.Mark(name):
                inside[self._slot[name]] = True
            case tree.Named(name):
                return self._lets[name]
            case tree.AllBut(others):
                return ~self._slots_in(others)
            case tree.OneOf(items):
                for item in items:
                    inside |= self._slots_in(item)
        return inside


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


def _sets_used(node: tree.Node) -> list[tree.MarkSet]:
    if isinstance(node, tree.MarkSet):
        return [node]
    below = (child for child in node.children() if not isinstance(child, tree.Let))
    return [marks for child in below for marks in _sets_used(child)]


def _check_mark(node: tree.Node, marks: dict[str, int], lets: set[str], owner: str) -> None:
    if isinstance(node, tree.Let) and node.name in marks:
        raise node.error(f"this would hide the {owner}'s mark {quoted(node.name)}. Rename the set.")
    if not isinstance(node, tree.Mark) or node.name in marks:
        return
    if node.name in lets:
        hint = " To mean the set, write its name without quotes, after its let."
    elif not (hint := suggestion(node.name, [*lets, *marks])):
        listed = ", ".join(map(quoted, list(marks)[:_MARKS_LISTED]))
        more = len(marks) - _MARKS_LISTED
        hint = f" Its marks are {listed}" + (f" and {more:,} more." if more > 0 else ".")
    raise node.error(f"the {owner} has no mark {quoted(node.name)}.{hint}")


def _check_form(node: tree.Node, unit: str | None, timed: bool, ends: bool, owner: str) -> None:
    if not timed and speaks_of_time(node):
        raise node.error(
            f"the {owner} has no time, only an order of marks. "
            "Ask about event numbers, as in τ(a) <= 3 or N(a, 10)."
        )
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
        case tree.Every():
            raise node.error(f'the {owner}\'s cases do not end, so "every" can never be confirmed.')
