"""Where particles stand before an event, and where each gap would take them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from pptpp.engines.children import Kept
from pptpp.engines.extending import field_uniforms
from pptpp.engines.population import Population
from pptpp.engines.task import Task
from pptpp.engines.tracker import Cursor, Tracker
from pptpp.protocol import Conventions
from pptpp.protocol.transition import NextGap, Transition

BINS = 32
# The luck of so many of a query's fields is scored.
_MOST_FIELDS = 4


@dataclass(frozen=True)
class Arrival:
    """Events after some gaps of each row, whatever their marks. Tensors are [rows, gaps, …].

    `times` holds the gap, the query's time, and what is then left to each deadline. `node`
    names where the timers have taken the query. A mean grows in proportion to its two `terms`: the
    query's time, if its value is a time, and its value so far.
    """

    times: Tensor
    node: Tensor
    terms: Tensor

    def take(self, rows: Tensor | slice) -> "Arrival":
        return Arrival(self.times[rows], self.node[rows], self.terms[rows])


@dataclass(frozen=True)
class Standing:
    """Each row's `features`, its `cursor` and the `name` of that node, the query's time at its
    last event (`clock`), and the value that the query would have if it ended there (`so_far`).
    """

    features: Tensor
    cursor: Cursor
    name: Tensor
    clock: Tensor
    so_far: Tensor

    @staticmethod
    def of(task: Task, particles: Population, query: int = 0) -> "Standing":
        tracker, cursor = task.trackers[query], particles.cursors[query]
        clock = particles.time - task.zero[particles.cases.index]
        ended = Cursor(tracker.ending[cursor.node], cursor.registers)
        so_far = tracker.outcome(ended).nan_to_num(0, 0, 0)
        silence = particles.window.silence
        own = [clock, so_far, tracker.horizon[cursor.node]]
        own.append(torch.zeros_like(clock) if silence is None else silence)
        parts = task.model.state_features(particles.state), cursor.registers, torch.stack(own, 1)
        features = torch.cat([part.float() for part in parts], 1)
        name = tracker.names(cursor.node)
        return Standing(features.nan_to_num_(-1, -1, -1), cursor, name, clock, so_far)

    def take(self, rows: Tensor | slice) -> "Standing":
        cursor = Cursor(self.cursor.node[rows], self.cursor.registers[rows])
        rest = (each[rows] for each in (self.name, self.clock, self.so_far))
        return Standing(self.features[rows], cursor, *rest)

    def arrival(self, tracker: Tracker, gap: Tensor) -> Arrival:
        """After each `gap` [rows, gaps]."""
        time, node = self.clock[:, None] + gap, self.name[:, None].expand_as(gap)
        times = torch.stack([gap, time], -1)
        if tracker.timers:
            each = self.cursor.take(torch.arange(gap.numel(), device=gap.device) // gap.shape[1])
            node = tracker.names(tracker.wait(each, time.flatten()).node).view_as(gap)
            left = tracker.deadlines(self.cursor)[:, None] - time[..., None]
            times = torch.cat([times, left], -1)
        timed = tracker.graph.measure == "time"
        terms = torch.stack([time * timed, self.so_far[:, None].expand_as(gap)], -1)
        return Arrival(times.clamp(0, 1e18).float(), node, terms.clamp(-1e18, 1e18).float())


@dataclass(frozen=True)
class Bins:
    """Each row's next gap in bins: their inner `edges`, a `typical` gap in each, and the `chance`
    [rows, bins] that an event comes in time and after such a gap.
    """

    edges: Tensor
    typical: Tensor
    chance: Tensor

    @staticmethod
    def of(moved: Transition, waits: Tensor, conventions: Conventions) -> "Bins":
        """`waits` are as `typical_waits` gives them, and count from the end of the silence.

        Before a deadline that is W away, w becomes 1 / (1/w + 1/W), so that every bin is of use.
        """
        law = moved.next_gap
        if law is None:
            one = moved.gap[:, None]
            return Bins(one[:, :0], one, moved.goes[:, None])
        gaps = waits.expand(len(moved.gap), -1)
        low = 0.0 if law.low is None else law.low[:, None]
        if law.high is not None:
            gaps = 1 / (1 / gaps + 1 / (law.high[:, None] - low))
        gaps = gaps + low
        # An event's gap is 0 if it is a tie, so no edge may lie among the ties or on a tick.
        edges, tick = gaps[:, 1::2].clamp(min=conventions.past_ties), conventions.tick
        edges = ((edges / tick).floor() + 0.5) * tick if tick else edges
        chance = torch.cat([pad(law.within(edges), (1, 0)), law.goes[:, None]], 1).diff(dim=1)
        return Bins(edges, gaps[:, ::2], chance)

    def holding(self, gap: Tensor) -> Tensor:
        """[rows, 1]: the bin of each row's `gap`."""
        return (self.edges < gap[:, None]).sum(1, keepdim=True)


