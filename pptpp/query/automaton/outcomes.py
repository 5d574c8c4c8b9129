"""The automaton of a whole query: what it reads off a future, and under which condition."""

from typing import Any, Literal

import numpy as np

from pptpp.query.automaton.classes import Classes
from pptpp.query.automaton.counting import MANY, tally
from pptpp.query.automaton.formulas import formula_part, quantity
from pptpp.query.automaton.parts import DEFERRED, Arrival, Fixed, Layout, Part, Tracker
from pptpp.query.automaton.registers import Register
from pptpp.query.automaton.simplifying import simplified
from pptpp.query.automaton.timing import signed_occurrences
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import is_computed, is_time, is_whole

Measure = Literal["truth", "mark", "number", "time", "value"]


class Reading:
    """A subject's automaton. Its value is NaN while unknown.

    Where it has registers, a finite value means "add `plus` and subtract `minus`".
    """

    measure: Measure
    bounds: tuple[float, float]
    plus = minus = -1
    part: Any  # of a reading that can defer

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        raise NotImplementedError

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        pass

    def value(self, cells: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def at_end(self, cells: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def horizon(self, cells: np.ndarray) -> Any:
        return np.inf

    def defers(self, cells: np.ndarray) -> Any:
        """Where a known value is only a stand-in for what `computed` gives."""
        return False

    def computed(self, cells: np.ndarray, registers: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class _OfPart(Reading):
    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        self.part.advance(cells, arrival, live)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        self.part.timeout(cells, fired)

    def value(self, cells: np.ndarray) -> np.ndarray:
        return np.array([0.0, np.nan, 1.0, 0.0])[self.part.settle(cells) + 1]

    def at_end(self, cells: np.ndarray) -> np.ndarray:
        self.part.finish(cells)
        return self.value(cells)

    def horizon(self, cells: np.ndarray) -> np.ndarray:
        return self.part.horizon(cells)

    def defers(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.part.verdict] == DEFERRED


class _Truth(_OfPart):
    measure, bounds = "truth", (0.0, 1.0)

    def __init__(self, layout: Layout, formula: tree.Formula) -> None:
        self.part = formula_part(layout, formula)

    def computed(self, cells: np.ndarray, registers: np.ndarray) -> np.ndarray:
        return self.part.truth(cells, registers)


class _Computed(_OfPart):
    def __init__(self, layout: Layout, term: tree.Term) -> None:
        self.part = quantity(layout, term)
        self.measure = "time" if is_time(term) else "number" if is_whole(term) else "value"
        self.bounds = self.part.bounds

    def computed(self, cells: np.ndarray, registers: np.ndarray) -> np.ndarray:
        return self.part.amount(cells, registers).value


class _Number(Reading):
    measure = "number"

    def __init__(self, layout: Layout, term: tree.Term) -> None:
        self.sum, self.tally = layout.cell(), tally(layout, term)
        low, high = map(np.max, self.tally.to_come(np.zeros((layout.width, 1), np.int32)))
        self.bounds = (float(low), float(high) if high < MANY else np.inf)

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        cells[self.sum] += self.tally.event(cells, arrival.classes)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        self.tally.timeout(cells, fired)

    def value(self, cells: np.ndarray) -> np.ndarray:
        least, most = self.tally.to_come(cells)
        return np.where(least == most, cells[self.sum] + least, np.nan)

    def at_end(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.sum] + self.tally.at_end(cells) + 0.0

    def horizon(self, cells: np.ndarray) -> Any:
        return self.tally.needs(cells)


class _Time(Reading):
    measure = "time"

    def __init__(self, layout: Layout, term: tree.Term) -> None:
        occurrences = [occurrence for occurrence, _ in signed_occurrences(term)]
        self.trackers = [Tracker(layout, occurrence) for occurrence in occurrences]
        self.registers = [layout.register(Register(occurrence)) for occurrence in occurrences]
        self.plus, self.minus = [*self.registers, -1][:2]
        self.bounds = (-np.inf if _can_be_negative(term) else 0.0, np.inf)

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        for tracker, register in zip(self.trackers, self.registers, strict=True):
            here = tracker.event(cells, arrival.classes)
            arrival.stamps[register] |= (here | tracker.is_end) & live

    def value(self, cells: np.ndarray) -> np.ndarray:
        unknown = np.inf if any(tracker.impossible for tracker in self.trackers) else np.nan
        return np.where(np.all([t.done(cells) for t in self.trackers], axis=0), 0.0, unknown)

    def at_end(self, cells: np.ndarray) -> np.ndarray:
        return np.where(np.all([t.occurs(cells) for t in self.trackers], axis=0), 0.0, np.inf)


def _can_be_negative(term: tree.Term) -> bool:
    if not isinstance(term, tree.Delay) or isinstance(term.until, tree.End):
        return False
    return term.since not in term.until.stages()


class _MarkAt(Reading):
    """The mark goes into a register, so that the graph does not grow with the vocabulary."""

    measure = "mark"

    def __init__(self, layout: Layout, term: tree.MarkAt) -> None:
        self.number, self.seen = term.number, layout.cell()
        self.plus = layout.register(Register(term, "mark"))
        setting = layout.setting
        self.bounds = (0.0, np.inf if setting.can_end else len(setting.marks) - 1.0)

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        arrival.stamps[self.plus] |= live & (self.horizon(cells) == 1)
        cells[self.seen] += self.horizon(cells) > 0

    def value(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self.horizon(cells) == 0, 0.0, np.nan)

    def at_end(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self.horizon(cells) == 0, 0.0, np.inf)

    def horizon(self, cells: np.ndarray) -> np.ndarray:
        return self.number - cells[self.seen]


def _reading(layout: Layout, subject: tree.Formula | tree.Term) -> Reading:
    if isinstance(subject, tree.Formula):
        return _Truth(layout, subject)
    if isinstance(subject, tree.MarkAt):
        return _MarkAt(layout, subject)
    if is_computed(subject):
        return _Computed(layout, subject)
    return (_Time if is_time(subject) else _Number)(layout, subject)


class Machine:
    """The product of a query's parts, on batches of nodes: `cells[cell, node]`.

    An outcome is a pair (given, value), where given is 1 if the condition holds, -1 if it fails
    and 0 if the node is still open. An infinite value stands for the cap, if there is one. Where
    given is `DEFERRED`, the registers have a say in the condition or in the value.
    """

    def __init__(self, query: tree.Query, setting: Setting) -> None:
        self.query = query = simplified(query)
        self.layout = layout = Layout(setting, Classes(query, setting))
        subject = query.subject
        caps: list[tree.Deadline] = [tree.NEVER]
        while isinstance(subject, tree.Capped) and not is_computed(subject):
            caps.append(subject.cap)
            subject = subject.term
        cap = min(caps, key=setting.amount)
        self.cap = setting.amount(cap)
        self.reading = _reading(layout, subject)
        self.reading_cells = slice(0, layout.width)
        low, high = self.reading.bounds
        self.bounds = (min(low, self.cap), min(high, self.cap))

        def part(formula: tree.Formula | None, otherwise: bool) -> Part:
            return formula_part(layout, formula) if formula else Fixed(layout, otherwise)

        # A capped term is known as soon as it is sure to reach its cap.
        reaches = None
        if isinstance(subject, tree.Term) and cap != tree.NEVER:
            reaches = tree.Compare(cap, "<=", subject)
        self.reached = part(reaches, False)
        self.condition = part(query.given, True)

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Take an event at each node, and return the stamps: bool[registers, nodes]."""
        arrival = Arrival(classes, np.zeros((len(self.layout.registers), len(classes)), bool))
        below_cap = cells[self.reached.verdict] <= 0
        self.reading.event(cells, arrival, below_cap)
        for part in (self.reached, self.condition):
            part.advance(cells, arrival, np.ones(len(classes), bool))
        return arrival.stamps

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        for part in (self.reading, self.reached, self.condition):
            part.timeout(cells, fired)

    def settle(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Wipe what no longer matters, and return each node's outcome."""
        reached = self.reached.settle(cells) > 0
        value = np.where(reached, np.inf, self.reading.value(cells))
        cells[self.reading_cells] *= ~reached
        given = self.condition.settle(cells)
        given = np.where((given > 0) & self.reading.defers(cells), DEFERRED, given)
        return np.where(np.isnan(value), np.minimum(given, 0), given), value

    def ending(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take the case's ending at each node, and return its outcome."""
        self.reached.finish(cells)
        self.condition.finish(cells)
        value = np.where(self.reached.settle(cells) > 0, np.inf, self.reading.at_end(cells))
        given = self.condition.settle(cells)
        return np.where((given > 0) & self.reading.defers(cells), DEFERRED, given), value

    def verdicts(self, cells: np.ndarray) -> np.ndarray:
        """The cells of decided nodes, less all that `computed` does not read."""
        kept = cells.copy()
        kept[self.reading_cells] *= self.reading.defers(cells)
        kept[self.reached.verdict : self.condition.verdict] = 0
        return kept

    def computed(
        self, cells: np.ndarray, registers: np.ndarray, value: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """At deferred nodes of this `value`: whether the condition holds, and the outcome."""
        defers = self.reading.defers(cells)
        with np.errstate(invalid="ignore"):  # a missing term may meet one that is never
            if np.any(defers):
                value = np.where(defers, self.reading.computed(cells, registers), value)
            return self.condition.truth(cells, registers), value

    def horizon(self, cells: np.ndarray) -> np.ndarray:
        own, reached = self.reading.horizon(cells), cells[self.reached.verdict]
        subject = np.where(reached < 0, own, np.minimum(own, self.reached.horizon(cells)))
        return np.maximum(subject, self.condition.horizon(cells))
