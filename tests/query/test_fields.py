"""Filters, aggregates, arithmetic, plans and totals, on cases small enough to work out by hand."""

import math

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.query import compile_plan, compile_query, parse, with_window

NAN = math.nan
ROWS = [
    ("parts", 0, "fine", 0.3, "north"),
    ("parts", 1, "pay", 0.1, None),
    ("parts", 5, "pay", 0.2, "south"),
    ("unpaid", 0, "fine", 50.0, "south"),
    ("unpaid", 2, "remind", None, "south"),
]
LOG = pptpp.read_log(
    pd.DataFrame(ROWS, columns=["case", "time", "mark", "amount", "org:team"]),
    fields=["amount", "org:team"],
    unit="h",
    finished=True,
)
MODEL = {"unit": "h", "timed": True, "ends": True, "fields": LOG.field_kinds}


def compiled(text, **model):
    return compile_query(text, LOG.marks, **MODEL | model)


@pytest.mark.parametrize(
    ("query", "truth"),
    [
        ("N(*[amount >= 0.2])", [2, 1]),
        ("N(*[0.1 < amount <= 0.3])", [2, 0]),
        ("N(*[amount != 50])", [3, 0]),
        ("N(*[not amount = 50])", [3, 1]),
        ("N(~fine[amount > 1])", [3, 1]),
        ('N(*["org:team" not in {north}])', [1, 2]),
        ('let big = *[amount > 0.15]; τ(big["org:team" = south])', [3, 1]),
        ("sum(pay.amount) = first(*.amount)", [1, 0]),
        ("sum(pay.amount) > 0.3", [0, 0]),
        ("sum(pay.amount) - first(*.amount) >= 0", [1, 0]),
        ("sum(pay.amount, 1h)", [0.1, 0]),
        ("sum(*.amount, before end)", [0.4, 50]),
        ("last(*.amount)", [0.2, 50]),
        ("min(pay.amount)", [0.1, NAN]),
        ("max(pay.amount) < 1", [1, 0]),
        ("not max(pay.amount) >= 1", [1, 1]),
        ("coalesce(max(pay.amount), -1)", [0.2, -1]),
        ("T(end) / 30min + 2 * N(pay) - N(remind)", [14, 3]),
        ("10 - T(pay) / 1h", [9, math.inf]),
        ("T(end) <= T(fine) + 2h", [0, 1]),
    ],
)
def test_both_readings_give_the_value_by_hand(query, truth):
    np.testing.assert_allclose(pptpp.observe(LOG, query).to_numpy(float), truth)
    graph = compiled(query).graph
    for case, value in enumerate(truth):
        one = LOG.take([case])
        fields = pd.DataFrame(one.fields).to_dict("records")
        np.testing.assert_allclose(graph.follow(one.mark, one.time, True, fields)[1], value)


def test_a_table_is_read_with_the_fields_that_the_query_names():
    table = LOG.to_frame()
    assert pptpp.observe(table, "first(*.amount)").tolist() == [0.3, 50]


def test_an_open_case_decides_only_what_no_later_event_can_change():
    log = LOG.cut(3.0)
    known = {
        "sum(pay.amount, 3h)": [0.1, 0],
        "max(*.amount) > 1": [NAN, 1],
        "sum(*.amount) > 0": [NAN] * 2,
    }
    for query, truth in known.items():
        np.testing.assert_equal(pptpp.observe(log, query).to_numpy(float, na_value=NAN), truth)


def test_a_total_is_the_logs_sum_and_a_plan_cannot_be_observed():
    assert pptpp.observe(LOG, "E[total(max(pay.amount))]") == 0.2
    assert pptpp.observe(LOG, "P(total(sum(pay.amount)) <= 0.3)") is True
    assert math.isnan(pptpp.observe(LOG.cut(3.0), "total(N(pay))"))
    with pytest.raises(pptpp.Error, match="not what a plan would have done"):
        pptpp.observe(LOG, "P(τ(pay) < never | do(remind at 1h))")


def test_the_graph_does_not_grow_with_a_categorys_levels():
    fields = {"amount": float, "article": tuple(map(str, range(50_000)))}
    some = ", ".join(map(str, range(1_000)))
    graph = compiled(f"τ(pay[article in {{{some}}} and amount >= 5]) < 9", fields=fields).graph
    assert (graph.classes, graph.event_class.shape) == (2, (3, 3, 3))
    assert graph.splits["amount"].tolist() == [np.nextafter(5, 0)]


def test_an_extreme_against_a_constant_needs_no_register():
    graph = compiled("max(*.amount, 7d) >= 6").graph
    assert (graph.size, graph.clocks) == (3, 0)
    assert graph.decided[graph.next[graph.start]].sum() == 1


