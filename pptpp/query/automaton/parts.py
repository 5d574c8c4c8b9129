"""Small automata that a query is assembled from, and the logic that joins them.

A node of the graph is a column of whole numbers, and each part owns a few of its cells. Parts
work in place on a batch of nodes, `cells[cell, node]`, and all start from zeros. Once a part is
decided its cells are wiped, so that nodes which differ only in what no longer matters are equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pptpp.query.automaton.classes import Classes
from pptpp.query.automaton.registers import Later, Preset, Register, Side
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import varies

# The verdict of a part that no event can change any more, and whose result lies in the registers.
DEFERRED = 2

Timer = tuple[tuple[tuple[int, float], ...], float, bool]  # (register, weight)s, offset, closed


class Layout:
    """Hands out cells, registers and timers. Equal registers and timers are shared."""

    def __init__(self, setting: Setting, classes: Classes) -> None:
        self.setting, self.classes = setting, classes
        self.width = 0
        self.registers: dict[Register | Preset, int] = {}
        self.timers: dict[Timer, int] = {}
        self.computes = False  # whether any part can be deferred
        # By (register, sign): the cells that start as 1 in a case where sign × register < 0,
        # or with a negative sign where it is >= 0.
        self.flips: dict[tuple[int, int], list[int]] = {}

    def cell(self) -> int:
        self.width += 1
        return self.width - 1

    def register(self, register: Register | Preset) -> int:
        return self.registers.setdefault(register, len(self.registers))

    def later(self, holds: tree.Node, span: tree.Deadline, side: Side) -> int:
        """A register for the time at which `span` has passed since the event that stamps it."""
        zero, factor = self.register(Preset(span, "zero")), self.register(Preset(span, "factor"))
        return self.register(Register(holds, Later(span, side, zero, factor)))

    def window(self, window: tree.Deadline) -> int:
        """The timer that an event after `window` fires."""
        if varies(window):
            return self.timer({self.register(Preset(window, "high")): 1.0}, 0.0)
        return self.timer({}, self.setting.deadline(window))

    def timer(self, weights: dict[int, float], offset: float, *, closed: bool = False) -> int:
        key = (tuple(sorted(weights.items())), offset, closed)
        return self.timers.setdefault(key, len(self.timers))


@dataclass(frozen=True)
class Arrival:
    """An event for each node of a batch."""

    classes: np.ndarray  # int[nodes]
    stamps: np.ndarray  # bool[registers, nodes], which the parts fill in


class Part:
    """A formula's automaton. Its verdict is 1 for true, -1 for false, 0 while open, or `DEFERRED`.

    A deferred part keeps the verdicts of its own `parts`, which `truth` reads.
    """

    parts: Sequence["Part"] = ()

    def __init__(self, layout: Layout) -> None:
        self.verdict = layout.cell()
        self.stop = 0  # one past its last cell, once `close` has been called

    def close(self, layout: Layout) -> Self:
        self.stop = layout.width
        return self

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        """Take an event. Only nodes that are `live`, where this part matters, may stamp."""

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        """Take the news that an event is arriving after the deadlines `fired[timer, node]`.

        The last row is all false, so that the timer -1 never fires.
        """

    def judge(self, cells: np.ndarray) -> Any:
        """The verdict that the cells imply."""
        return 0

    def holds_at_end(self, cells: np.ndarray) -> Any:
        """Whether an open part is true if the case ends here."""
        return False

    def needs(self, cells: np.ndarray) -> Any:
        """A bound on the events that an open part still needs."""
        return np.inf

    def is_open(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.verdict] == 0

    def advance(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        self.event(cells, arrival, live & self.is_open(cells))

    def settle(self, cells: np.ndarray) -> np.ndarray:
        """Record and return the verdict, and wipe the cells where there is one."""
        verdict, is_open = cells[self.verdict].copy(), self.is_open(cells)
        if self.parts or is_open.any():
            cells[self.verdict] = verdict = np.where(is_open, self.judge(cells), verdict)
        cells[self.verdict + 1 : self.stop] *= abs(verdict) != 1 if self.parts else verdict == 0
        return verdict

    def finish(self, cells: np.ndarray) -> None:
        """Take the case's ending, after which `settle` finds nothing open."""
        verdict = np.where(self.holds_at_end(cells), 1, -1)
        cells[self.verdict] = np.where(self.is_open(cells), verdict, cells[self.verdict])

    def truth(self, cells: np.ndarray, registers: np.ndarray) -> np.ndarray:
        """Whether it holds, given settled `cells[cell, row]` and `registers[register, row]`."""
        return cells[self.verdict] == 1

    def horizon(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self.is_open(cells), self.needs(cells), 0.0)


def verdict_of(true: Any, false: Any) -> np.ndarray:
    return np.where(true, 1, np.where(false, -1, 0))


