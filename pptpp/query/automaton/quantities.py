"""Aggregates and arithmetic. Their values lie in registers, and a node knows if they are final."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pptpp.query.automaton.counting import MANY, tally
from pptpp.query.automaton.parts import DEFERRED, Arrival, Composite, Layout, Part, Tracker
from pptpp.query.automaton.registers import Preset, Register
from pptpp.query.setting import ROUNDING
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import OPERATIONS, varies

_WIDE = 1e150  # beyond any constant, and safe to square


class Amount(NamedTuple):
    """By row: a `value`, NaN if missing, and how far rounding may have moved it."""

    value: Any
    slack: Any = 0.0


class Quantity(Part):
    """A term's automaton. Its verdict is `DEFERRED` once no event can change its registers."""

    bounds = (-np.inf, np.inf)

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        layout.computes = True

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        """Of final `cells[cell, row]` and `registers[register, row]`."""
        raise NotImplementedError

    def judge(self, cells: np.ndarray) -> Any:
        return DEFERRED

    def finish(self, cells: np.ndarray) -> None:
        cells[self.verdict] = DEFERRED


class Known(Quantity):
    """A constant, an attribute, or the whole stretch of time that equals a case's deadline."""

    def __init__(self, layout: Layout, term: tree.Deadline | tree.Attribute) -> None:
        super().__init__(layout)
        if isinstance(term, tree.Constant) and not varies(term):
            self.bounds, self.sides = (layout.setting.amount(term),) * 2, []
        elif isinstance(term, tree.Attribute):
            self.sides = [layout.register(Preset(term, "value"))] * 2
        else:
            self.sides = [layout.register(Preset(term, side)) for side in ("low", "high")]

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        if not self.sides:
            return Amount(self.bounds[0])
        low, high = registers[self.sides]
        return Amount((low + high) / 2, (high - low) / 2)


class Timed(Quantity):
    bounds = (0.0, np.inf)

    def __init__(self, layout: Layout, occurrence: tree.Occurrence) -> None:
        super().__init__(layout)
        self.setting, self.tracker = layout.setting, Tracker(layout, occurrence)
        initial = 0.0 if self.tracker.is_end else np.inf
        self.register = layout.register(Register(occurrence, initial=initial))

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        here = self.tracker.event(cells, arrival.classes)
        arrival.stamps[self.register] |= (here | self.tracker.is_end) & live

    def judge(self, cells: np.ndarray) -> Any:
        return DEFERRED * (self.tracker.done(cells) | self.tracker.impossible)

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        return Amount(registers[self.register], self.setting.rounding(registers[self.register]))


class _Tallied(Quantity):
    """Stamps its `registers` with each event that the tally of `term` counts."""

    def __init__(self, layout: Layout, term: tree.Count | tree.Tau) -> None:
        super().__init__(layout)
        self.tally = tally(layout, term)
        self.registers: list[int] = []

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        arrival.stamps[self.registers] |= live & (self.tally.event(cells, arrival.classes) > 0)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        self.tally.timeout(cells, fired)

    def judge(self, cells: np.ndarray) -> Any:
        return DEFERRED * np.equal(*self.tally.to_come(cells))

    def needs(self, cells: np.ndarray) -> Any:
        return self.tally.needs(cells)


class Counted(_Tallied):
    def __init__(self, layout: Layout, term: tree.Count | tree.Tau) -> None:
        super().__init__(layout, term)
        self.registers = [layout.register(Register(term, "one", "add"))]
        least, most = map(np.max, self.tally.to_come(np.zeros((layout.width, 1), np.int32)))
        self.bounds = (min(float(least), MANY), float(most) if most < MANY else np.inf)
        # An event's number is never, and not the count so far, until the event has come.
        self.came = -1
        if isinstance(term, tree.Tau) and isinstance(term.occurrence, tree.Match):
            self.came = layout.register(Register(term, "one", initial=np.inf))

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        super().event(cells, arrival, live)
        if self.came >= 0:
            arrival.stamps[self.came] |= live & (self.tally.at_end(cells) == 0)

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        count = registers[self.registers[0]]
        return Amount(count if self.came < 0 else np.maximum(count, registers[self.came]))


class Aggregated(_Tallied):
    def __init__(self, layout: Layout, term: tree.Aggregate) -> None:
        super().__init__(layout, term.count)
        self.how, self.taken = term.how, layout.cell()
        takes: tree.Field | int = term.field
        # Before the end, an event's value is held until another shows that it was not the last.
        self.held, self.members = -1, layout.classes.members(term.count.marks)
        if isinstance(term.window, tree.End):
            takes = self.held = layout.register(Register(term.count.marks, term.field))
        if term.how == "sum":
            own = [Register(term, takes, join) for join in ("add", "add size")]
        else:
            own = [Register(term, takes, term.how if term.how in ("max", "min") else "set", np.nan)]
        self.registers = [layout.register(each) for each in own]

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        counts = self.tally.event(cells, arrival.classes) > 0
        arrival.stamps[self.registers] |= live & counts
        cells[self.taken] = counts & (self.how == "first")
        if self.held >= 0:
            arrival.stamps[self.held] |= live & self.members[arrival.classes]

    def judge(self, cells: np.ndarray) -> Any:
        return np.maximum(super().judge(cells), DEFERRED * cells[self.taken])

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        value, *size = registers[self.registers]
        return Amount(value, ROUNDING * size[0] if size else 0.0)


