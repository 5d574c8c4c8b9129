"""The engines' algorithm in plain loops, for one case and one query: slow, and meant to be read.

A *particle* is one possible future so far, with the probability that it stands for. At each step,
every particle's probability is split among the ways in which the case can go on:

- the case ends, or its next event comes after the query's deadline. Both decide the query;
- an event comes in time. Its gap is drawn, and then each mark is one *child*.

What decides the query is *banked*: added to the totals, exactly. Among the other children some are
*selected* to be the next particles, with weights that make up for the rest. So the expected total
never changes, and the estimate is unbiased.

`step.py` does the same for many cases at once, with a budget, a look-ahead, fields and plans.
Tests hold the two equal on the same uniform numbers.

>>> from pptpp.models import Poisson
>>> from pptpp.query import compile_query
>>> model = Poisson(["a"])
>>> query = compile_query("T(a) <= 1t", model.marks, unit=None, timed=True, ends=False)
>>> chance = 1 - math.exp(-model.rate.item())
>>> math.isclose(estimate(model, query, 10, Streams.of(0, ["case"]))[0], chance, rel_tol=1e-6)
True
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from pptpp.montecarlo import Streams
from pptpp.protocol import Event, Model, Sites, State, probe, running
from pptpp.protocol.latents import advance, begin, stream_scores
from pptpp.protocol.transition import Window
from pptpp.query import Compiled, Graph


@dataclass(frozen=True)
class Particle:
    """The model's `state`, of one row, after an event at `time`; the query's `node` and `clocks`.

    Its `family` is the first particle that it descends from.
    """

    state: State
    weight: float
    time: float
    node: int
    clocks: np.ndarray
    family: int


@dataclass(frozen=True)
class Child:
    """A particle with one more `event`, which has not been shown to the model yet."""

    parent: Particle
    event: Event
    weight: float
    node: int
    clocks: np.ndarray


# From the children of each particle, and a source of uniforms, to (child, new weight) pairs.
Select = Callable[[list[list[Child]], Streams], list[tuple[Child, float]]]


def uniform(streams: Streams, purpose: str, index: int) -> float:
    """Number `index` of the case's stream for a purpose."""
    return float(streams.uniforms(purpose, torch.tensor([0]), torch.tensor([index])))


def pick(children: list[Child], share: float) -> Child:
    """The child that lies `share` of the way through the children's weights."""
    totals = np.cumsum([child.weight for child in children])
    return children[int(np.searchsorted(totals, share * totals[-1]))]


def one_each(families: list[list[Child]], streams: Streams) -> list[tuple[Child, float]]:
    """Importance sampling: one child of each particle, which takes the weight of them all."""
    return [
        (pick(children, uniform(streams, "draw", row)), sum(child.weight for child in children))
        for row, children in enumerate(families)
        if children
    ]


def multinomial(families: list[list[Child]], streams: Streams) -> list[tuple[Child, float]]:
    """A particle filter: as many independent draws from all children as there were particles."""
    children = sorted(itertools.chain(*families), key=lambda child: int(child.event.mark))
    weight = sum(child.weight for child in children) / len(families)
    draws = range(len(families) if children else 0)
    return [(pick(children, uniform(streams, "multinomial", at)), weight) for at in draws]


def deadline(graph: Graph, particle: Particle) -> tuple[float, int]:
    """The time after which the query is decided whatever comes, and the node that it is then in."""
    node, times = particle.node, graph.timer_weights @ particle.clocks + graph.timer_offset
    for timer in times.argsort():
        graph.expand(np.array([node]))
        node = int(graph.timeout[node, timer])
        if graph.decided[node]:
            return float(times[timer]), node
    return math.inf, node


def branch(
    model: Model, sites: Sites, graph: Graph, particle: Particle, level: float, opening: bool
) -> tuple[list[tuple[float, int, np.ndarray]], list[Child]]:
    """One model call: the (weight, node, clocks) that decide the query, and the open children.

    The gap is the quantile at `level` of those that come in time.
    """
    graph.expand(np.array([particle.node]))
    last_moment, late_node = deadline(graph, particle)
    last, share = torch.tensor([[particle.time], [level]], dtype=torch.float64)
    window = Window(limit=last_moment - last, opening=torch.tensor([opening]))
    moved = window.transition(model, sites, particle.state, last, lambda gap: gap.draw(share))
    decided = [
        (particle.weight * float(moved.end), int(graph.ending[particle.node]), particle.clocks),
        (particle.weight * float(moved.late), late_node, particle.clocks),
    ]
    children, time = [], moved.time
    for mark, chance in enumerate(moved.marks[0].tolist()):
        weight = particle.weight * float(moved.goes) * chance
        node, clocks = graph.step(particle.node, particle.clocks, mark, float(time))
        if graph.decided[node]:
            decided.append((weight, node, clocks))
        elif weight > 0:
            event = Event(gap=moved.seen, mark=torch.tensor([mark]), time=time)
            children.append(Child(particle, event, weight, node, clocks))
    return decided, children


def outcome(graph: Graph, node: int, clocks: np.ndarray) -> float:
    """The query's value at a decided node. The index -1 means no clock, and reads the added 0."""
    clocks = np.append(clocks, 0.0)
    value = graph.value[node] + clocks[graph.plus[node]] - clocks[graph.minus[node]]
    return float(min(value, graph.cap[node]))


def estimate(
    model: Model, query: Compiled, size: int, streams: Streams, select: Select = one_each
) -> tuple[float, float]:
    """The mean value of the query for a new case, from `size` particles, and its error."""
    graph, sites, zero = query.graph, probe(model), torch.tensor([0])
    # By family: Σ weight × value, and Σ weight, over decided children that meet the condition.
    sums, weights = np.zeros(size), np.zeros(size)
    with running(model, seed=0):
        particles = []
        for row in range(size):
            scores = stream_scores(streams.at("filter", 0), zero, zero + row)
            state, _ = begin(model, sites, model.blank_cases(1), scores)
            particles.append(
                Particle(state, 1 / size, 0.0, graph.start, np.zeros(graph.clocks), row)
            )

        for step in itertools.count():
            families, opening = [], step == 0 and model.conventions.opens_with_event
            for row, particle in enumerate(particles):
                level = uniform(streams.at(step), "gap", row)
                decided, children = branch(model, sites, graph, particle, level, opening)
                families.append(children)
                for weight, node, clocks in decided:
                    if weight > 0 and graph.given[node]:
                        sums[particle.family] += weight * outcome(graph, node, clocks)
                        weights[particle.family] += weight

            particles = []
            for row, (child, weight) in enumerate(select(families, streams.at(step))):
                scores = stream_scores(streams.at(step + 1), zero, zero + row)
                state = advance(model, sites, child.parent.state, child.event, scores)
                time, family = float(child.event.time), child.parent.family
                particles.append(Particle(state, weight, time, child.node, child.clocks, family))
            if not particles:
                break

    # A ratio of two sums over families, whose error follows by the delta method.
    value = sums.sum() / weights.sum()
    residuals = (sums - value * weights) / weights.sum()
    return float(value), math.sqrt(size / (size - 1) * np.square(residuals).sum())
