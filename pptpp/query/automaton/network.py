"""The graph as networkx holds it, with edges that a person can read."""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice

import networkx
import numpy as np

from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.labels import deadline_text, outcome_text, set_text

_GUARDS = 64  # combinations of deadlines shown for one node


def to_networkx(graph: Graph, limit: int = 20_000) -> networkx.MultiDiGraph:
    """The first `limit` nodes by distance from the start.

    Nodes have `label`, `decided` and `accepts`; `network.graph["whole"]` says none is missing.

    An edge has `label`, `ends` (whether it is the case's ending), and for an event its `classes`
    of events, their number `size` in marks times cells, and a `guard` on the event's time t. Edges
    that leave a node are disjoint.
    """
    network = networkx.MultiDiGraph(start=graph.start, whole=True)
    sizes = np.bincount(graph.event_class.ravel())
    names: dict[tuple[int, ...], str] = {}
    queue: deque[int] = deque()
    numbers = count()

    def link(node: int, target: int, **data: object) -> None:
        if target not in network:
            add(target)
        network.add_edge(node, target, **data)

    def add(node: int) -> None:
        decided = bool(graph.decided[node])
        rejects = graph.measure == "truth" and graph.value[node] == 0 and not graph.deferred[node]
        accepts = decided and bool(graph.given[node]) and not rejects
        label = outcome_text(graph, node) if decided else str(next(numbers))
        network.add_node(node, label=label, decided=decided, accepts=accepts)
        if not decided:
            queue.append(node)

    add(graph.start)
    while queue and len(network) <= limit:
        if graph.next[queue[0], 0] < 0:
            graph.expand(np.array(queue))
        node = queue.popleft()
        guarded = list(islice(_guarded(graph, node), _GUARDS + 1))
        network.graph["whole"] &= len(guarded) <= _GUARDS
        for guard, there in guarded:
            targets: dict[tuple[int, bytes], list[int]] = {}
            for each, target in enumerate(graph.next[there].tolist()):
                targets.setdefault((target, graph.stamps[there, each].tobytes()), []).append(each)
            for (target, _), members in targets.items():
                classes, when = tuple(members), " and ".join(guard)
                if classes not in names:
                    names[classes] = set_text(graph, classes)
                label = names[classes] + (f" [{when}]" if when else "")
                size = int(sizes[members].sum())
                link(node, target, label=label, ends=False, classes=classes, size=size, guard=when)
        if graph.can_end:
            link(node, int(graph.ending[node]), label="end", ends=True)
    network.graph["whole"] &= not queue
    return network


def _guarded(graph: Graph, node: int) -> Iterator[tuple[list[str], int]]:
    """Each way for an event to fall among the deadlines, and the node that then takes it."""
    latest_first = np.lexsort([graph.timer_closed, -graph.timer_offset]).tolist()

    def split(here: int, timers: list[int], met: dict[tuple, str]) -> Iterator[tuple[list, int]]:
        graph.expand(np.array([here]))
        running = [timer for timer in timers if graph.timeout[here, timer] != here]
        if not running:
            yield sorted(met.values(), reverse=True), here
            return
        timer, rest = running[0], timers[timers.index(running[0]) + 1 :]
        # Of two bounds on one side that differ only in offset, the later one met is the tighter.
        family = graph.timer_weights[timer].tobytes()
        early, late = ("<", ">=") if graph.timer_closed[timer] else ("<=", ">")
        deadline = deadline_text(graph, timer)
        yield from split(here, rest, met | {(family, 0): f"t {early} {deadline}"})
        after = int(graph.timeout[here, timer])
        yield from split(after, rest, met | {(family, 1): f"t {late} {deadline}"})

    return split(node, latest_first, {})
