"""The graph and the definitions are written apart, and must agree on every query and case."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pptpp.query import compile_query, parse
from pptpp.query.deadlines import Facts
from pptpp.query.recorded import observe_cases
from pptpp.query.setting import Setting
from tests.query.random_queries import (
    CALENDAR,
    FIELDS,
    MARKS,
    either,
    queries,
    random_cases,
    seeded,
)

CASES = random_cases(30)
FULL = {"unit": "h", "timed": True, "ends": True, "fields": FIELDS, "calendar": CALENDAR}
QUERIES = either(*(queries(fields=f, dated=d) for f in (False, True) for d in (False, True)))
NAMES = ["a", "T", "end", "7", 'say "hi"', "a b", "日本", "हिन्दी", "\\", "#;\n", ""]
NAMES += ["sum", "min", "do", "at", "rate", "total", "date", "case", "X"]


def graph_of(query, lazy, **model):
    with mock.patch("pptpp.query.automaton.minimising._LAYERS", 0 if lazy else 12):
        return compile_query(query, MARKS, **model)


def follow(graph, cases, case, ended):
    events = slice(cases.begin[case], cases.stop[case])
    values = zip(*(own[events] for own in cases.fields.values()), strict=True)
    fields = [dict(zip(cases.fields, each, strict=True)) for each in values]
    facts = Facts(cases.facts.zero[[case]], {"sla": cases.facts.attribute("sla")[[case]]})
    return graph.follow(cases.mark[events], cases.time[events], ended, fields, facts)


@seeded(400)
@given(QUERIES, st.booleans())
def test_the_graph_agrees_with_the_definitions(query, lazy):
    compiled = graph_of(query, lazy, **FULL)
    seen = observe_cases(query, Setting(query, MARKS, **FULL), CASES)
    outcomes = np.array([follow(compiled.graph, CASES, i, True)[1] for i in range(len(seen.value))])
    assert seen.decided.all()
    np.testing.assert_allclose(outcomes, seen.value, atol=1e-8, err_msg=str(query))
    low, high = compiled.bounds
    assert not ((outcomes < low) | (outcomes > high)).any()


@seeded(150)
@given(QUERIES, st.sampled_from([0.0, 0.1, 0.25, 0.3, 0.7]))
def test_what_an_unfinished_case_decides_stays_true(query, moment):
    setting, cases = Setting(query, MARKS, **FULL), random_cases(300)
    final = observe_cases(query, setting, cases)
    so_far = cases.as_of(np.full(300, moment))
    # Silence that ends at an event says nothing about ties with it, but as_of keeps them all.
    early = observe_cases(query, setting, so_far)
    np.testing.assert_allclose(
        early.value[early.decided], final.value[early.decided], atol=1e-8, err_msg=str(query)
    )


@seeded(100)
@given(
    queries(timed=False, ends=False) | queries(timed=False, ends=False, fields=True), st.booleans()
)
def test_the_horizon_bounds_the_events_needed_where_cases_never_end(query, lazy):
    model = {"unit": None, "timed": False, "ends": False, "fields": FIELDS}
    graph = graph_of(query, lazy, **model).graph
    cases = random_cases(20, longest=14)
    truth = observe_cases(query, Setting(query, MARKS, **model), cases).value
    for case in np.flatnonzero(cases.stop - cases.begin >= 4):
        node, outcome = follow(graph, cases, case, False)
        assert graph.decided[node] or cases.stop[case] - cases.begin[case] < graph.horizon[0]
        if graph.decided[node] and cases.stop[case] - cases.begin[case] >= 10:
            np.testing.assert_equal(outcome, truth[case], err_msg=str(query))


@seeded(100)
@given(QUERIES, st.booleans())
def test_timeouts_commute_and_start_no_timer(query, lazy):
    graph = graph_of(query, lazy, **FULL).graph
    for _ in range(3):
        nodes = np.arange(graph.size)
        graph.expand(nodes)
    graph.expand(graph.timeout[nodes].ravel())
    once = graph.timeout[nodes]
    twice = graph.timeout[once]
    assert (twice == twice.transpose(0, 2, 1)).all(), str(query)
    idle = once == nodes[:, None]
    assert ((twice == once[:, :, None]) | ~idle[:, None, :]).all(), str(query)


@seeded(200)
@given(queries(names=NAMES) | queries(names=NAMES, fields=True, dated=True))
def test_a_tree_prints_as_text_that_parses_to_it(query):
    assert parse(str(query)) == query
