"""Backtests of filters, sums and missing terms, on a compound Poisson process."""

import math

import numpy as np
import pandas as pd
import pytest

import pptpp
from tests.known import steady_shop

SHOP = steady_shop(rate=1.0)
MEAN = 0.25 * math.exp(3.5) + 0.375 * math.exp(2.125)


@pytest.fixture(scope="module")
def log():
    return pptpp.simulate(SHOP, 60, until=12, seed=0)


@pytest.mark.parametrize(
    ("query", "truth"),
    [
        ("T(a[amount >= 20.0855]) <= 2h", -math.expm1(-0.25)),
        ("E[sum(*.amount, 2h)]", 2 * MEAN),
        ("E[first(a.amount, 2h)]", math.exp(3.5)),
    ],
)
def test_outcomes_are_observed_and_forecasts_are_right(log, query, truth):
    result = pptpp.backtest(SHOP, log, query, age=6, budget=400, seed=0)
    cuts = result.cuts.set_index("case")
    seen = pptpp.observe(log, query, now=6).astype(float)[cuts.index]
    assert cuts["outcome"].tolist() == pytest.approx(seen.tolist(), nan_ok=True)
    assert result.counts["missing"] == seen.isna().sum() == 60 - result.counts["scored"]
    assert abs(cuts["forecast"].mean() - truth) < 4 * cuts["forecast"].sem() + 1e-6
    assert result.scores.notna().all(axis=None)
    result.plot()


def test_where_the_past_is_short_the_baseline_draws_the_fields_as_they_were(log):
    result = pptpp.backtest(SHOP, log, "E[sum(*.amount, 7h)]", now=4, budget=300, seed=0)
    past = log.split_at(4)[0]
    assert "Hawkes" in result.notes[0]
    assert result.cuts["baseline"].mean() == pytest.approx(
        np.nansum(past.fields["amount"]) / 60 / 4 * 7, rel=0.2
    )


def test_the_baseline_tells_big_spenders_from_small_ones():
    rows = [(case, hour, "a", 5 + 95 * (case % 2)) for case in range(200) for hour in range(1, 4)]
    frame = pd.DataFrame(rows, columns=["case", "time", "mark", "amount"]).assign(team="north")
    log = pptpp.read_log(frame, fields=["amount", "team"], unit="h", start=0, until=3.5)
    cuts = pptpp.backtest(SHOP, log, "E[sum(a.amount, 1h)]", age=2, budget=50, seed=0).cuts
    assert (cuts["baseline"] - cuts["outcome"]).abs().max() < 12
