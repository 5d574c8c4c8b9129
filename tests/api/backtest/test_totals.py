"""Backtests of a total."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pptpp
from pptpp import learning
from pptpp.models.helpdesk import Helpdesk
from tests.known import random_desk
from tests.tickets import MONDAY, office_openings, ticket_log

QUERY, OPTIONS = "total(N(close, 1w))", {"arrivals": "1w", "budget": 300, "seed": 0}
OPENED = office_openings(20, 4, swing=0.5)
DATES = list(MONDAY + pd.to_timedelta(np.arange(10, 21), "W"))


@pytest.fixture(scope="module")
def log():
    return ticket_log(OPENED, 20 * 168)


@pytest.fixture(scope="module")
def result(log):
    return pptpp.backtest(Helpdesk(), log, QUERY, now=DATES, **OPTIONS)


def test_outcomes_and_the_baseline_are_the_weeks_of_the_log(log, result):
    frame = log.to_frame()
    weeks = np.bincount((frame["time"][frame["mark"] == "close"] - MONDAY).dt.days // 7)
    assert result.cuts["status"].tolist() == ["scored"] * 10 + ["undecided"]
    assert result.cuts["outcome"][:10].tolist() == weeks[10:].tolist()
    last = weeks[2:10]
    crps = abs(last - weeks[10]).mean() - abs(last[:, None] - last).mean() / 2
    assert result.cuts["baseline_crps"][0] == pytest.approx(crps)
    assert result.scores.loc["crps", "model"] == pytest.approx(result.cuts["crps"].mean())
    assert result.widening > 0 and f"Widening: {result.widening:g}" in repr(result)
    assert result.plot(Figure().add_subplot()).get_title() == QUERY


def test_nothing_after_a_date_moves_its_forecast(log, result):
    frame = log.to_frame()
    changed = frame[(frame["time"] <= DATES[6]) | (frame["case"].astype(int) % 2 == 0)]
    changed = pptpp.read_log(changed, closing="close", until=DATES[-1])
    again = pptpp.backtest(Helpdesk(), changed, QUERY, now=DATES[:7], **OPTIONS).cuts
    said = ["forecast", "low", "high", "widening", "baseline"]
    pd.testing.assert_frame_equal(again[said], result.cuts[said][:7])
    assert again["outcome"][6] != result.cuts["outcome"][6] and again["widening"][6] > 0


def test_dates_that_the_model_was_fitted_on_are_left_out(log):
    model = learning.fit(log.split_at(DATES[8] - pd.Timedelta(days=1))[0], "poisson", epochs=1)
    result = pptpp.backtest(model, log, QUERY, cuts=4, **OPTIONS)
    assert result.cuts["status"].tolist() == ["fitted on"] * 2 + ["scored"] * 2
    assert result.widening is None
    with pytest.raises(pptpp.Error, match="past alone"):
        pptpp.backtest(model, log, QUERY, now=DATES[:2], **OPTIONS)


def test_one_long_sequence_has_a_baseline_from_when_it_was_watched():
    stream = pptpp.read_log([[(time + 0.5, "a") for time in range(60)]], unit="h", since=20)
    options = {"now": [50], "budget": 100, "seed": 0}
    cuts = pptpp.backtest(random_desk(), stream, "total(N(a, 5h))", **options).cuts
    assert cuts[["outcome", "baseline"]].to_numpy().tolist() == [[5, 5]]


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (QUERY, {"age": "1h"}, "takes no age"),
        (QUERY, {"arrivals": DATES}, "a duration from each date"),
        (f"E[{QUERY} | do(never reply)]", {}, "plan"),
        ("N(close, 1w)", {"arrivals": "1w"}, "is for a total"),
    ],
)
def test_refusals(log, query, options, message):
    with pytest.raises(pptpp.Error, match=message):
        pptpp.backtest(Helpdesk(), log, query, **options)
