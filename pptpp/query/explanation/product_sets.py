"""The decomposition as Boyd et al. (2022) write it: a disjoint union of product sets."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import networkx


@dataclass(frozen=True)
class ProductSet:
    """One path to an accepting node: a set of marks for each event, and perhaps the ending."""

    edges: tuple[dict, ...]  # as `Graph.to_networkx` describes them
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


def product_sets(whole: networkx.MultiDiGraph, *, ending: bool) -> Iterator[ProductSet]:
    """The paths that accept by the `ending`, or by an event. Shortest first, and maybe endless."""
    accepting = {node for node, accepts in whole.nodes(data="accepts") if accepts}

    def kept(node: int, target: int, key: int) -> bool:
        return target not in accepting or whole[node][target][key]["ends"] == ending

    if ending and whole.graph["start"] in accepting:
        return
    network = networkx.subgraph_view(whole, filter_edge=kept)
    layers = networkx.bfs_layers(network.reverse(copy=False), accepting)
    distance = {node: steps for steps, layer in enumerate(layers) for node in layer}
    start, order = network.graph["start"], itertools.count()
    # Among paths of one length the deepest goes first, so that each is finished before the next.
    heap: list[tuple] = [(distance[start], 0, 0, start, ())] if start in distance else []
    while heap:
        *_, node, path = heapq.heappop(heap)
        if node in accepting:
            yield ProductSet(path, network.nodes[node]["label"])
        for _, target, edge in network.out_edges(node, data=True):
            if target in distance:
                length = len(path) + 1 + distance[target]
                heapq.heappush(heap, (length, -len(path), next(order), target, (*path, edge)))


def size(network: networkx.MultiDiGraph) -> Size:
    """Count the paths of a whole network without listing them."""

    def paths(goals: dict[int, int], weight: str | None) -> float:
        """The sum over paths of events of the product of weights, times the goal at the end."""
        ahead = networkx.bfs_layers(events.reverse(copy=False), list(goals))
        useful = events.subgraph(itertools.chain.from_iterable(ahead)).copy()
        if not networkx.is_directed_acyclic_graph(useful):
            return math.inf
        total: dict[int, int] = {}
        for node in reversed(list(networkx.topological_sort(useful))):
            edges = useful.out_edges(node, data=True)
            total[node] = goals.get(node, 0) + sum(e.get(weight, 1) * total[t] for _, t, e in edges)
        return total.get(network.graph["start"], 0)

    events = networkx.MultiDiGraph()
    events.add_nodes_from(network)
    events.add_edges_from(edge for edge in network.edges(data=True) if not edge[2]["ends"])
    accepts = dict(network.nodes(data="accepts"))
    endings = [
        node for node, target, ends in network.edges(data="ends") if ends and accepts[target]
    ]
    return Size(
        paths({node: 1 for node in network if accepts[node]}, None),
        paths(dict.fromkeys(endings, 1), None),
        paths({node: 1 for node, decided in network.nodes(data="decided") if not decided}, "size"),
    )
