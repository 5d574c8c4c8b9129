"""`why` against closed forms, and against `ask` on histories that were changed by hand."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from matplotlib.figure import Figure

import pptpp
from pptpp import plots
from pptpp.models.helpdesk import Helpdesk
from pptpp.protocol import Attribute, Conventions
from tests.bayesian import RATE, RATES, SHAPE, GammaPoisson, Regimes, event_within, forward
from tests.engines import truth
from tests.known import random_chain, random_desk, steady_shop

TICKET = [(0, "open"), (1, "reply"), (3, "escalate")]


def assert_changes(table, expected, error=0.0):
    off = (table["change"] - np.array(expected)).abs()
    assert (off <= 4 * np.hypot(table["stderr"], error) + 1e-6).all(), table


def without_each(history):
    return [history[:at] + history[at + 1 :] for at in range(len(history))]


class Teams(pptpp.Model):
    """A Poisson process at the rate size × 1 in the north, and size × 8 in the south."""

    def __init__(self):
        super().__init__(["a"], "h")
        described = Attribute("team", ("north", "south"), 0), Attribute("size", (), 0.5)
        self.conventions = Conventions(cases=100, attributes=described)

    def start(self, cases):
        return cases.attributes["size"] * (1 + 7 * cases.attributes["team"])

    def emit(self, state):
        pyro.sample("gap", dist.Exponential(state))
        pyro.sample("mark", dist.Categorical(torch.ones(1)))

    def update(self, state, event):
        return state


def test_it_is_exact_where_the_engine_is():
    chain, history = random_chain(), list("abca")
    table = pptpp.why(chain, "X[2] = b", history)
    values = [
        pptpp.ask(chain, "X[2] = b", each).value for each in (history, *without_each(history))
    ]
    assert table["reason"].tolist() == history
    assert table["change"].tolist() == pytest.approx(np.array(values[1:]) - values[0])
    # The chain remembers two marks.
    assert (table["change"] != 0).tolist() == [False, False, True, True]
    assert (table["stderr"] == 0).all()


def desk_changes(desk):
    now, earlier, fresh = (
        truth.desk_deadline(desk, 2, 1.0, mark, silence)
        for mark, silence in ((1, 0.5), (0, 2.0), (1, 0.0))
    )
    return [0, earlier - now, fresh - now]


@pytest.mark.parametrize("engine", ["auto", "naive", "importance"])
def test_events_and_silence_with_time(engine):
    desk, history = random_desk(), [(0.5, "a"), (2.0, "b")]
    options = {"now": 2.5, "engine": engine, "budget": 8000, "seed": 0}
    table = pptpp.why(desk, "T(c) <= 1h", history, **options)
    assert table["kind"].tolist() == ["event", "event", "silence"]
    assert table["time"].tolist() == [0.5, 2.0, 2.5]
    assert_changes(table, desk_changes(desk))
    # The state forgets the first event, and shared random numbers show that.
    # The look-ahead of "auto" does not forget it, and so steers a little otherwise.
    if engine != "auto":
        assert table["change"][0] == pytest.approx(0, abs=1e-9)
        assert 0 < table["stderr"][0] < table["stderr"][1] / 10


def test_error_bars_cover():
    desk, cases = random_desk(), 40
    log = pptpp.read_log([[(0.5, "a"), (2.0, "b")]] * cases, unit="h", start=0, until=2.5)
    table = pptpp.why(desk, "T(c) <= 1h", log, budget=800, seed=0)
    table = table[table["number"].ne(1).fillna(True)]
    _, event, silence = desk_changes(desk)
    z = (table["change"] - np.where(table["kind"] == "event", event, silence)) / table["stderr"]
    assert len(z) == 2 * cases
    assert 0.6 < np.sqrt((z**2).mean()) < 1.35


def test_the_present_stays_when_the_last_event_goes():
    desk = random_desk()
    table = pptpp.why(desk, "T(c) <= 1h", [(0.5, "a"), (2.0, "b")], budget=8000, seed=0)
    own, earlier = (truth.desk_deadline(desk, 2, 1.0, *each) for each in ((1, 0.0), (0, 1.5)))
    assert_changes(table, [0, earlier - own])


@pytest.mark.parametrize(
    "query",
    [
        "scope case; T(close) <= 12h",
        "scope case; E[N(reply)]",
        "median(T(close))",
        "P(T(close) <= 8h | do(reply at 1h)) - P(T(close) <= 8h)",
    ],
)
def test_it_agrees_with_ask(query):
    desk, options = Helpdesk(), {"budget": 6000, "seed": 0}
    table = pptpp.why(desk, query, TICKET, now=7, **options)
    own, *others = (
        pptpp.ask(desk, query, history, now=now, **options)
        for history, now in ((TICKET, 7), (TICKET[::2], 7), (TICKET[:2], 7), (TICKET, None))
    )
    errors = np.hypot([each.stderr for each in others], own.stderr)
    assert_changes(table[1:], [each.value - own.value for each in others], errors)
    # The case keeps its clock without its opening, which nothing else could have been.
    assert_changes(table[:1], [0])
    assert table["unlikely"].tolist() == [True, False, False, False]
    assert "very unlikely" in table["notes"][0]


def test_attributes_go_to_their_usual_values():
    given = {"team": "south", "size": 0.5}
    history = [(0.25 * at, "a") for at in range(1, 13)]
    table = pptpp.why(Teams(), "T(a) <= 0.5h", history, attributes=given, budget=200).tail(2)
    assert table["reason"].tolist() == ["team = south (usual: north)", "size = 0.5 (usual: 0.5)"]
    assert_changes(table, [math.exp(-2) - math.exp(-0.25), 0])
    assert table["unlikely"].tolist() == [True, False]


def test_a_prior_learns_from_each_changed_history():
    table = pptpp.why(
        GammaPoisson(), "T(a) <= 0.5t", [(1, "a"), (1.5, "a")], now=3, budget=20_000, seed=0
    )
    own, fewer, sooner = (
        event_within(0.5, SHAPE + events, RATE + time)[0]
        for events, time in ((2, 3), (1, 3), (2, 1.5))
    )
    assert_changes(table, [fewer - own, fewer - own, sooner - own])
    assert (table["stderr"] < table["change"].abs() / 3).all()
    assert not table["unlikely"].any()


def test_latent_sites_are_inferred_from_each_changed_history():
    history = [(1.0, "a"), (1.2, "b"), (1.4, "b")]
    table = pptpp.why(Regimes(), "T(*) <= 0.5t", history, now=2, budget=12_000, seed=0)
    own, *others = (
        forward(*each)[0] @ -np.expm1(-0.5 * RATES)
        for each in ((history, 2), *((less, 2) for less in without_each(history)), (history, 1.4))
    )
    assert_changes(table, np.array(others) - own)


def test_an_event_goes_with_its_fields():
    history = [
        (1, "a", {"amount": 30.0, "team": "west"}),
        (2, "a", {"amount": 5.0, "team": "west"}),
    ]
    query = "scope case; E[sum(a.amount, 3h)]"
    table = pptpp.why(steady_shop(), query, history, now=2.5, budget=4000, seed=0)
    # Without the silence, there is half an hour more for an a to come in.
    assert_changes(table, [-30, -5, 0.5 * 0.5 * math.exp(3.5)])


def test_a_log_gives_each_cases_largest_and_names_its_faults():
    cases = [TICKET, [(0, "open")], [(0, "open"), (1, "oops")], [*TICKET, (4, "close")]]
    log = pptpp.read_log(cases, unit="h", closing="close", until=5)
    table = pptpp.why(Helpdesk(), "scope case; T(close) <= 8h", log, top=2, budget=800, seed=0)
    ticket, new, odd, closed = (rows for _, rows in table.groupby("case"))
    assert set(ticket["reason"]) == {"escalate", "silence of 2 h"}
    assert ticket["change"].abs().is_monotonic_decreasing
    assert new["kind"].tolist() == ["silence", "event"]
    assert "its only one" in new["notes"].iloc[1]
    assert "oops" in odd["error"].item()
    assert closed["reason"].iloc[0] == "close"
    assert 0 < closed["without"].iloc[0] < closed["value"].iloc[0] == 1


def test_a_long_history_has_its_earlier_events_in_one_row():
    history = list("abc") * 10
    table = pptpp.why(random_chain(), "scope case; E[N(a, 31)]", history, events=3)
    assert table["reason"].tolist() == ["events 1 to 27", "a", "b", "c"]
    assert table["without"][0] < table["value"][0] - 1


def test_a_silence_that_the_change_makes_impossible():
    desk = Helpdesk()
    desk.conventions = replace(desk.conventions, closing=())
    desk.emit = lambda state: [
        pyro.sample("gap", dist.Uniform(torch.zeros(len(state)), 2.0)),
        pyro.sample("mark", dist.Categorical(torch.ones(4))),
    ]
    table = pptpp.why(desk, "T(close) <= 1h", TICKET[:2], now=2.5, budget=400)
    assert table["change"].isna().tolist() == [False, True, False]
    assert table["unlikely"][1]
    assert "probability 0" in table["notes"][1]


@pytest.mark.parametrize(
    ("query", "options", "cause"),
    [
        ("T(close)", {}, "one number"),
        ("E[total(N(reply))]", {}, "total"),
        ({"a": "X[1] = close", "b": "X[2] = close"}, {}, "one query"),
        ("X[1] = close", {"top": 0}, "top"),
        ("X[2] = close", {"engine": "beam", "budget": 200}, "cannot bound"),
    ],
)
def test_what_cannot_be_explained_is_refused(query, options, cause):
    with pytest.raises(pptpp.Error, match=cause):
        pptpp.why(Helpdesk(), query, TICKET, **options)


def test_the_picture_puts_each_change_at_its_time():
    table = pptpp.why(Helpdesk(), "E[T(close)]", TICKET, now=7, budget=800, seed=0, unit="d")
    assert table["value"][0] < 1
    ax = plots.why(table, ax=Figure().add_subplot())
    stems = np.array(ax.collections[0].get_segments())
    assert stems[:, 1] == pytest.approx(np.c_[[0, 1, 3, 7], table["without"]])
    assert "escalate" in [text.get_text() for text in ax.texts]
    with pytest.raises(pptpp.Error, match="one case"):
        plots.why(pd.concat([table.assign(case=1), table.assign(case=2)]))
