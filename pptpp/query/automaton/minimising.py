"""Expand a small graph in full, decide its nodes as early as can be, and merge equal ones."""

import numpy as np

from pptpp.query.automaton.graph import Graph

# Past any of these the graph stays lazy. They count work, not seconds, so that a query always
# compiles to the same graph.
_NODES = 20_000
_LAYERS = 256
_CELLS = 8_000_000


def complete_if_small(graph: Graph) -> None:
    work = 0
    for _ in range(_LAYERS):
        frontier = np.flatnonzero(graph.next[:, 0] < 0)
        if not len(frontier):
            _minimise(graph)
            return
        work += graph.work(len(frontier))
        if graph.size > _NODES or work > _CELLS:
            return
        graph.expand(frontier)


def _minimise(graph: Graph) -> None:
    if not graph.can_end:
        _forget_endings(graph)
    plain = graph.decided & (graph.plus < 0) & ~graph.deferred
    if graph.clocks or len(graph.timer_offset):
        # Stamps must not keep apart nodes whose outcome is certain whatever the registers hold.
        same = _equivalents(graph, graph.ending[:, None])
        _redirect(graph, np.where(plain[same], same, np.arange(graph.size)))
        graph.stamps[plain[graph.next]] = graph.reads_fields[plain[graph.next]] = False
        _hasten_timeouts(graph, plain)
    labels = np.column_stack([graph.ending, graph.stamps.reshape(graph.size, -1)])
    _redirect(graph, _equivalents(graph, labels))

    kept = _reachable(graph)
    renumbered = np.full(graph.size, -1)
    renumbered[kept] = np.arange(len(kept))
    graph.keep(kept, renumbered, (graph.timeout[kept] != kept[:, None]).any(axis=0))
    graph.horizon = _horizons(graph)


def _forget_endings(graph: Graph) -> None:
    """Give each bounded node the ending of one of its paths, so that endings tell nothing apart.

    An unbounded node keeps its own: on a path that goes on for ever, that is the query's value.
    """
    target = np.where(np.isfinite(_horizons(graph)), graph.next[:, 0], np.arange(graph.size))
    for _ in range(graph.size.bit_length()):
        target = target[target]
    graph.ending = graph.ending[target]


def _equivalents(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """For each node, the one that stands for all that behave as it does (Moore's algorithm).

    A decided node stands for its block. Rows are compared by a 64-bit hash.
    """
    moves = np.hstack([graph.next, graph.timeout, np.arange(graph.size)[:, None]])
    mixer = np.random.default_rng(0).integers(2**63, size=moves.shape[1] + labels.shape[1]) | 1
    signature = labels @ mixer[moves.shape[1] :]
    count = 0
    while True:
        distinct, block = np.unique(signature, return_inverse=True)
        if len(distinct) in (count, graph.size):
            break
        count, signature = len(distinct), block[moves] @ mixer[: moves.shape[1]]
    order = np.argsort(~graph.decided, kind="stable")
    return order[np.unique(block[order], return_index=True)[1]][block]


def _redirect(graph: Graph, target: np.ndarray) -> None:
    graph.next, graph.timeout = target[graph.next], target[graph.timeout]
    graph.starts = target[graph.starts]


def _hasten_timeouts(graph: Graph, plain: np.ndarray) -> None:
    """A timeout means that an event is arriving; skip ahead where any event decides alike."""
    first = graph.next[:, 0]
    sure = plain[first] & (graph.next == first[:, None]).all(axis=1)
    for _ in graph.timer_offset:
        sure &= (sure[graph.timeout] & (first[graph.timeout] == first[:, None])).all(axis=1)
    running = graph.timeout != np.arange(graph.size)[:, None]
    graph.timeout = np.where(running & sure[graph.timeout], first[graph.timeout], graph.timeout)


def _reachable(graph: Graph) -> np.ndarray:
    """The nodes that the starts lead to, nearest first."""
    moves = np.column_stack([graph.next, graph.timeout, graph.ending])
    seen = np.zeros(graph.size, bool)
    layers = [np.array(list(dict.fromkeys(graph.starts.tolist())))]
    while len(layers[-1]):
        seen[layers[-1]] = True
        targets = np.unique(moves[layers[-1]])
        layers.append(targets[~seen[targets]])
    return np.concatenate(layers)


def _horizons(graph: Graph) -> np.ndarray:
    """The longest path from each node to a decision, in events; inf where it can meet a loop."""
    horizon = np.where(graph.decided, 0.0, np.inf)
    pending = np.flatnonzero(~graph.decided)
    while True:
        timeouts = graph.timeout[pending]
        waited = np.where(timeouts == pending[:, None], 0, horizon[timeouts])
        longest = np.hstack([1 + horizon[graph.next[pending]], waited]).max(axis=1)
        if np.isinf(longest).all():
            return horizon
        horizon[pending] = longest
        pending = pending[np.isinf(longest)]
