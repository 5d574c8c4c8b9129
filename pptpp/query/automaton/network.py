"""The graph as networkx holds it, with edges that a person can read."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count, islice

import networkx
import numpy as np

from pptpp.query.automaton.graph import Graph
from pptpp.query.syntax import tree
from pptpp.units import SECONDS, convert

_LISTED = 6  # marks named in one set
_GUARDS = 64  # combinations of deadlines shown for one node


def to_networkx(graph: Graph, limit: int = 20_000) -> networkx.MultiDiGraph:
    """The first `limit` nodes by distance from the start.

    Nodes have `label`, `decided` and `accepts`; `network.graph["whole"]` says none is missing.

    An edge has `label`, `ends` (whether it is the case's ending), and for an event its `classes`
    of marks, their number `size`, and a `guard` on the event's time t. Edges that leave a node
    are disjoint.
    """
    network = networkx.MultiDiGraph(start=graph.start, whole=True)
    sizes = np.bincount(graph.mark_class)
    names: dict[tuple[int, ...], str] = {}
    queue: deque[int] = deque()
    numbers = count()

    def link(node: int, target: int, **data: object) -> None:
        if target not in network:
            add(target)
        network.add_edge(node, target, **data)

    def add(node: int) -> None:
        decided = bool(graph.decided[node])
        rejects = graph.measure == "truth" and graph.value[node] == 0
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


def set_text(graph: Graph, classes: Sequence[int]) -> str:
    """The marks of these classes as a query would write them, or those left out if shorter."""
    inside = np.isin(graph.mark_class, classes)
    if inside.all():
        return "*"
    complement = inside[-1] if graph.marks[-1] is OTHER else inside.sum() > (~inside).sum()
    listed = np.flatnonzero(inside != complement)
    shown = [str(tree.Mark(graph.marks[mark])) for mark in listed[:_LISTED]]
    shown += [f"… {len(listed) - _LISTED:,} more"] * (len(listed) > _LISTED)
    return "~" * int(complement) + (shown[0] if len(shown) == 1 else "{" + ", ".join(shown) + "}")


class _Other(str):
    """With no model, one last mark stands for all that the query does not name."""


OTHER = _Other("(another mark)")


def duration_text(amount: float, unit: str | None) -> str:
    """A duration of `amount` in `unit`, shown in a unit that makes it whole if there is one.

    >>> duration_text(0.75000000075, "h"), duration_text(2, None)
    ('45min', '2t')
    """
    if unit is None:
        return f"{0 if abs(amount) <= 1e-9 else amount:.7g}t"
    amount = round(convert(amount, unit, "s"), 6) + 0.0
    largest = max(SECONDS[unit], SECONDS["h"])
    for smaller in [name for name in reversed(SECONDS) if SECONDS[name] <= largest]:
        if (text := f"{convert(amount, 's', smaller):.7g}").lstrip("-").isdigit():
            return text + smaller
    return f"{convert(amount, 's', unit):.7g}{unit}"


def value_text(graph: Graph, value: float) -> str:
    if graph.measure == "truth":
        return "accept" if value else "reject"
    if value == np.inf:
        return "never"
    if graph.measure == "mark":
        mark = graph.marks[int(value)]
        return mark if mark is OTHER else str(tree.Mark(mark))
    return duration_text(value, graph.unit) if graph.measure == "time" else f"{value:.10g}"


def outcome_text(graph: Graph, node: int) -> str:
    if not graph.given[node]:
        return "condition fails"
    if graph.plus[node] < 0:
        return value_text(graph, graph.value[node])
    text = " - ".join(_register(graph, k) for k in (graph.plus[node], graph.minus[node]) if k >= 0)
    cap = graph.cap[node]
    return text if cap == np.inf else f"min({text}, {value_text(graph, cap)})"


def _register(graph: Graph, register: int) -> str:
    match holds := graph.registers[register].holds:
        case tree.MarkAt():
            return str(holds)
        case tree.Every(trigger, "followed"):
            return f"T(first waiting {trigger})"
        case tree.Every(_, _, partner):
            return f"T(latest {partner})"
    return f"T({holds})"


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
        deadline = _deadline(graph, timer)
        yield from split(here, rest, met | {(family, 0): f"t {early} {deadline}"})
        after = int(graph.timeout[here, timer])
        yield from split(after, rest, met | {(family, 1): f"t {late} {deadline}"})

    return split(node, latest_first, {})


def _deadline(graph: Graph, timer: int) -> str:
    terms = [
        ("- " if weight < 0 else "+ ")
        + (f"{abs(weight):g}·" if abs(weight) != 1 else "")
        + _register(graph, register)
        for register, weight in enumerate(graph.timer_weights[timer])
        if weight
    ]
    offset = duration_text(graph.timer_offset[timer], graph.unit)
    if not terms:
        return offset
    terms.sort(key=lambda term: term[0])
    if offset != duration_text(0, graph.unit):
        terms.append(f"- {offset[1:]}" if offset[0] == "-" else f"+ {offset}")
    return " ".join(terms).removeprefix("+ ")
