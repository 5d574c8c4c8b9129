"""Restrict a step to the query: bank the children that decide it, and pass on the rest."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pptpp.engines.children import Kept
from pptpp.engines.population import Population
from pptpp.engines.task import Task
from pptpp.engines.tracker import Cursor, Tracker
from pptpp.protocol.transition import Transition

# A sampled row banks about this many marks at the most, so a large vocabulary stays in memory.
_MOST_MARKS = 256


@dataclass(frozen=True)
class Decided:
    """The children that decide one query with its condition met: each one's `row`, `weight` and
    the query's `value` there.
    """

    row: Tensor
    weight: Tensor
    value: Tensor

    def totals(self, rows: int) -> Tensor:
        """[rows, 4]: what they add to the columns of `Outcomes`."""
        never, weight = self.value == torch.inf, self.weight
        columns = [weight * self.value.masked_fill(never, 0), weight, weight * never, weight * 0]
        return weight.new_zeros(rows, 4).index_add_(0, self.row, torch.stack(columns, 1))


@dataclass(frozen=True)
class Fork:
    """The open children's `weight` [rows, marks], at `time` as the queries count it.

    For each query: the `cursors` once its timers have fired, and `is_open` [rows, classes], 1 for
    the children that it still needs. `mass` [rows, classes] is the weight of all children.
    """

    weight: Tensor
    mass: Tensor
    membership: Tensor
    time: Tensor
    cursors: tuple[Cursor, ...]
    is_open: list[Tensor]

    @cached_property
    def open_mass(self) -> Tensor:
        """[rows, queries]."""
        return torch.stack([(self.mass * is_open).sum(1) for is_open in self.is_open], 1)

    def open_mass_without(self, rows: Tensor, kept: Kept) -> Tensor:
        """`open_mass` of `rows`, which include all the `kept` children's that count, less those."""
        place = torch.searchsorted(rows, kept.row).clamp(max=len(rows) - 1)
        mine = rows[place] == kept.row
        weight = self.weight[rows]
        weight[place[mine], kept.mark[mine]] = 0
        mass = weight @ self.membership
        return torch.stack([(mass * is_open[rows]).sum(1) for is_open in self.is_open], 1)


def restrict(
    task: Task, particles: Population, moved: Transition, late_nodes: list[Tensor], certain: bool
) -> tuple[Fork, list[Decided]]:
    """Split each particle's weight among an ending, a late event and each mark after its gap."""
    example, weight = task.classes[0], particles.weight
    time = moved.time - task.zero[particles.cases.index]
    goes = (weight * moved.goes)[:, None]
    mass = (moved.marks @ task.membership).mul_(goes)
    waited, is_open, decided = [], [], []
    for index, (tracker, cursor) in enumerate(zip(task.trackers, particles.cursors, strict=True)):
        after = tracker.wait(cursor, time)
        onward = tracker.next[after.node][:, tracker.mark_class[example]]
        waited.append(after)
        is_open.append((~tracker.decided[onward]).double())

        nodes = torch.cat(
            [onward, tracker.ending[cursor.node, None], late_nodes[index][:, None]], 1
        )
        masses = torch.cat([mass, (weight * moved.end)[:, None], (weight * moved.late)[:, None]], 1)
        counts = (tracker.decided & tracker.given)[nodes] & ~tracker.decided[cursor.node, None]
        row, column = (counts & (masses > 0)).nonzero(as_tuple=True)
        by_event = column < len(example)
        mark, node, share = example[column * by_event], nodes[row, column], masses[row, column]
        if tracker.reads_mark:
            chances = _thinned(moved.marks[row[by_event]], row[by_event], particles, certain)
            chances = chances * task.membership.T[column[by_event]] * goes[row[by_event]]
            each, its_mark = chances.nonzero(as_tuple=True)
            which = torch.cat([by_event.nonzero()[each, 0], (~by_event).nonzero()[:, 0]])
            mark = torch.cat([its_mark, mark[~by_event]])
            share = torch.cat([chances[each, its_mark], share[~by_event]])
            row, node, by_event = row[which], node[which], by_event[which]
        value = _outcomes(tracker, after, row, node, by_event, mark, time)
        decided.append(Decided(row, share, value))
    needed = is_open[0] if len(is_open) == 1 else torch.stack(is_open).amax(0)
    children = ((needed * goes) @ task.membership.T).mul_(moved.marks)
    return Fork(children, mass, task.membership, time, tuple(waited), is_open), decided


def _outcomes(
    tracker: Tracker,
    cursor: Cursor,
    row: Tensor,
    node: Tensor,
    by_event: Tensor,
    mark: Tensor,
    time: Tensor,
) -> Tensor:
    """The value of each decided child; only one decided `by_event` has stamped a clock."""
    before = cursor.take(row)
    if not tracker.graph.clocks:
        return tracker.outcome(Cursor(node, before.registers))
    stamped = tracker.step(before, mark, time[row]).registers
    return tracker.outcome(Cursor(node, torch.where(by_event[:, None], stamped, before.registers)))


def _thinned(chances: Tensor, row: Tensor, particles: Population, certain: bool) -> Tensor:
    """`chances` of `row`, with those of rare marks resampled systematically."""
    if chances.shape[1] <= _MOST_MARKS:
        return chances
    offset = particles.uniforms("marks")[row, None]
    light = (chances < 1 / _MOST_MARKS) & ~(particles.whole[row, None] & certain)
    picks = ((chances * light).cumsum(1) * _MOST_MARKS + offset).floor()
    return torch.where(light, picks.diff(dim=1, prepend=offset * 0) / _MOST_MARKS, chances)