def typical_waits(waits: Tensor) -> Tensor:
    """A typical wait of each bin, with the edges in between, from a sample of `waits`.

    Half the bins share out the waits evenly. The others share out their square roots, since the
    long waits are those that change a value most.
    """
    waits = pad(waits[waits > 0], (0, 1), value=1.0).sort().values
    roots = waits.sqrt().cumsum(0)
    share = (roots / roots[-1] + torch.linspace(0, 1, len(waits)).to(waits)) / 2
    levels = torch.arange(1, BINS).to(waits) / BINS
    # A wait that the model repeats exactly must not be an edge, where rounding would pick its bin.
    edges = waits[torch.searchsorted(share, levels)].unique() * 1.0007
    middles = (torch.cat([edges[:1] / 4, edges]) * torch.cat([edges, edges[-1:] * 4])).sqrt()
    return torch.stack([middles, pad(edges, (0, 1))], 1).flatten()[:-1]


def field_luck(tracker: Tracker, particles: Population, kept: Kept) -> Tensor:
    """[kept, terms]: numbers of mean 0 that say how each child's fields were drawn.

    They are the first Hermite polynomials of the normal score of each uniform.
    """
    uniforms, names = field_uniforms(particles, kept), list(tracker.graph.splits)[:_MOST_FIELDS]
    terms = [kept.weight.new_zeros(len(kept.row), 0)]
    for site in (site for name in names for site in (f"field {name}", f"has {name}")):
        z = torch.special.ndtri(uniforms(site))
        terms.append(torch.stack([z, (z**2 - 1) / 2**0.5, (z**3 - 3 * z) / 6**0.5], 1))
    return torch.cat(terms, 1).float()


def emitted(task: Task, particles: Population, *, draws: bool = True) -> tuple[Transition, Tensor]:
    """The particles' transitions up to the deadline of the task's one query, and [rows, 2]: what
    an ending and a late event add to its value and to the chance that it has one.

    Unless it `draws`, the gaps are stand-ins.
    """
    (tracker,), (cursor,) = task.trackers, particles.cursors
    limit, (late,) = task.deadlines(particles)

    def draw(law: NextGap) -> Tensor:
        return law.draw(particles.uniforms("gap")) if draws else torch.ones_like(law.goes)

    window = replace(particles.window, limit=limit)
    moved = window.transition(task.model, task.sites, particles.state, particles.time, draw)
    ended = outcome_pair(tracker, Cursor(tracker.ending[cursor.node], cursor.registers), moved.end)
    return moved, ended + outcome_pair(tracker, Cursor(late, cursor.registers), moved.late)


def outcome_pair(tracker: Tracker, cursor: Cursor, weight: Tensor) -> Tensor:
    """[rows, 2]: `weight` × the value, and `weight`, where the query is decided and has a value."""
    value, node = tracker.outcome(cursor), cursor.node
    counts = (tracker.decided & tracker.given)[node] & ~value.isnan() & (weight > 0)
    return torch.stack([weight * value, weight], 1).where(counts[:, None], 0)
