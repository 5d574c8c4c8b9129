"""The automata that need clocks: comparisons of times, and `every`."""

from collections import Counter

import numpy as np

from pptpp.query.automaton.parts import Arrival, Layout, Part, Tracker, verdict_of
from pptpp.query.automaton.registers import Preset, Register, Side
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import on_calendar, varies

# The end of a deadline that counts on the left of <=, and on the right.
_SIDES: dict[int, Side] = {1: "low", -1: "high"}


def signed_occurrences(term: tree.Term) -> list[tuple[tree.Occurrence, int]]:
    """The times that `term` adds and subtracts."""
    if isinstance(term, tree.Delay):
        return [(term.until, 1), (term.since, -1)]
    return [(term.occurrence, 1)] if isinstance(term, tree.Time) else []


class TimeAtMost(Part):
    """`left <= right` for times, delays and finite durations.

    If every occurrence comes, this says Σ weight · time <= limit. Put the present time in place
    of each one still pending: the sum is then continuous and piecewise linear as time passes,
    and its slope is the pending weight. So one bit says whether the inequality holds now, and
    one timer for each set of pending occurrences flips it. `end` is pending to the last.

    A limit that differs by case is a register, whose sign says how the bit starts.
    """

    def __init__(self, layout: Layout, left: tree.Term, right: tree.Term) -> None:
        super().__init__(layout)
        setting = layout.setting
        weights: Counter[tree.Occurrence] = Counter()
        limit = 0.0
        own: dict[int, int] = {}  # the register of a limit that differs by case, and its sign
        for side, term in ((1, left), (-1, right)):
            for occurrence, sign in signed_occurrences(term):
                weights[occurrence] += side * sign
            if varies(term):
                own = {layout.register(Preset(term, _SIDES[side])): -side}
            elif isinstance(term, tree.Constant):
                limit -= side * setting.amount(term)
        limit += setting.slack(limit, of_delays=compares_delays(left, right))

        self.flipped = layout.cell()
        self.holds_at_first = varies(right) if own else limit >= 0
        for signed in own.items():
            layout.flips.setdefault(signed, []).append(self.flipped)
        trackers = {occurrence: Tracker(layout, occurrence) for occurrence in weights}
        self.trackers = list(trackers.values())
        self.left, self.right = (
            [trackers[occurrence] for occurrence, _ in signed_occurrences(term)]
            for term in (left, right)
        )

        # Tables by the set of occurrences that have come, as bits.
        sets = 1 << len(weights)
        self.timer, self.slope = np.full(sets, -1), np.zeros(sets, np.int64)
        self.can_rise, self.can_fall = np.zeros(sets, bool), np.zeros(sets, bool)
        self.stamped: dict[Tracker, set[int]] = {tracker: set() for tracker in self.trackers}
        for bits in range(sets):
            come = [occurrence for i, occurrence in enumerate(weights) if bits >> i & 1]
            pending = [weight for key, weight in weights.items() if key not in come]
            self.can_rise[bits] = any(weight > 0 for weight in pending)
            self.can_fall[bits] = any(weight < 0 for weight in pending)
            slope = self.slope[bits] = sum(pending)
            if not slope or tree.End() in come:
                continue
            read = {key: layout.register(Register(key)) for key in come if weights[key]}
            past = {register: -weights[key] / slope for key, register in read.items()}
            past |= {register: sign / slope for register, sign in own.items()}
            for side, span, delay in ((1, left, right), (-1, right, left)):
                # Calendar time is counted from the delay's start, and not from the query's.
                if varies(span) and on_calendar(span) and _begun(delay, come):
                    read = {come[0]: layout.later(come[0], span, _SIDES[side])}
                    past = {read[come[0]]: 1.0}
            for key, register in read.items():
                self.stamped[trackers[key]].add(register)
            self.timer[bits] = layout.timer(past, limit / slope, closed=slope < 0)

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        for tracker in self.trackers:
            here = tracker.event(cells, arrival.classes)
            for register in self.stamped[tracker]:
                arrival.stamps[register] |= here & live

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        come = self._come(cells)
        heading_across = self._holds(cells) == (self.slope[come] > 0)
        cells[self.flipped] ^= heading_across & fired[self.timer[come], np.arange(len(come))]

    def judge(self, cells: np.ndarray) -> np.ndarray:
        come, holds = self._come(cells), self._holds(cells)
        left_never, right_never = (
            any(tracker.impossible for tracker in side) for side in (self.left, self.right)
        )
        return verdict_of(
            right_never | (holds & ~self.can_rise[come] & _all_occur(self.left, cells)),
            (left_never | (~holds & ~self.can_fall[come])) & _all_occur(self.right, cells),
        )

    def holds_at_end(self, cells: np.ndarray) -> np.ndarray:
        return ~_all_occur(self.right, cells) | _all_occur(self.left, cells) & self._holds(cells)

    def _holds(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.flipped] != self.holds_at_first

    def _come(self, cells: np.ndarray) -> np.ndarray:
        return np.sum([t.done(cells) * (1 << i) for i, t in enumerate(self.trackers)], axis=0)


def _begun(term: tree.Term, come: list[tree.Occurrence]) -> bool:
    """Whether `term` is a delay of which the start alone has come."""
    return isinstance(term, tree.Delay) and come == [term.since]


def compares_delays(left: tree.Term, right: tree.Term) -> bool:
    """Whether a delay stands against another delay or a time, rather than a constant."""
    return len(signed_occurrences(left) + signed_occurrences(right)) > 2


def _all_occur(trackers: list[Tracker], cells: np.ndarray) -> np.ndarray:
    return np.all([tracker.occurs(cells) for tracker in trackers], axis=0)


class _Every(Part):
    """One bit, and with `within` one register that says since when it has been set."""

    def __init__(self, layout: Layout, formula: tree.Every) -> None:
        super().__init__(layout)
        self.bit = layout.cell()
        setting = layout.setting
        self.trigger = layout.classes.members(formula.trigger)
        self.partner = layout.classes.members(formula.partner)
        self.barrier = layout.classes.members(formula.barrier or tree.OneOf(()))
        self.register = self.timer = -1
        if varies(formula.within):
            self.register = layout.later(formula, formula.within, "high")
            self.timer = layout.timer({self.register: 1.0}, 0.0)
        elif formula.within:
            self.register = layout.register(Register(formula))
            self.timer = layout.timer({self.register: 1.0}, setting.deadline(formula.within))

    def stamp(self, arrival: Arrival, where: np.ndarray) -> None:
        if self.register >= 0:
            arrival.stamps[self.register] |= where


class Followed(_Every):
    """The bit says that a trigger awaits its partner. The oldest one sets the deadline."""

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        waiting = (cells[self.bit] == 1) & ~self.partner[arrival.classes]
        trigger = self.trigger[arrival.classes]
        cells[self.verdict, live & waiting & self.barrier[arrival.classes]] = -1
        cells[self.bit] = waiting | trigger
        self.stamp(arrival, live & trigger & ~waiting)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        cells[self.verdict, (cells[self.bit] == 1) & fired[self.timer]] = -1

    def holds_at_end(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.bit] == 0


class Preceded(_Every):
    """The bit says that a trigger would have its partner now."""

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        covered, partner = cells[self.bit] == 1, self.partner[arrival.classes]
        cells[self.verdict, live & self.trigger[arrival.classes] & ~covered] = -1
        cells[self.bit] = partner | covered & ~self.barrier[arrival.classes]
        self.stamp(arrival, live & partner)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        cells[self.bit] *= ~fired[self.timer]

    def holds_at_end(self, cells: np.ndarray) -> bool:
        return True
