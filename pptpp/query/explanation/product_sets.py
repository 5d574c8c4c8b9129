"""The decomposition as Boyd et al. (2022) write it: a disjoint union of product sets."""

import graphlib
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import networkx


@dataclass(frozen=True)
class ProductSet:
    """One path to an accepting node: a set of marks for each event, and perhaps the ending."""

    edges: tuple[dict, ...]  # as `to_networkx` describes them
    outcome: str

    def __str__(self) -> str:
        factors = []
        for label, run in itertools.groupby(edge["label"] for edge in self.edges):
            times = len(list(run))
            factors += [label] * times if times < 5 else [f"({label})^{times}"]
        if len(factors) > 12:
            factors[8:-2] = ["…"]
        text = " × ".join(factors) or "every future"
        return text if self.outcome == "accept" else f"{text}  gives {self.outcome}"


@dataclass(frozen=True)
class Size:
    """Each is `math.inf` where the graph has a loop."""

    sets: float  # product sets that are decided by an event
    ending_sets: float  # those that are decided by the case's ending
    prefixes: float  # undecided sequences of marks: the model calls that enumeration takes


def product_sets(network: networkx.MultiDiGraph, *, ending: bool) -> Iterator[ProductSet]:
    """The paths that accept by the `ending`, or by an event. Shortest first, and maybe endless."""
    accepting = {node for node, accepts in network.nodes(data="accepts") if accepts}

    if ending and network.graph["start"] in accepting:
        return
    last = [node for node, _, ends in network.in_edges(accepting, data="ends") if ends == ending]
    distance = {node: steps + 1 for node, steps in _distances(network, last).items()}
    distance |= dict.fromkeys(accepting, 0)
    start, order = network.graph["start"], itertools.count()
    # Among paths of one length the deepest goes first, so that each is finished before the next.
    heap: list[tuple] = [(distance[start], 0, 0, start, ())] if start in distance else []
    while heap:
        *_, node, path = heapq.heappop(heap)
        if node in accepting:
            yield ProductSet(path, network.nodes[node]["label"])
        for _, target, edge in network.out_edges(node, data=True):
            if target in distance and (target not in accepting or edge["ends"] == ending):
                length = len(path) + 1 + distance[target]
                heapq.heappush(heap, (length, -len(path), next(order), target, (*path, edge)))


def size(network: networkx.MultiDiGraph) -> Size:
    """Count the paths of a whole network without listing them."""
    accepts, decided = (dict(network.nodes(data=flag)) for flag in ("accepts", "decided"))
    events: dict[int, list[tuple[int, int]]] = {node: [] for node in network}
    endings = set()
    for node, target, edge in network.edges(data=True):
        if not edge["ends"]:
            events[node].append((target, edge["size"]))
        elif accepts[target]:
            endings.add(node)

    def paths(goals: set[int], *, by_mark: bool = False) -> float:
        """How many paths of events lead from the start to a goal, an edge or a mark at a time."""
        useful = _distances(network, goals)
        later = {node: [step for step in events[node] if step[0] in useful] for node in useful}
        sorter = graphlib.TopologicalSorter({n: [t for t, _ in later[n]] for n in later})
        total: dict[int, int] = {}
        try:
            for node in sorter.static_order():
                onwards = sum(total[t] * (marks if by_mark else 1) for t, marks in later[node])
                total[node] = (node in goals) + onwards
        except graphlib.CycleError:
            return math.inf
        return total.get(network.graph["start"], 0)

    return Size(
        paths({node for node in network if accepts[node]}),
        paths(endings),
        paths({node for node in network if not decided[node]}, by_mark=True),
    )


def _distances(network: networkx.MultiDiGraph, goals: Iterable[int]) -> dict[int, int]:
    """The fewest edges to a goal, from each node that leads to one."""
    layers = networkx.bfs_layers(network.reverse(copy=False), list(set(goals)))
    return {node: steps for steps, layer in enumerate(layers) for node in layer}
