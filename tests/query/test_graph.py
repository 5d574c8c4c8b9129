import networkx
import numpy as np
import pytest

from pptpp.query import compile_query
from pptpp.query.automaton.network import to_networkx


def compiled(text, marks="abc", **model):
    return compile_query(text, marks, **{"unit": "h", "timed": True, "ends": True} | model)


def untimed(text, marks="abc"):
    return compiled(text, marks, unit=None, timed=False, ends=False).graph


@pytest.mark.parametrize(
    ("text", "nodes", "horizon"),
    [
        ("τ(a) = 6", 8, 6),
        ("τ(a) < τ(b)", 3, np.inf),
        ("N(a, 100) = 50", 51 * 51 - 1 + 2, 100),
        ("X[3] in *", 1, 0),
        ("τ(a) <= 3 or τ(a) > 2", 1, 0),
        ("N(a, 5) = 2.5", 1, 0),
        # No path rejects, but a model that never gives a makes this false.
        ("τ(a) < never", 3, np.inf),
    ],
)
def test_small_graphs_are_minimal(text, nodes, horizon):
    graph = untimed(text)
    assert (graph.complete, graph.size, graph.horizon[graph.start]) == (True, nodes, horizon)


def test_the_graph_does_not_grow_with_the_vocabulary():
    marks = [f"m{i}" for i in range(50_000)]
    assert untimed("N(m7, 100) = 50", marks).next.shape == (2602, 2)
    graph = untimed("X[3]", marks)
    assert graph.classes == 1
    assert graph.follow([5, 6, 49_999, 2], [0] * 4, False)[1] == 49_999


def test_a_lazy_graph_keeps_its_numbers_and_decides_early():
    graph = untimed("N(a, 1000) = 2 or N(b, 1000) = 600")
    assert not graph.complete
    assert graph.horizon[graph.start] == 1000
    first = graph.next[graph.start].copy()
    assert np.isnan(graph.follow([0] * 400, [0] * 400, False)[1])
    assert graph.follow([0] * 401, [0] * 401, False)[1] == 0
    assert (graph.next[graph.start] == first).all()


@pytest.mark.parametrize(
    "text", ["T(a) <= 1h", "T(a) < 1h", "T(end) <= 2h", "N(a, 2h) >= 1", "E[min(T(a), 1d)]"]
)
def test_a_deadline_decides_at_once(text):
    graph = compiled(text).graph
    assert graph.decided[graph.timeout[graph.start]].tolist() == [True]


@pytest.mark.parametrize(
    ("relation", "truth"), [("<=", 1), ("<", 0), ("=", 1), (">=", 1), (">", 0)]
)
@pytest.mark.parametrize("start", [0.1, 0.7, 1234.567])
def test_a_delay_right_on_its_limit_equals_it(relation, truth, start):
    graph = compiled(f"T(b) - T(a) {relation} 18min").graph
    assert graph.follow([0, 1], [start, start + 0.3], True)[1] == truth


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("τ(a then b, 2)", (3, np.inf)),
        ("N(a, 10)", (0, 10)),
        ("min(T(a), 1d)", (0, 24)),
        ("T(b) - T(a)", (-np.inf, np.inf)),
        ("T(b after a) - T(a)", (0, np.inf)),
    ],
)
def test_bounds(text, bounds):
    assert compiled(text).bounds == bounds


def test_networkx_has_one_path_for_each_product_set():
    graph = untimed("N(a, 6) = 2")
    network = to_networkx(graph)
    (accept,) = (node for node, accepts in network.nodes(data="accepts") if accepts)
    assert len(list(networkx.all_simple_edge_paths(network, graph.start, accept))) == 15