class _Joined(Composite, Quantity):
    """Final once its parts are."""

    parts: Sequence[Any]

    def judge(self, cells: np.ndarray) -> Any:
        return DEFERRED * np.all([part.settle(cells) != 0 for part in self.parts], axis=0)

    def amounts(self, cells: np.ndarray, registers: np.ndarray) -> list[Amount]:
        return [part.amount(cells, registers) for part in self.parts]


class Operation(_Joined):
    def __init__(self, layout: Layout, sign: str) -> None:
        super().__init__(layout)
        self.sign = sign

    def close(self, layout: Layout) -> Any:
        # Finite stand-ins for no bound keep 0 × ∞ and ∞ - ∞ out of the corners.
        left, right = (np.clip(part.bounds, -_WIDE, _WIDE) for part in self.parts)
        corners = OPERATIONS[self.sign](left[:, None], right)
        unbounded = [np.isinf(part.bounds) for part in self.parts]
        far = (unbounded[0][:, None] | unbounded[1]) & (corners != 0)
        low = corners.min() if not (far & (corners < 0)).any() else -np.inf
        # A part without an upper bound may be never, which makes the whole so.
        never = unbounded[0][1] or unbounded[1][1] or (far & (corners > 0)).any()
        self.bounds = (float(low), np.inf if never else float(corners.max()))
        return super().close(layout)

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        (left, left_slack), (right, right_slack) = self.amounts(cells, registers)
        never = np.maximum(left, right) == np.inf
        left, right = np.where(never, 0.0, left), np.where(never, 1.0, right)
        value = OPERATIONS[self.sign](left, right)
        if self.sign == "*":
            slack = left_slack * abs(right) + right_slack * abs(left) + ROUNDING * abs(value)
        elif self.sign == "/":
            slack = left_slack / abs(right) + ROUNDING * abs(value)
        else:
            slack = left_slack + right_slack + ROUNDING * (abs(left) + abs(right))
        return Amount(np.where(never, np.inf, value), slack)


class Coalesced(_Joined):
    def close(self, layout: Layout) -> Any:
        lows, highs = zip(*(part.bounds for part in self.parts), strict=True)
        self.bounds = (min(lows), max(highs))
        return super().close(layout)

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        own, other = self.amounts(cells, registers)
        missing = np.isnan(own.value)
        return Amount(*(np.where(missing, b, a) for a, b in zip(own, other, strict=True)))


class Cap(_Joined):
    """Its parts are the term, and a formula that holds once the term is sure to reach the cap."""

    def __init__(self, layout: Layout, cap: tree.Deadline) -> None:
        super().__init__(layout)
        self.preset = layout.register(Preset(cap, "value")) if varies(cap) else -1
        self.cap = np.inf if varies(cap) else layout.setting.amount(cap)

    def close(self, layout: Layout) -> Any:
        low, high = self.parts[0].bounds
        self.bounds = (-np.inf if self.preset >= 0 else min(low, self.cap), min(high, self.cap))
        return super().close(layout)

    def judge(self, cells: np.ndarray) -> Any:
        term, reached = self.parts
        sure = reached.settle(cells) == 1
        cells[term.verdict : term.stop] *= ~sure
        return DEFERRED * (sure | (term.settle(cells) != 0))

    def needs(self, cells: np.ndarray) -> Any:
        term, reached = self.parts
        # A formula with a bound settles the term by then: it has reached the cap, or has its value.
        bound = np.where(reached.is_open(cells), reached.horizon(cells), np.inf)
        return np.minimum(term.horizon(cells), bound)

    def amount(self, cells: np.ndarray, registers: np.ndarray) -> Amount:
        term, reached = self.parts
        value, slack = term.amount(cells, registers)
        cap = self.cap if self.preset < 0 else registers[self.preset]
        return Amount(np.where(cells[reached.verdict] == 1, cap, np.minimum(value, cap)), slack)


class Comparison(_Joined):
    """Two quantities that differ by no more than their slack are equal. Missing makes it false."""

    def __init__(self, layout: Layout, formula: tree.Compare) -> None:
        super().__init__(layout)
        self.formula = formula
        # A deadline's own slack is all there is, since the end of a day lies just outside it.
        self.rounded = not varies(formula.right), not varies(formula.left)

    def truth(self, cells: np.ndarray, registers: np.ndarray) -> np.ndarray:
        (left, left_slack), (right, right_slack) = self.amounts(cells, registers)
        slack = left_slack * self.rounded[0] + right_slack * self.rounded[1]
        below, above = left + slack < right, left - slack > right
        equal = (left + slack >= right) & (left - slack <= right)
        holds = {"<": below, ">": above, "=": equal, "!=": below | above}
        return (holds | {"<=": below | equal, ">=": above | equal})[self.formula.relation]
