"""A decomposition graph as tensors, and each path's place in it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.protocol import Histories
from pptpp.query import Graph

_BY_NODE = (
    *("next", "ending", "timeout", "stamps", "decided", "horizon"),
    *("given", "value", "plus", "minus", "cap"),
)


@dataclass(frozen=True)
class Cursor:
    """Where each row is: a `node` [rows], and its clocks' `registers` [rows, clocks]."""

    node: Tensor
    registers: Tensor

    def take(self, rows: Tensor) -> "Cursor":
        return Cursor(self.node[rows], self.registers[rows])


class Tracker:
    """Moves cursors through a graph, expanding it as they reach new nodes."""

    next: Tensor
    ending: Tensor
    timeout: Tensor
    stamps: Tensor
    decided: Tensor
    horizon: Tensor
    given: Tensor
    value: Tensor
    plus: Tensor
    minus: Tensor
    cap: Tensor

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.mark_class = torch.as_tensor(graph.mark_class, device=device)
        self.stamp_marks = torch.as_tensor(graph.stamp_marks, device=device)
        self.timer_weights = torch.as_tensor(graph.timer_weights, device=device)
        self.timer_offset = torch.as_tensor(graph.timer_offset, device=device)
        self.timer_closed = torch.as_tensor(graph.timer_closed, device=device)
        self.timers = len(graph.timer_offset)
        self.reads_mark = bool(graph.stamp_marks.any())
        self._read_graph()

    def _read_graph(self) -> None:
        for name in _BY_NODE:
            setattr(self, name, torch.as_tensor(getattr(self.graph, name), device=self.device))

    def reach(self, node: Tensor) -> Tensor:
        """`node`, with the edges that leave it filled in."""
        if not self.graph.complete:
            new = node[self.next[node, 0] < 0].unique()
            if len(new):
                self.graph.expand(new.cpu().numpy())
                self._read_graph()
        return node

    def start(self, rows: int) -> Cursor:
        node = torch.full((rows,), self.graph.start, device=self.device)
        registers = torch.zeros(rows, self.graph.clocks, dtype=torch.float64, device=self.device)
        return Cursor(self.reach(node), registers)

    def _deadlines(self, cursor: Cursor) -> Tensor:
        return cursor.registers @ self.timer_weights.T + self.timer_offset

    def last_moment(self, cursor: Cursor) -> tuple[Tensor, Tensor]:
        """The time after which any event finds the query decided, and the node it is then in.

        The time is inf where no deadline settles it, and -inf where it is decided already.
        """
        node = cursor.node
        moment = torch.where(self.decided[node], -torch.inf, torch.inf).double()
        if self.timers:
            deadlines, order = self._deadlines(cursor).sort(1)
            for place in range(self.timers):
                node = self.reach(self.timeout[node, order[:, place]])
                settled = self.decided[node]
                moment = torch.where(settled, moment.minimum(deadlines[:, place]), moment)
        return moment, node

    def wait(self, cursor: Cursor, time: Tensor) -> Cursor:
        """Fire the timers that an event arriving at `time` has missed."""
        node = cursor.node
        if self.timers:
            deadlines = self._deadlines(cursor)
            time = time[:, None]
            missed = (time > deadlines) | (self.timer_closed & (time == deadlines))
            for timer in range(self.timers):
                node = self.reach(torch.where(missed[:, timer], self.timeout[node, timer], node))
        return Cursor(node, cursor.registers)

    def step(self, cursor: Cursor, mark: Tensor, time: Tensor) -> Cursor:
        """Follow the edge of `mark`; `wait` comes first."""
        edge = (cursor.node, self.mark_class[mark])
        registers = cursor.registers
        if self.graph.clocks:
            stamp = torch.where(self.stamp_marks, mark[:, None], time[:, None])
            registers = torch.where(self.stamps[edge], stamp, registers)
        return Cursor(self.reach(self.next[edge]), registers)

    def follow(self, histories: Histories) -> Cursor:
        """The cursors after whole histories, timed from the cases' starts."""
        cursor = self.start(len(histories.length))
        node, registers = cursor.node, cursor.registers
        for position in range(int(histories.length.max())):
            rows = ((histories.length > position) & ~self.decided[node]).nonzero()[:, 0]
            if not len(rows):
                break
            event = histories.event(rows, position)
            moved = self.step(self.wait(cursor.take(rows), event.time), event.mark, event.time)
            node[rows], registers[rows] = moved.node, moved.registers
        return cursor

    def outcome(self, cursor: Cursor) -> Tensor:
        """The query's value at decided nodes."""
        node = cursor.node
        value = self.value[node]
        if self.graph.clocks:
            # Index -1 means "no register", and reads the column of zeros.
            registers = torch.nn.functional.pad(cursor.registers, (0, 1))
            rows = torch.arange(len(node), device=self.device)
            value = value + registers[rows, self.plus[node]] - registers[rows, self.minus[node]]
        return value.minimum(self.cap[node])
