import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from matplotlib.figure import Figure

import pptpp
from pptpp.cli import main
from pptpp.query.explanation import Explanation
from pptpp.query.explanation.product_sets import product_sets
from tests.known import random_chain
from tests.query.random_queries import FIELDS, MARKS, queries, seeded

WORDS = np.array(list(itertools.product(range(4), repeat=4)))
LOG = pptpp.Log.from_arrays([4] * len(WORDS), WORDS.ravel(), MARKS)


@seeded(60)
@given(queries(timed=False, ends=False, bounded=True, only_formulas=True))
def test_product_sets_are_disjoint_and_cover_the_query(query):
    explained = Explanation(query, MARKS, timed=False, ends=False)
    classes = explained._compiled.graph.mark_class[WORDS]
    sets = list(product_sets(explained.graph, ending=False))
    hits = np.zeros(len(WORDS), int)
    for each in sets:
        inside = [np.isin(classes[:, k], edge["classes"]) for k, edge in enumerate(each.edges)]
        hits += np.all(inside, axis=0)
    assert hits.tolist() == pptpp.observe(LOG, query).astype(int).tolist()
    assert explained.size.sets == len(sets)


@seeded(40)
@given(queries())
def test_examples_are_true_to_the_definitions(query):
    explained = Explanation(query, MARKS, unit="h")
    assert explained.examples
    assert explained.english in " ".join(str(explained).split())
    for example in explained.examples:
        events = [*example.events, *[(99.0, "a")] * (not example.ended)]
        marks, times = [MARKS.index(mark) for _, mark in events], [time for time, _ in events]
        (seen,) = pptpp.observe(
            pptpp.Log.from_arrays([len(events)], marks, MARKS, times, unit="h"), query
        ).to_numpy(object, na_value=np.nan)
        seen = MARKS.index(seen) if isinstance(seen, str) else seen
        assert seen == pytest.approx(example.outcome, nan_ok=True), (str(query), example)


@seeded(15)
@given(queries(fields=True))
def test_examples_with_values_are_true_to_the_definitions(query):
    explained = Explanation(query, MARKS, unit="h", fields=FIELDS)
    assert str(explained)
    for example in explained.examples:
        events = [*example.events, *[(99.0, "a")] * (not example.ended)]
        values = [dict(*event[2:]) for event in events]
        teams = [[None, *FIELDS["team"]].index(each.get("team")) - 1 for each in values]
        log = pptpp.Log.from_arrays(
            [len(events)],
            [MARKS.index(event[1]) for event in events],
            MARKS,
            [event[0] for event in events],
            unit="h",
            fields={"x": [each.get("x", np.nan) for each in values], "team": teams},
            field_kinds=FIELDS,
            attributes={"sla": np.array([2.0])},
        )
        (seen,) = pptpp.observe(log, query).to_numpy(object, na_value=np.nan)
        seen = MARKS.index(seen) if isinstance(seen, str) else seen
        assert seen == pytest.approx(example.outcome, nan_ok=True), (str(query), example)


def test_edges_name_the_values_that_take_them():
    graph = pptpp.explain("τ(a[2 <= x < 5 and team != north]) < τ(b[x = 0.3])").graph
    labels = {label for _, _, label in graph.edges(data="label")}
    assert {"a[2 <= x < 5 and team != north]", "b[x = 0.3]"} <= labels


def test_the_count_and_the_cost_are_the_models_own():
    model = random_chain()
    explained = pptpp.explain("N(a, 5) = 2", model)
    assert explained.size.sets == math.comb(5, 2)
    assert explained.size.prefixes == pptpp.ask(model, "N(a, 5) = 2", engine="exact").calls
    with pytest.raises(pptpp.Error, match="no mark"):
        pptpp.explain("τ(z) = 2", model)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("T(b) - T(a) <= 3h", "You may mean T(b after a) - T(a) <= 3h"),
        ("3h > T(b) - T(a)", "when b came first"),
        ("T(b) - T(a) > 3h", "when a never came"),
        ("not T(b after a) - T(a) <= 3h", "when a never came"),
        ("τ(a) < 3 and τ(a) > 5", "always false"),
        ("T(a) < 1h and T(a) > 2h", "always false"),
        ("N(a) > N(b) and N(b) > N(a)", "always false"),
        ("τ(a) < τ(b) or τ(a) >= τ(b)", "always true"),
        ("P(X[1] = a | τ(b) = 0)", "condition is always false"),
        ("E[T(a)]", "mean is infinite"),
        ("E[T(a) / 1h + N(b)]", "mean is infinite"),
        ("max(a.x) < 40", "You may mean not max(a.x) >= 40"),
        ("N(~a[x > 3]) > 0", "You may mean a[not x > 3]"),
        ("τ(a[x > 3 and x < 2]) < never", "always false"),
        ("P(T(a) <= 1d | do(b at 2d)) - P(T(a) <= 1d)", "changes nothing"),
    ],
)
def test_traps_are_warned_of(text, warning):
    (found,) = pptpp.explain(text).warnings
    assert warning in found


@pytest.mark.parametrize(
    "text",
    [
        "T(b after a) - T(a) <= 3h",
        "0h <= T(b) - T(a) <= 3h",
        "τ(a) < τ(b) and T(b) - T(a) <= 3h",
        "P(T(b) - T(a) > 3h | τ(a) < never)",
        "T(a) = 2h",
        "N(a, 1000) = 500",
        "E[min(T(a), 1d)]",
        "sum(a.x) > 1000 * N(b)",
        "E[total(T(a) <= 2026-03-31 and N(b, 2bd) > 0)]",
    ],
)
def test_sound_queries_get_no_warning(text):
    assert pptpp.explain(text).warnings == []


def test_it_says_from_which_moment_a_deadline_runs():
    assert "timed from now" in pptpp.explain("T(a then b) <= 2h").english
    assert "timed from the start of the case" in pptpp.explain("scope case; T(a) <= 2h").english


def test_a_large_graph_is_shortened():
    explained = pptpp.explain("N(a, 100) = 50")
    assert explained.size.sets == math.comb(100, 50)
    assert len(str(explained).splitlines()) < 90


def test_marks_stay_text():
    explained = pptpp.explain(r'τ("<b>") < τ("$\\x$")')
    assert '<b>"' not in explained._repr_html_()
    assert "&lt;b&gt;" in explained._repr_html_()
    ax = explained.plot(Figure().add_subplot())
    ax.figure.draw_without_rendering()  # fails if the second mark is read as mathematics
    assert {'"<b>"', "accept", "reject"} <= {text.get_text() for text in ax.texts}


def test_the_command(tmp_path, capsys):
    (tmp_path / "two.pq").write_text("one: τ(a) = 3\ntwo: X[2]", encoding="utf-8")
    assert main(["explain", "τ(a) = 3", "--plot", str(tmp_path / "graph.png")]) == 0
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert "~a × ~a × a" in capsys.readouterr().out
    assert main(["explain", str(tmp_path / "two.pq")]) == 0
    assert capsys.readouterr().out.count("Graph:") == 2
    assert main(["explain", "τ(a"]) == 2


def test_explaining_needs_no_torch():
    code = "import sys, pptpp; str(pptpp.explain('T(a) < 2h')); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
