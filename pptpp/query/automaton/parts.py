"""Small automata that a query is assembled from, and the logic that joins them.

A node of the graph is a column of whole numbers, and each part owns a few of its cells. Parts
work in place on a batch of nodes, `cells[cell, node]`, and all start from zeros. Once a part is
decided its cells are wiped, so that nodes which differ only in what no longer matters are equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pptpp.query.setting import Setting
from pptpp.query.syntax import tree

Timer = tuple[tuple[tuple[int, float], ...], float, bool]  # (register, weight)s, offset, closed


class Layout:
    """Hands out cells, registers and timers. Equal registers and timers are shared."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.width = 0
        self.registers: dict[tree.Node, int] = {}
        self.timers: dict[Timer, int] = {}

    def cell(self) -> int:
        self.width += 1
        return self.width - 1

    def register(self, holds: tree.Node) -> int:
        return self.registers.setdefault(holds, len(self.registers))

    def timer(self, weights: dict[int, float], offset: float, *, closed: bool = False) -> int:
        key = (tuple(sorted(weights.items())), offset, closed)
        return self.timers.setdefault(key, len(self.timers))


@dataclass(frozen=True)
class Arrival:
    """An event for each node of a batch."""

    classes: np.ndarray  # int[nodes]
    stamps: np.ndarray  # bool[registers, nodes], which the parts fill in


class Part:
    """A formula's automaton. Its verdict is 1 for true, -1 for false and 0 while open."""

    def __init__(self, layout: Layout) -> None:
        self.verdict = layout.cell()
        self.stop = 0  # one past its last cell, once `close` has been called

    def close(self, layout: Layout) -> "Part":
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
        verdict = np.where(self.is_open(cells), self.judge(cells), cells[self.verdict])
        cells[self.verdict] = verdict
        cells[self.verdict + 1 : self.stop] *= verdict == 0
        return verdict

    def ending(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self.is_open(cells), self.holds_at_end(cells), cells[self.verdict] > 0)

    def horizon(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self.is_open(cells), self.needs(cells), 0.0)


def verdict_of(true: Any, false: Any) -> np.ndarray:
    return np.where(true, 1, np.where(false, -1, 0))


class Fixed(Part):
    def __init__(self, layout: Layout, truth: bool) -> None:
        super().__init__(layout)
        self.truth = truth

    def judge(self, cells: np.ndarray) -> int:
        return 1 if self.truth else -1


class Product(Part):
    """Parts run side by side: true if all are, with `sign` -1 the complement of that.

    By De Morgan's law this is "and", "or" and "not". The parts are added after construction, so
    that their cells follow this part's own.
    """

    def __init__(self, layout: Layout, sign: int, inner_sign: int) -> None:
        super().__init__(layout)
        self.sign, self.inner_sign = sign, inner_sign
        self.parts: Sequence[Part] = ()

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        for part in self.parts:
            part.advance(cells, arrival, live)

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        for part in self.parts:
            part.timeout(cells, fired)

    def judge(self, cells: np.ndarray) -> np.ndarray:
        return self.sign * np.min([self.inner_sign * p.settle(cells) for p in self.parts], axis=0)

    def holds_at_end(self, cells: np.ndarray) -> np.ndarray:
        all_hold = np.all([p.ending(cells) == (self.inner_sign > 0) for p in self.parts], axis=0)
        return all_hold == (self.sign > 0)

    def needs(self, cells: np.ndarray) -> np.ndarray:
        return np.max([part.horizon(cells) for part in self.parts], axis=0)


class MarksIn(Part):
    def __init__(self, layout: Layout, formula: tree.MarksIn) -> None:
        super().__init__(layout)
        self.seen = layout.cell()
        self.first, self.last = formula.first, formula.last
        self.members = layout.setting.members(formula.marks)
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
        self.fits = np.zeros((len(stages) + 1, layout.setting.classes), np.int64)
        self.length = np.array([len(stage.pattern) for stage in stages] + [1])
        self.impossible = bool(stages and stages[0].after)  # nothing comes after the end
        for row, stage in zip(self.fits, stages, strict=False):
            for position, marks in enumerate(stage.pattern):
                members = layout.setting.members(marks)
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
