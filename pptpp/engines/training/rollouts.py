"""Paths to learn from, drawn as the engine `importance` draws them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor

from pptpp.engines.children import Children
from pptpp.engines.extending import complete, update
from pptpp.engines.initial import initialise
from pptpp.engines.learnt.standing import Bins, Standing, emitted, field_luck
from pptpp.engines.restricting import Decided, restrict
from pptpp.engines.task import Task
from pptpp.engines.tracker import Cursor
from pptpp.errors import Error
from pptpp.estimates.outcomes import NEVER
from pptpp.protocol import Conventions
from pptpp.protocol.transition import Transition

# Paths are cut off here, or once so few of them are left. The network's score stands for the rest.
_MOST_STEPS, _LAST_SHARE = 400, 0.004


@dataclass(frozen=True)
class Turn:
    """One step of some paths. Pairs [rows, 2] are as the network's scores are.

    Endings and late events decide `at_once`. Given an event after the gap that was drawn, its
    marks decide `by_marks`, and `open` [rows, marks] holds the chances of the others. The rows
    with a `mark` (else -1) went on with that one. Given it, its fields, drawn with this `luck`,
    decide `by_fields`, and the share `onward` passes to a row of the next turn.
    """

    standing: Standing
    moved: Transition
    at_once: Tensor
    by_marks: Tensor
    open: Tensor
    mark: Tensor
    luck: Tensor
    by_fields: Tensor
    onward: Tensor


def roll_out(task: Task, paths: int) -> Iterator[Turn]:
    """`paths` paths from each case of `task` whose one query is still open."""
    (tracker,), (cursor,) = task.trackers, task.cursors
    runs, streams = (~tracker.decided[cursor.node]).long(), task.present.streams.at("rollout")
    if not runs.any():
        return
    particles = initialise(task, None, runs, runs * paths, streams, False).particles
    fewest = _LAST_SHARE * len(particles)
    for step in range(1, _MOST_STEPS + 1):
        rows, one = len(particles), torch.ones_like(particles.weight)
        particles = replace(particles, weight=one)
        moved, at_once = emitted(task, particles)
        given = replace(moved, end=one * 0, late=one * 0, goes=(moved.goes > 0).double())
        fork, (decided,) = restrict(task, particles, given, [particles.node], False)
        width = torch.full((particles.runs.count,), torch.inf).to(one)
        kept = Children(particles, moved.gap, fork.weight, fork.weight, width, True).draw()
        # A path that would seldom go on is seldom followed, but more often than that.
        chance = (moved.goes[kept.row] * kept.weight).sqrt() * (step < _MOST_STEPS)
        kept = kept.take(particles.uniforms("follow")[kept.row] < chance * (rows >= fewest))
        kept = replace(kept, weight=torch.ones_like(kept.weight))
        born = complete(task, particles, given, fork, kept, True)
        if at_once.isinf().any():
            raise _infinite(task)
        luck = field_luck(tracker, particles, kept)
        yield Turn(
            Standing.of(task, particles),
            replace(moved, marks=moved.marks[:, :0].clone()),
            at_once,
            _pairs(task, decided, rows),
            fork.weight.float(),
            torch.full_like(particles.node, -1).index_put_((kept.row,), kept.mark),
            luck.new_zeros(rows, luck.shape[1]).index_put_((kept.row,), luck),
            _pairs(task, born.decided[0], rows) if born.decided else torch.zeros_like(at_once),
            torch.zeros_like(one).index_put_((born.kept.row,), born.kept.weight),
        )
        if not len(born.kept.row):
            return
        particles = update(task, particles, moved, born, streams.at(step))


def _pairs(task: Task, decided: Decided, rows: int) -> Tensor:
    totals = decided.totals(rows)
    if totals[:, NEVER].any():
        raise _infinite(task)
    return totals[:, :2]


def _infinite(task: Task) -> Error:
    return task.queries[0].query.subject.error(
        "this may be never, so its mean is infinite and there is nothing to learn. Cap it with "
        "min(…), or add a condition."
    )


@dataclass(frozen=True)
class Lot:
    """The turns of many batches as one table, in order of step, with the fields of `Turn`.

    A row drew its `gap`, and `goes` on with the chance that its `bins` share out. Its path goes on
    in the row `child`, which is 0 if there is none. `steps` holds the rows of each step.
    """

    standing: Standing
    bins: Bins
    gap: Tensor
    goes: Tensor
    at_once: Tensor
    by_marks: Tensor
    open: Tensor
    mark: Tensor
    luck: Tensor
    by_fields: Tensor
    onward: Tensor
    child: Tensor
    steps: list[slice]

    @staticmethod
    def of(batches: Sequence[list[Turn]], waits: Tensor, conventions: Conventions) -> "Lot":
        longest = max(map(len, batches))
        steps = [[batch[at] for batch in batches if at < len(batch)] for at in range(longest)]
        turns = [turn for step in steps for turn in step]
        edges = [0, *accumulate(sum(len(turn.mark) for turn in step) for step in steps)]
        standings = [turn.standing for turn in turns]
        if len({each.features.shape[1] for each in standings}) > 1:
            raise Error(
                "The model's state changes its size with the history, so no network can read it. "
                "Write the model's state_features(state), to give rows of one length."
            )
        cursor = Cursor(*_joined([each.cursor for each in standings], "node", "registers"))
        features, *rest = _joined(standings, "features", "name", "clock", "so_far")
        bins = [Bins.of(turn.moved, waits, conventions) for turn in turns]
        gap, goes = _joined([turn.moved for turn in turns], "gap", "goes")
        names = "at_once", "by_marks", "open", "mark", "luck", "by_fields", "onward"
        own = dict(zip(names, _joined(turns, *names), strict=True))
        # Children come in their parents' order, after all the rows of the first step.
        has_child = own["onward"] > 0
        return Lot(
            standing=Standing(features, cursor, *rest),
            bins=Bins(*_joined(bins, "edges", "typical", "chance")),
            gap=gap,
            goes=goes,
            child=(has_child.cumsum(0) - 1 + edges[1]) * has_child,
            steps=list(map(slice, edges, edges[1:])),
            **own,
        )


def _joined(records: Sequence[object], *names: str) -> list[Tensor]:
    return [torch.cat([getattr(each, name) for each in records]) for name in names]


def waits_in(batches: Sequence[list[Turn]]) -> Tensor:
    """The gaps that were drawn, less their silences."""
    waits = []
    for moved in (turn.moved for batch in batches for turn in batch):
        low = None if moved.next_gap is None else moved.next_gap.low
        waits.append((moved.gap if low is None else moved.gap - low)[moved.goes > 0])
    return torch.cat(waits)
