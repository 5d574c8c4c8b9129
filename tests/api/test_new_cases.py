"""What is assumed of a case beyond what was given, and that the answer says so."""

import math

import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pptpp
from pptpp import learning

MONDAY = pd.Timestamp("2025-03-03")
QUERY = "T(close) <= 1h"
TRUTH = 0.75 * -math.expm1(-2) + 0.25 * -math.expm1(-0.1)


class Weekdays(pptpp.Model):
    """Closes at the rate 2 if the case began on a Monday, and else at 0.1."""

    def __init__(self):
        super().__init__(["close", "open"], "h")

    def start(self, cases):
        monday = cases.origin // 86400 % 7 == 4
        return {"rate": torch.where(monday, 2.0, 0.1), "seen": torch.zeros(len(cases))}

    def emit(self, state):
        pyro.sample("end", dist.Bernoulli((state["seen"] == 2).float()))
        pyro.sample("gap", dist.Exponential(state["rate"]))
        opened = (state["seen"] > 0).float()
        pyro.sample("mark", dist.Categorical(torch.stack([opened, 1 - opened], -1)))

    def update(self, state, event):
        return state | {"seen": state["seen"] + 1}


def tickets(count):
    """Three in four start on a Monday, and the rest on a Saturday."""
    rows = []
    for case in range(count):
        start = MONDAY + pd.Timedelta(weeks=case // 4, days=5 * (case % 4 == 3), minutes=540 + case)
        rows += [(case, start, "open"), (case, start + pd.Timedelta("1h"), "close")]
    return pptpp.read_log(pd.DataFrame(rows, columns=["case", "time", "mark"]), closing="close")


@pytest.fixture(scope="module")
def model():
    return learning.fit(tickets(40), Weekdays())


@pytest.mark.parametrize("engine", ["naive", "importance", "hybrid", "tree"])
def test_a_new_case_starts_as_the_training_cases_did(model, engine):
    answer = pptpp.ask(model, QUERY, engine=engine, budget=4000, seed=0)
    assert abs(answer.value - TRUTH) < 4 * answer.stderr < 0.06
    assert not any("date" in note for note in answer.notes)


def test_a_date_settles_the_start(model):
    answer = pptpp.ask(model, QUERY, now="2025-06-02 10:00", budget=1000, seed=0)
    assert answer.value == pytest.approx(-math.expm1(-2), rel=1e-5) and not answer.notes


def test_simulated_cases_are_dated_as_they_were_drawn(model):
    log = pptpp.simulate(model, 9600, seed=0)
    monday = pd.DatetimeIndex(log.origin).day_of_week == 0
    assert monday.mean() == pytest.approx(0.75, abs=0.011)
    for cases, mean in ((monday, 0.5), (~monday, 10)):
        assert log.last[cases].mean() == pytest.approx(mean, rel=4 / cases.sum() ** 0.5)


def test_a_history_without_dates_is_told_its_date(model):
    answer = pptpp.ask(model, QUERY, [(0, "open")], budget=1000, seed=0)
    assert answer.value == pytest.approx(-math.expm1(-0.1), rel=1e-5)
    assert "Sat 2025-05-10 10:39" in answer.notes[0]


def test_the_start_of_a_stream_is_not_vouched_for():
    few = learning.fit(tickets(3), Weekdays())
    assert "has seen only 3" in pptpp.ask(few, QUERY, budget=100, seed=0).notes[-1]


def test_a_closed_case_says_so(model):
    table = pptpp.ask(model, QUERY, tickets(2), now="2025-03-03 10:00:30", budget=100, seed=0)
    assert table["notes"].str.contains("has closed").tolist() == [True, False]


def test_cases_that_go_on_after_closing_are_pointed_out():
    log = pptpp.read_log([[(0, "open"), (1, "close"), (2, "open")]], closing="close")
    assert '"open" after "close"' in pptpp.inspect(log).notes[0]
    with pytest.warns(UserWarning, match="go on after a closing mark: 1"):
        learning.fit(log, "semi-markov", epochs=1)
    assert not any("go on" in note for note in pptpp.inspect(tickets(4)).notes)