class Fixed(Part):
    def __init__(self, layout: Layout, holds: bool) -> None:
        super().__init__(layout)
        self.holds = holds

    def settle(self, cells: np.ndarray) -> np.ndarray:
        cells[self.verdict] = 1 if self.holds else -1
        return cells[self.verdict].copy()

    def finish(self, cells: np.ndarray) -> None:
        pass


class Composite(Part):
    """Runs its `parts` side by side. They are added after construction, so that their cells follow
    this part's own.
    """

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        for part in self.parts:
            part.advance(cells, arrival, live)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        for part in self.parts:
            part.timeout(cells, fired)

    def finish(self, cells: np.ndarray) -> None:
        for part in self.parts:
            part.finish(cells)

    def needs(self, cells: np.ndarray) -> Any:
        return np.max([part.horizon(cells) for part in self.parts], axis=0)


class Product(Composite):
    """True if all its parts are, with `sign` -1 the complement of that.

    By De Morgan's law this is "and", "or" and "not".
    """

    def __init__(self, layout: Layout, sign: int, inner_sign: int) -> None:
        super().__init__(layout)
        self.sign, self.inner_sign = sign, inner_sign

    def judge(self, cells: np.ndarray) -> np.ndarray:
        verdicts = np.array([part.settle(cells) for part in self.parts])
        deferred = verdicts == DEFERRED
        least = np.where(deferred, 1, self.inner_sign * verdicts).min(axis=0)
        return np.where((least == 1) & deferred.any(axis=0), DEFERRED, self.sign * least)

    def truth(self, cells: np.ndarray, registers: np.ndarray) -> np.ndarray:
        holds = np.ones(cells.shape[1], bool)
        for part in self.parts:
            holds &= part.truth(cells, registers) == (self.inner_sign > 0)
        own = cells[self.verdict]
        return np.where(own == DEFERRED, holds == (self.sign > 0), own == 1)


class MarksIn(Part):
    def __init__(self, layout: Layout, formula: tree.MarksIn) -> None:
        super().__init__(layout)
        self.seen = layout.cell()
        self.first, self.last = formula.first, formula.last
        self.members = layout.classes.members(formula.marks)
        self.certain = self.members.all() and not layout.setting.can_end

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        cells[self.seen] += 1
        wrong = (cells[self.seen] >= self.first) & ~self.members[arrival.classes]
        cells[self.verdict, wrong & live] = -1

    def judge(self, cells: np.ndarray) -> np.ndarray:
        return verdict_of(self.certain | (cells[self.seen] == self.last), not self.members.any())

    def needs(self, cells: np.ndarray) -> np.ndarray:
        return self.last - cells[self.seen]


class Tracker:
    """Watches for an occurrence. `end` stays pending here, since only the ending reveals it."""

    def __init__(self, layout: Layout, occurrence: tree.Occurrence) -> None:
        self.is_end = isinstance(occurrence, tree.End)
        self.matches = layout.cell()  # summed over the stages of `after`
        self.prefixes = layout.cell()  # bit i: the last i + 1 events fit the pattern's start
        stages = [] if isinstance(occurrence, tree.End) else occurrence.stages()
        self.goals = np.cumsum([stage.nth for stage in stages], dtype=np.int64)
        # The tables by stage have one more row, for when there is nothing left to find.
        self.fits = np.zeros((len(stages) + 1, layout.classes.count), np.int64)
        self.length = np.array([len(stage.pattern) for stage in stages] + [1])
        self.impossible = bool(stages and stages[0].after)  # nothing comes after the end
        for row, stage in zip(self.fits, stages, strict=False):
            for position, marks in enumerate(stage.pattern):
                members = layout.classes.members(marks)
                row |= members.astype(np.int64) << position
                self.impossible |= not members.any()
        if self.impossible:
            self.fits[:] = 0
        self.total = int(self.goals[-1]) if stages else 1
        self.lead_in = np.cumsum(self.length[::-1] - 1)[::-1]

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Take an event, and say where it is the occurrence."""
        stage = self._stage(cells)
        prefixes = (cells[self.prefixes] << 1 | 1) & self.fits[stage, classes]
        whole = 1 << self.length[stage] - 1
        matched = prefixes >= whole
        cells[self.matches] += matched
        cells[self.prefixes] = (prefixes & ~whole) * (self._stage(cells) == stage)
        return matched & self.done(cells)

    def done(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.matches] == self.total

    def occurs(self, cells: np.ndarray) -> np.ndarray:
        """Where it has occurred or is sure to."""
        return self.done(cells) | self.is_end

    def soonest(self, cells: np.ndarray) -> np.ndarray:
        """A lower bound on the further events that it takes."""
        if self.is_end or self.impossible:
            return np.full(cells.shape[1], np.inf if self.impossible else 0.0)
        longest_prefix = np.frexp(cells[self.prefixes])[1]
        return self.total - cells[self.matches] + self.lead_in[self._stage(cells)] - longest_prefix

    def _stage(self, cells: np.ndarray) -> np.ndarray:
        return self.goals.searchsorted(cells[self.matches], side="right")
