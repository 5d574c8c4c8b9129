"""Fitted to simulated cases, the models find what generated them."""

import numpy as np
import pandas as pd
import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.protocol import emit, gap_of, running
from tests.learning.samples import tickets


def after_opening(model, gap, cases=None):
    """The distributions that follow a case's first event, the mark's given `gap`."""
    with running(model, seed=0):
        state = model.start(cases or model.blank_cases(1))
        opening = learning.encode(model, pptpp.read_log([[(0, "open")]])).event(slice(None), 0)
        return emit(model, model.update(state, opening), 1, lambda *_: torch.tensor([gap]))


@pytest.fixture(scope="module")
def frame():
    return tickets(700)


@pytest.mark.parametrize("kind", ["condlognormmix", "semi-markov", "lognormmix"])
def test_the_mark_follows_the_gap_unless_the_model_forbids_it(kind, frame):
    log = pptpp.read_log(frame[frame["priority"] == "low"])
    model = learning.fit(log, kind, epochs=40)
    escalate = log.marks.index("escalate")
    short, long = (after_opening(model, gap).marks[0, escalate].item() for gap in (0.3, 5.0))
    # The truths are 0 and 0.7; a share of 140 long first gaps has a standard error of 0.04.
    assert long - short == pytest.approx(0 if kind == "lognormmix" else 0.7, abs=0.16)


def test_the_default_uses_attributes_and_averages_over_those_not_given(frame):
    log = pptpp.read_log(frame, attributes=["priority", "age"])
    model = learning.fit(log, epochs=25)

    def chance(attributes):
        emission = after_opening(model, 0.3, learning.cases_of(model, attributes))
        return emission.marks[0, log.marks.index("escalate")].item()

    found = [chance({"priority": "high", "age": 50}), chance({"priority": "low"}), chance(None)]
    assert found == pytest.approx([0.7, 0.0, 0.35], abs=0.16)


def test_the_default_knows_that_work_waits_for_monday_morning():
    random = np.random.default_rng(0)
    days = pd.bdate_range("2024-01-01", periods=601)
    hours = [pd.to_timedelta(random.uniform(*span, 600), "h") for span in ((9, 17), (8, 10))]
    times = [*(days[:-1] + hours[0]), *(days[1:] + hours[1])]
    marks = ["open"] * 600 + ["close"] * 600
    log = pptpp.read_log(pd.DataFrame({"case": [*range(600)] * 2, "time": times, "mark": marks}))
    model = learning.fit(log, epochs=40)

    def between(opened, low, high):
        gaps = gap_of(after_opening(model, 1.0, learning.cases_of(model, origin=opened)).gap)
        left = [gaps.log_survival(torch.tensor([hour]).double()).exp() for hour in (low, high)]
        return (left[0] - left[1]).item()

    assert between("2027-01-05 12:00", 19.0, 23.0) > 0.9  # from a Tuesday
    assert between("2027-01-08 12:00", 67.0, 71.0) > 0.9  # from a Friday


def test_the_lstm_learns_text():
    log = pptpp.read_log([list("abcabd" * 300)], until="last")
    model = learning.fit(log, options={"width": 16}, learning_rate=0.03, epochs=25)
    assert pptpp.evaluate(model, log).accuracy > 0.99
