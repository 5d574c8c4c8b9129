"""Grow weighted paths until each has failed, or has met the formula and run its course.

A child of weight w is kept w / level times on average, and then weighs that level, so no choice of
levels can bias the result. Open children fall into *strata*, by their graph node, their mark's
class and their stretch of time. Half of the paths go to the strata by weight, and half in equal
shares, which keeps alive the rare ways that may lead to the formula.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from pptpp.engines.given.steering import SteeredFields, Stretches, failed
from pptpp.engines.tracker import Cursor, Tracker
from pptpp.errors import Error
from pptpp.montecarlo import Streams
from pptpp.protocol import Event, Model, Sites, State
from pptpp.protocol.latents import stream_scores
from pptpp.protocol.replay import Drawn
from pptpp.protocol.simulation import check_size
from pptpp.protocol.transition import NextGap, Transition, Window

# A formula that is rarer than this is taken to be impossible.
LEAST_CHANCE = 1e-40
# Boldness starts at this share and halves in so many steps. It falls as 1 / steps, since each bold
# draw makes the weights more uneven, and a long path has many.
_BOLDNESS, _HALVED_AFTER = 0.5, 4


@dataclass(frozen=True)
class Paths:
    """A row a path: as in `Population`, with the number of the `founder` that it descends from."""

    state: State
    time: Tensor
    window: Window
    cursor: Cursor
    weight: Tensor
    founder: Tensor


@dataclass(frozen=True)
class Leaves:
    """Paths that met the formula, and are over: they have `ended`, or next act too late.

    Each was the `row` of its `step`.
    """

    step: Tensor
    row: Tensor
    founder: Tensor
    weight: Tensor
    ended: Tensor


@dataclass(frozen=True)
class Family:
    """The `leaves` of some founders, each of which weighed 1, and how they came about.

    `births` has, for each step, its children's parents and events, and which were not idle. The
    paths that were still open took so many `calls`.
    """

    leaves: Leaves
    births: list[tuple[Tensor, Event, Tensor]]
    calls: int


@dataclass(frozen=True)
class Growth:
    """How paths grow: until the time `stop`, with the formula's time counted from `zero`.

    About `keep` paths that have met it are followed on. Open ones may take `most_calls`.
    """

    model: Model
    sites: Sites
    tracker: Tracker
    zero: float
    stop: float
    keep: int
    most_calls: int

    def grow(self, paths: Paths, streams: Streams) -> Family:
        """All the descendants of `paths`."""
        tracker, width = self.tracker, len(paths.time)
        leaves, births, calls, rows, found = [], [], 0, 0, 0.0
        for step in itertools.count():
            is_open = ~tracker.decided[paths.cursor.node]
            calls, rows = calls + int(is_open.sum()), rows + len(is_open)
            self._check(calls, rows, step)
            own = streams.at(step)
            boldness = is_open.double() * _BOLDNESS / (1 + step / _HALVED_AFTER)
            moved, ratio, stretch = self._emit(paths, boldness, _uniforms(own, is_open))
            cursor = tracker.wait(paths.cursor, moved.time - self.zero)
            cursor = cursor if moved.idle is None else paths.cursor.where(moved.idle, cursor)

            ending = Cursor(tracker.ending[paths.cursor.node], paths.cursor.registers)
            ends = paths.weight * moved.end * (tracker.outcome(ending) == 1)
            goes = paths.weight * moved.goes * ratio
            met = found + float(ends.sum() + goes[~is_open].sum())
            level = max(met, width * LEAST_CHANCE) / self.keep
            goes, levels = self._levels(moved, goes, cursor.node, stretch, is_open, width, level)
            levels = pad(levels, (1, 0), value=level)
            expected = torch.cat([ends[:, None], goes], 1) / levels
            row, column = _copies(expected, _uniforms(own, is_open)("copies"))
            weight, ended = levels[row, column], column == 0

            over = ended | (~is_open & (moved.time > self.stop))[row]
            last = row[over]
            leaves.append((last * 0 + step, last, paths.founder[last], weight[over], ended[over]))
            found += float(weight[over].sum())
            if over.all():
                break
            children = row[~over], column[~over] - 1, weight[~over]
            after = self._children(paths, moved, cursor, *children, boldness, own.at("children"))
            if after is None:
                break
            paths, birth = after
            births.append(birth)
        return Family(Leaves(*map(torch.cat, zip(*leaves, strict=True))), births, calls)

    def _check(self, calls: int, rows: int, step: int) -> None:
        check_size(rows, step)
        if calls > self.most_calls:
            raise Error(
                f"After {step:,} events, the formula was still undecided on paths that matter, and "
                "the budget was spent. If it is possible at all, give it a deadline, or raise the "
                "budget."
            )

    def _emit(
        self, paths: Paths, boldness: Tensor, uniforms: Callable[[str], Tensor]
    ) -> tuple[Transition, Tensor, Tensor]:
        """Each path's transition, its gap's p / q, and the stretch of time that it reaches."""
        stretches, ratio = None, torch.ones_like(boldness)
        if self.tracker.timers and boldness.any():
            stretches = Stretches.of(self.tracker, paths.cursor, paths.time - self.zero)

        def draw(law: NextGap) -> Tensor:
            if stretches is None:
                return law.draw(uniforms("gap"))
            gap, ratio[:] = stretches.draw(law, boldness, uniforms)
            return gap

        window = paths.window
        moved = window.transition(self.model, self.sites, paths.state, paths.time, draw, uniforms)
        moved.check_possible()
        # An opening event and a planned one come at their own time, whatever gap was drawn.
        for fixed in (window.opening, moved.stopped):
            ratio = ratio if fixed is None else ratio.masked_fill(fixed, 1)
        if stretches is None:
            return moved, ratio, torch.zeros_like(paths.founder)
        return moved, ratio, (stretches.edges < moved.gap[:, None]).sum(1)

    def _levels(
        self,
        moved: Transition,
        goes: Tensor,
        node: Tensor,
        stretch: Tensor,
        is_open: Tensor,
        width: int,
        least: float,
    ) -> tuple[Tensor, Tensor]:
        """[rows, marks]: the weight of each child that has not failed, and its level.

        Paths that have met the formula are at the level `least`. No open one need weigh less.
        """
        tracker, kind = self.tracker, self.tracker.mark_class
        nodes, place = node.unique(return_inverse=True)
        onward = failed(tracker)[tracker.next[nodes]][:, tracker.event_class]
        lost = onward.reshape(len(nodes), len(kind), -1).all(2)[place]
        lost = lost if moved.idle is None else lost & ~moved.idle[:, None]
        weight = goes[:, None] * moved.marks * ~lost

        kinds = int(kind.max()) + 1
        mass = weight.new_zeros(len(node), kinds).index_add_(1, kind, weight * is_open[:, None])
        places, place = (stretch * len(nodes) + place).unique(return_inverse=True)
        mass = mass.new_zeros(len(places), kinds).index_add_(0, place, mass)
        level = 2 / width / (1 / mass.sum() + 1 / ((mass > 0).sum() * mass))
        level = level.nan_to_num(0).clamp(min=least * self.keep / width)
        return weight, level[place][:, kind].where(is_open[:, None], least)

    def _children(
        self,
        paths: Paths,
        moved: Transition,
        cursor: Cursor,
        row: Tensor,
        mark: Tensor,
        weight: Tensor,
        boldness: Tensor,
        streams: Streams,
    ) -> tuple[Paths, tuple[Tensor, Event, Tensor]] | None:
        """The paths after these children's events, less any that fail, and their births."""
        model, tracker, uniforms = self.model, self.tracker, _uniforms(streams, row)
        state, cursor = model.select(paths.state, row), cursor.take(row)
        real = row >= 0 if moved.idle is None else ~moved.idle[row]
        drawn = Drawn(model, uniforms)
        if tracker.graph.splits:
            free = real if moved.stopped is None else real & ~moved.stopped[row]
            drawn = SteeredFields(model, uniforms, tracker, cursor.node, mark, boldness[row] * free)
        event = moved.events(model, state, row, mark, drawn)
        weight = weight * drawn.share if isinstance(drawn, SteeredFields) else weight
        cursor = tracker.step(cursor, mark, event.time - self.zero, event.fields).where(
            real, cursor
        )
        lives = ~tracker.decided[cursor.node] | (tracker.outcome(cursor) == 1)
        if not len(live := lives.nonzero()[:, 0]):
            return None
        row, event, real = row[live], event.take(live), real[live]
        scores = stream_scores(streams, live * 0, live)
        after = Paths(
            moved.update(model, self.sites, model.select(state, live), row, event, scores),
            event.time.where(real, paths.time[row]),
            paths.window.after(moved, row, event),
            cursor.take(live),
            weight[live],
            paths.founder[row],
        )
        return after, (row, event, real)


def _uniforms(streams: Streams, like: Tensor) -> Callable[[str], Tensor]:
    index = torch.arange(len(like), device=like.device)
    return partial(streams.uniforms, case=index * 0, index=index)


def _copies(expected: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """Each (row, column), `expected` times on average, by systematic sampling within each row."""
    counts = pad((expected.cumsum(1) + offset[:, None]).floor(), (1, 0)).diff(dim=1).long()
    row, column = counts.nonzero(as_tuple=True)
    which = torch.repeat_interleave(counts[row, column])
    return row[which], column[which]
