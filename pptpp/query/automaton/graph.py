"""The decomposition graph: a deterministic automaton with timers, held as arrays by node."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from pptpp.query.automaton.outcomes import Machine

_CELLS_AT_ONCE = 4_000_000  # bounds the memory of one expansion
_OVERHEAD = 1_500  # numpy takes as long to start on an array as to go through so many elements


class Graph:
    """How far a query has got, and where each event, deadline or ending takes it.

    A path carries `clocks` float64 registers, at first 0. Timer j's deadline is
    `registers @ timer_weights[j] + timer_offset[j]`. An event at time t first fires each timer
    with t > deadline (t >= deadline where `timer_closed`), in any order, then stamps, then moves.
    `step` spells this out.

    A decided node's outcome is `min(value + registers[plus] - registers[minus], cap)`, where an
    index of -1 adds nothing. It counts only where `given` is true.

    A large graph is not `complete`: rows of `next`, `timeout`, `ending` and `stamps` are filled
    by `expand`, which may replace the arrays by longer ones. Node numbers never change.
    """

    next: np.ndarray  # int64[size, classes]; -1 until expanded
    timeout: np.ndarray  # int64[size, timers]; the node itself where the timer is not running
    ending: np.ndarray  # int64[size]: the decided node reached if the case ends here
    stamps: np.ndarray  # bool[size, classes, clocks]: registers that this edge sets
    decided: np.ndarray  # bool[size]
    given: np.ndarray  # bool[size]
    value: np.ndarray  # float64[size]
    plus: np.ndarray  # int64[size]
    minus: np.ndarray  # int64[size]
    cap: np.ndarray  # float64[size]
    horizon: np.ndarray  # float64[size]: the most events still needed; inf if unbounded

    def __init__(self, machine: Machine, marks: Sequence[str]) -> None:
        layout = machine.layout
        self._machine = machine
        self.marks, self.unit = marks, layout.setting.unit
        self.measure, self.can_end = machine.reading.measure, layout.setting.can_end
        self.mark_class = layout.setting.mark_class
        self.classes = layout.setting.classes
        self.clocks = len(layout.registers)
        # What each register records, and which one takes the event's mark in place of its time.
        self.registers = list(layout.registers)
        self.stamp_marks = np.zeros(self.clocks, bool)
        if self.measure == "mark":
            self.stamp_marks[machine.reading.plus] = True
        self.timer_weights = np.zeros((len(layout.timers), self.clocks))
        for row, (weights, _, _) in zip(self.timer_weights, layout.timers, strict=True):
            for register, weight in weights:
                row[register] = weight
        self.timer_offset = np.array([offset for _, offset, _ in layout.timers], float)
        self.timer_closed = np.array([closed for _, _, closed in layout.timers], bool)

        self.size = 0
        self.complete = False
        self._blank = {
            "next": np.full(self.classes, -1, np.int64),
            "timeout": np.full(len(layout.timers), -1, np.int64),
            "stamps": np.zeros((self.classes, self.clocks), bool),
            **dict.fromkeys(["ending", "plus", "minus"], np.array(-1, np.int64)),
            **dict.fromkeys(["value", "horizon"], np.array(0.0)),
            "decided": np.array(False),
            "given": np.array(True),
            "cap": np.array(np.inf),
        }
        self._store = {name: blank[None][:0] for name, blank in self._blank.items()}
        self._keys: list[bytes | float | None] = []  # an open node's cells, or an outcome
        self._numbers: dict[bytes | float | None, int] = {}
        self.start = int(self._nodes(np.zeros((layout.width, 1), np.int32))[0])

    def expand(self, nodes: np.ndarray) -> None:
        """Fill in the edges that leave `nodes`, where that has not been done."""
        if self.complete:
            return
        nodes = np.asarray(nodes, np.int64)
        nodes = nodes[self.next[nodes, 0] < 0]
        if not len(nodes):
            return
        nodes = np.unique(nodes)
        at_once = max(1, _CELLS_AT_ONCE // (self.work(1) - self.work(0)))
        for begin in range(0, len(nodes), at_once):
            self._expand(nodes[begin : begin + at_once])

    def work(self, nodes: int) -> int:
        """What one call of `expand` on so many nodes costs, counted in cells."""
        moves = nodes * (self.classes + len(self.timer_offset))
        return self._machine.layout.width * (moves + _OVERHEAD)

    def follow(
        self, marks: Iterable[int], times: Iterable[float], ended: bool
    ) -> tuple[int, float]:
        """The node that one path reaches, and its outcome (NaN if open). Plain and slow."""
        node, registers = self.start, np.zeros(self.clocks)
        for mark, time in zip(marks, times, strict=True):
            node, registers = self.step(node, registers, mark, time)
        if ended:
            self.expand(np.array([node]))
            node = int(self.ending[node])
        if not self.decided[node]:
            return node, math.nan
        padded = np.append(registers, 0.0)
        outcome = self.value[node] + padded[self.plus[node]] - padded[self.minus[node]]
        return node, float(min(outcome, self.cap[node]))

    def step(
        self, node: int, registers: np.ndarray, mark: int, time: float
    ) -> tuple[int, np.ndarray]:
        """One path's node and registers after one event."""
        for timer, deadline in enumerate(self.timer_weights @ registers + self.timer_offset):
            if time > deadline or (time == deadline and self.timer_closed[timer]):
                self.expand(np.array([node]))
                node = self.timeout[node, timer]
        self.expand(np.array([node]))
        stamped = self.stamps[node, self.mark_class[mark]]
        registers = np.where(stamped, np.where(self.stamp_marks, mark, time), registers)
        return int(self.next[node, self.mark_class[mark]]), registers

    def keep(self, kept: np.ndarray, renumbered: np.ndarray, timers: np.ndarray) -> None:
        """Make a fully expanded graph complete, with only the nodes `kept` and these `timers`."""
        for name in self._blank:
            setattr(self, name, getattr(self, name)[kept])
        self.next, self.ending = renumbered[self.next], renumbered[self.ending]
        self.timeout = renumbered[self.timeout[:, timers]]
        self.timer_weights = self.timer_weights[timers]
        self.timer_offset, self.timer_closed = self.timer_offset[timers], self.timer_closed[timers]
        self.start, self.size, self.complete = int(renumbered[self.start]), len(kept), True
        self._store, self._keys, self._numbers = {}, [], {}

    def _expand(self, nodes: np.ndarray) -> None:
        packed = b"".join([self._keys[node] for node in nodes.tolist()])
        cells = np.frombuffer(packed, np.int32).reshape(len(nodes), -1).T
        count, timers = len(nodes), len(self.timer_offset)

        # Finding nodes may replace the arrays, so each result is computed before it is stored.
        after = cells.repeat(self.classes, axis=1)
        stamps = self._machine.event(after, np.tile(np.arange(self.classes), count))
        targets = self._nodes(after)
        self.next[nodes] = targets.reshape(count, self.classes)
        self.stamps[nodes] = stamps.T.reshape(count, self.classes, self.clocks)
        if timers:
            after = cells.repeat(timers, axis=1)
            self._machine.timeout(after, np.tile(self._implied_timers(), count))
            targets = self._nodes(after)
            self.timeout[nodes] = targets.reshape(count, timers)
        targets = self._decided_nodes(*self._machine.ending(cells))
        self.ending[nodes] = targets

    def _implied_timers(self) -> np.ndarray:
        """[i, j]: whether passing deadline j means passing i, and a last row of false."""
        weights, offset, closed = self.timer_weights, self.timer_offset, self.timer_closed
        alike = (weights[:, None] == weights).all(axis=2)
        tied = (offset[:, None] == offset) & (closed[:, None] >= closed)
        return np.pad(alike & ((offset[:, None] < offset) | tied), ((0, 1), (0, 0)))

    def _nodes(self, cells: np.ndarray) -> np.ndarray:
        """The node for each column of `cells`, added if it is new."""
        given, value = self._machine.settle(cells)
        nodes = np.empty(len(given), np.int64)
        is_open = given == 0
        nodes[~is_open] = self._decided_nodes(given[~is_open], value[~is_open])
        rows = np.ascontiguousarray(cells.T[is_open])
        known = self.size
        found = nodes[is_open] = self._number(rows.view(f"V{4 * len(cells)}").ravel().tolist())
        if self.size > known:
            one_each = np.empty(self.size - known, np.int64)
            one_each[found[found >= known] - known] = np.flatnonzero(found >= known)
            self.horizon[known:] = self._machine.horizon(rows[one_each].T)
        return nodes

    def _decided_nodes(self, given: np.ndarray, value: np.ndarray) -> np.ndarray:
        outcomes, inverse = np.unique(np.where(given > 0, value, np.nan), return_inverse=True)
        keys = [None if math.isnan(outcome) else outcome for outcome in outcomes.tolist()]
        known = self.size
        nodes = self._number(keys)
        reading, cap = self._machine.reading, self._machine.cap
        for node, outcome in zip(nodes.tolist(), keys, strict=True):
            if node < known:
                continue
            self.next[node] = self.timeout[node] = self.ending[node] = node
            self.decided[node], self.given[node] = True, outcome is not None
            if outcome == 0 and reading.plus >= 0:
                self.plus[node], self.minus[node], self.cap[node] = reading.plus, reading.minus, cap
            elif outcome is not None:
                self.value[node] = min(outcome, cap)
        return nodes[inverse]

    def _number(self, keys: list) -> np.ndarray:
        new = [key for key in dict.fromkeys(keys) if key not in self._numbers]
        if new:
            self._numbers.update(zip(new, range(self.size, self.size + len(new)), strict=True))
            self._keys += new
            self._grow(len(self._keys))
        return np.fromiter(map(self._numbers.__getitem__, keys), np.int64, len(keys))

    def _grow(self, size: int) -> None:
        for name, blank in self._blank.items():
            stored = self._store[name]
            if size > len(stored):
                spare = np.broadcast_to(blank, (2 * size - len(stored), *blank.shape))
                stored = self._store[name] = np.concatenate([stored, spare])
            setattr(self, name, stored[:size])
        self.size = size
