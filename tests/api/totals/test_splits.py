"""Arrivals, groups and periods."""

import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pptpp
from pptpp import plots
from pptpp.models.helpdesk import Helpdesk
from tests.known import steady_shop
from tests.tickets import MONDAY, office_openings, ticket_log

SHOP = pptpp.read_log([[(0.5, "a")], [(3.0, "b")]], start=0, until=4, unit="h")


@pytest.fixture(scope="module")
def tickets():
    return ticket_log(office_openings(12, 16), 12 * 168)


def within(table, truth):
    return (abs(table["value"] - truth) <= 4 * table["stderr"]).all()


@pytest.mark.parametrize(("scope", "hours"), [("future", 3 + 3 + 2 + 0), ("case", 2 + 3 + 3)])
def test_an_arrival_counts_from_now_unless_the_scope_is_case(scope, hours):
    # In its own first 3 hours the log had one a, which is worth 2 hours at the rate 0.5.
    answer = pptpp.ask(
        steady_shop(), "E[total(N(a, 3h))]", SHOP, arrivals=[5, 9], scope=scope, seed=0
    )
    assert abs(answer.value - 0.5 * hours) < 4 * answer.stderr


def test_periods_split_the_same_paths_and_the_last_may_be_short():
    table = pptpp.ask(
        steady_shop(), "E[total(N(a, 2.5h))]", SHOP, every="1h", arrivals=[5.5], seed=0
    )
    assert table["period_end"].tolist() == [5, 6, 6.5]
    assert within(table, 0.5 * np.array([2, 2.5, 1.5]))


def test_a_formula_is_counted_when_it_comes_true_and_a_level_at_each_end():
    options = {"every": "1h", "arrivals": [5.5], "seed": 0}
    waiting = np.array([2 * math.exp(-0.5), 2 * math.exp(-1) + math.exp(-0.25)])
    assert within(pptpp.ask(steady_shop(), "E[total(T(a) > 2h)]", SHOP, **options), waiting)
    first = np.diff([2, 3] - waiting, prepend=0)
    assert within(pptpp.ask(steady_shop(), "E[total(T(a) <= 2h)]", SHOP, **options), first)


def test_periods_of_a_field_and_of_a_difference():
    paid = "E[total(sum(a.amount, 2h))"
    query = f"{paid} | do(a[amount = 5] at 1.5h)] - {paid}]"
    assert within(pptpp.ask(steady_shop(), query, SHOP, every="1h", seed=0), np.array([0, 10]))


def test_arrivals_keep_the_weekdays_and_groups_of_the_log(tickets):
    options = {"arrivals": "1w", "by": "team", "every": "1d", "budget": 500, "seed": 0}
    table = pptpp.ask(Helpdesk(), "total(N(open, 1w))", tickets, **options)
    means = table[table["statistic"] == "mean"].pivot(
        index="period", columns="team", values="value"
    )
    assert means.sum().tolist() == pytest.approx([20, 60], rel=0.2)
    assert means.loc[6:].to_numpy().max() < 0.1
    assert table["period_start"].min() == MONDAY + pd.Timedelta(weeks=12)
    legend = plots.fan(table, ax=Figure().add_subplot()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["south", "north"]


def test_months_are_those_of_the_calendar(tickets):
    options = {"arrivals": "2mo", "every": "1mo", "budget": 50, "seed": 0}
    table = pptpp.ask(Helpdesk(), "E[total(N(open, 2mo))]", tickets, **options)
    assert table["period_end"].astype(str).tolist() == ["2024-04-25", "2024-05-25"]
    assert table["value"].tolist() == pytest.approx([16 * 23, 16 * 22], rel=0.2)


@pytest.mark.parametrize("scope", ["future", "case"])
def test_a_date_is_one_moment_for_open_cases_and_arrivals(scope):
    rows = pd.DataFrame({"case": [1], "time": ["2026-03-01 06:00"], "mark": ["b"]})
    rows = rows.assign(amount=5.0, team="west")
    log = pptpp.read_log(rows, start="2026-03-01", until="2026-03-02", fields=["amount", "team"])
    options = {"arrivals": ["2026-03-02 12:00"], "scope": scope, "seed": 0}
    answer = pptpp.ask(steady_shop(), "E[total(N(a, 2026-03-02))]", log, **options)
    assert abs(answer.value - 0.5 * (24 + 12)) < 4 * answer.stderr


def test_later_cases_are_an_error_unless_arrivals_stand_for_them(tickets):
    query, options = "E[total(N(close, 1w))]", {"now": "2024-03-04", "budget": 200, "seed": 0}
    with pytest.raises(pptpp.Error, match=r"starts after `now`.*arrivals="):
        pptpp.ask(Helpdesk(), query, tickets, **options)
    whole, past = (
        pptpp.ask(Helpdesk(), query, log, arrivals="1w", **options)
        for log in (tickets, tickets.split_at("2024-03-04")[0])
    )
    assert whole.value == past.value


def test_a_widening_adds_its_variance(tickets):
    options = {"arrivals": "1w", "budget": 1000, "seed": 0}
    plain, wide = (
        pptpp.ask(Helpdesk(), "total(N(open, 1w))", tickets, widen=widen, **options)
        for widen in (None, 0.5)
    )
    assert abs(wide.mean.value - plain.mean.value) < 4 * wide.mean.stderr
    assert wide.mean.stderr / plain.mean.stderr > 2.5