def test_plans_totals_and_contrasts_compile_to_their_records():
    actions = 'do(remind at 1d if N(pay) = 0), do(pay[amount = 5 and "org:team" = south] at 0h)'
    gain = compiled(
        f"E[total(N(pay, 2d)) | {actions}, do(rate(~fine) * 3, never pay)] / E[total(N(*, 2d))]",
        ends=False,
    )
    plan = gain.parts[0].total.each.plan
    assert (gain.operator, gain.parts[1].plan, plan.factors.tolist()) == ("/", None, [1, 0, 3])
    assert [(each.mark, each.time, each.fields) for each in plan.events] == [
        (1, 0, {"amount": 5, "org:team": 1}),
        (2, 24, {}),
    ]
    assert plan.events[1].condition.graph.follow([0], [0.0], True)[1] == 1
    alone = compile_plan(actions, LOG.marks, unit="h", timed=True, fields=LOG.field_kinds)
    assert alone.events[0] == plan.events[0]
    total = compiled("2 <= total(T(pay) <= 1d) < 4").total
    assert total.holds(np.arange(5.0)).tolist() == [False, False, True, True, False]
    assert with_window("total(T(pay) <= 4w)", "1d") == parse("total(T(pay) <= 1d)")


@pytest.mark.parametrize(
    ("text", "place", "words", "model"),
    [
        ("sum(pay.amont) > 1", "amont", 'Did you mean "amount"?', {}),
        ("N(pay[amount > 1]) > 1", "amount", "It has none", {"fields": {}}),
        ('N(*["org:team" = nort]) > 1', "nort", 'Did you mean "north"?', {}),
        ("N(*[org:team = north]) > 1", ":", "goes in quotes", {}),
        ("N(*[amount = north]) > 1", "north", "is a number", {}),
        ('E[sum(*."org:team")]', '"org:team"', "is a category, and sum takes a number", {}),
        ('N(*["org:team" < north]) > 1', '"org:team" < north', "has no order", {}),
        ("E[sum(pay)]", ")", "as in sum(order.amount)", {}),
        ("E[sum(pay.amount)]", "sum(pay.amount)", "needs a window", {"ends": False}),
        ("E[T(end) + N(pay)]", "T(end) + N(pay)", "mixes a time with a number", {}),
        ("sum(pay.amount) > T(pay)", "T(pay)", "Divide a time", {}),
        ("E[N(pay) * N(fine)]", "N(pay) * N(fine)", "must be a constant", {}),
        ("E[N(pay) / N(fine)]", "N(fine)", "E[x] / E[y]", {}),
        ("E[N(pay) / 0]", "0", "divides by zero", {}),
        ("X[1] | do(remnd at 1h)", "remnd", 'Did you mean "remind"?', {}),
        ("X[1] | do(remind at -1h)", "-1h", "0 or more", {}),
        ("X[1] | do(rate(pay) * -2)", "-2", "0 or more", {}),
        ("X[1] | do(remind at 1t)", "1t", "no event can be planned", {"timed": False}),
        ("X[1] | do(pay[amount > 5] at 1h)", "amount > 5", "one value for each field", {}),
        ("X[1] | do({pay, fine} at 1h)", "{pay, fine}", "has one mark", {}),
        ("X[1] | do(never pay[amount > 5])", "pay[amount > 5]", "takes no filter", {}),
        ("E[2 * total(N(pay))]", "total(N(pay))", "arithmetic goes inside", {}),
        ("E[total(N(pay)) | X[1] = pay]", "X[1] = pay", "no condition", {}),
        ("median(T(pay)) - E[T(pay)]", "median(T(pay))", "not a quantile", {}),
        ("E[T(pay)] - E[N(pay)]", "E[T(pay)] - E[N(pay)]", "mixes a time", {}),
        ("T(pay) <= 2026-02-30", "2026-02-30", "no date", {}),
        ("T(pay) - T(fine) <= 2026-03-31", "2026-03-31", "deadline for a time", {}),
        ("T(pay) <= 31/03/2026", "31/03/2026", "year first", {}),
        ("T(pay) <= case.sla", "case.sla", "case.sla * 1h", {}),
        ("P(X[1] = pay) - 0.5", "0", "expected a summary", {}),
        ("T(pay) <= 1.5mo", "1.5mo", "whole months", {}),
        ("T(pay) <= 2bd", "2bd", "needs dates", {"unit": None}),
    ],
)
def test_errors_point_at_the_place(text, place, words, model):
    with pytest.raises(pptpp.Error) as caught:
        compiled(text, **model)
    line, message = str(caught.value).split("\n")
    assert "".join(c for c, under in zip(line, message, strict=False) if under == "^") == place
    assert words in message


def test_too_many_cells_are_refused():
    fields = dict.fromkeys("abcdefgh", float)
    with pytest.raises(pptpp.Error, match=r"6,561 combinations.* limit of 4,096"):
        compiled(f"N(*[{' and '.join(f'{name} > 0' for name in fields)}]) > 0", fields=fields)


@pytest.mark.parametrize(
    "word",
    [
        "sum",
        "min",
        "first",
        "do",
        "at",
        "if",
        "rate",
        "total",
        "date",
        "case",
        "coalesce",
        "X",
        "T",
    ],
)
def test_a_new_word_is_still_a_mark_a_field_and_a_name(word):
    text = "E[min(@[@ = @].x) + min(N(@), 3) | do(@ at 1h), do(rate(@) * 2)]".replace("@", word)
    assert str(parse(f"{word}: {text}")) == text
