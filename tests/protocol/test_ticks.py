"""A coarse clock: a model forecasts what the log will record."""

import math

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

import pptpp
from pptpp import learning
from pptpp.events.coarseness import coarse_tick
from pptpp.models import Hawkes
from pptpp.protocol import Conventions
from pptpp.protocol.ticks import recorded_gap
from tests.engines.test_forecasts import near, poisson
from tests.protocol.test_likelihood import log_likelihood

DAY = pd.Timestamp("2025-03-20")


def chance(ticks, law):
    """P(K = ticks) by its definition, for a tick of 1."""
    edges = max(ticks - 1, 0), ticks + 1
    return integrate.quad(lambda g: law.pdf(g) * (1 - abs(g - ticks)), *edges, points=[ticks])[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dist.Exponential(0.25), stats.expon(scale=2)),
        (dist.LogNormal(math.log(3), 0.7), stats.lognorm(0.7, scale=1.5)),
        (dist.HalfNormal(4.0), stats.halfnorm(scale=2)),
    ],
)
def test_scores_and_draws_follow_the_definition(ours, theirs):
    gaps, truth = recorded_gap(ours, 2.0), np.array([chance(k, theirs) for k in range(5)])
    scored = 2 * gaps.log_density(torch.tensor([1.0, 2, 4, 6, 8])).exp()
    np.testing.assert_allclose(scored, truth, atol=5e-4)
    uniform = torch.rand(20_000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    windows = {(None, None): truth, (2.5, 6.0): truth * [0, 0, 1, 1, 0] / truth[2:4].sum()}
    for window, expected in windows.items():
        drawn = gaps.draw(uniform, *(edge and torch.full_like(uniform, edge) for edge in window))
        shares = np.array([(drawn == 2 * k).double().mean() for k in range(5)])
        assert (drawn % 2 == 0).all() and np.abs(shares - expected).max() < 4 * 0.5 / 20_000**0.5


def daily(rate=1.0):
    model = poisson(rate)
    model.conventions = Conventions(resolution=1.0, coarse=True)
    return model


def later_than(ticks):
    return (1 - math.exp(-1)) * math.exp(-ticks)


@pytest.mark.parametrize("engine", ["naive", "importance", "hybrid", "tree"])
def test_deadlines_and_silences_are_read_in_ticks(engine):
    options = {"history": [(1.0, "a")], "engine": engine, "budget": 3000, "seed": 0}
    for query, ticks in (("<= 0t", 0), ("<= 1t", 1), ("< 1t", 0), ("<= 2.9t", 2)):
        answer = pptpp.ask(daily(), f"T(a) {query}", **options)
        assert abs(answer.value - (1 - later_than(ticks))) < 4 * answer.stderr + 1e-6
    for now in (1.0, 3.0):
        assert near(pptpp.ask(daily(), "T(a) <= 1t", now=now, **options), 1 - math.exp(-1))
        assert near(pptpp.ask(daily(), "E[N(a, 3t)]", now=now, **options), 3.0)


def test_the_likelihood_scores_ticks():
    log = pptpp.read_log([[(2, "a"), (2, "a")]], start=0, until=5)
    expected = (later_than(1) - later_than(2)) * (1 - later_than(0)) * later_than(3)
    assert log_likelihood(daily(), log).item() == pytest.approx(math.log(expected), abs=1e-4)


def test_simulated_times_fall_on_ticks_and_are_calibrated():
    log = pptpp.simulate(daily(), 100, until=40, seed=0)
    assert (log.time % 1 == 0).all()
    assert log.lengths.mean() == pytest.approx(40.5, abs=4 * 0.7)
    assert pptpp.evaluate(daily(), log).time_calibration < 0.015


def orders(zone=None, count=900):
    """Orders that ship after 0, 1 or 2 days, a third each, across a change to summer time."""
    days = [
        (case, case // 3 % 20 + wait, mark)
        for case in range(count)
        for wait, mark in ((0, "order"), (case % 3, "ship"))
    ]
    frame = pd.DataFrame(days, columns=["case", "time", "mark"])
    frame["time"] = (DAY + pd.to_timedelta(frame["time"], "D")).dt.tz_localize(zone)
    return pptpp.read_log(frame, closing="ship")


@pytest.mark.parametrize(
    ("kind", "zone"),
    [
        ("tallymix", None),
        ("condlognormmix", None),
        ("lognormmix", None),
        ("semi-markov", "Europe/Berlin"),
    ],
)
def test_dates_alone_from_the_log_to_the_answer(kind, zone):
    model = learning.fit(orders(zone), kind)
    assert model.conventions.tick == 24
    for days, truth in enumerate((1 / 3, 2 / 3, 1)):
        answer = pptpp.ask(model, f"T(ship) <= {days}d", budget=2000, seed=0)
        assert answer.value == pytest.approx(truth, abs=0.03)
    # The night between these two days is an hour short in Berlin.
    start, now = (pd.Timestamp(day, tz=zone) for day in ("2025-03-30", "2025-03-31"))
    answer = pptpp.ask(model, "T(ship) <= 1d", [(start, "order")], now=now, budget=2000, seed=0)
    assert answer.value > 0.9


CLOCKS = [(kind, tick) for kind in ("poisson", "hawkes") for tick in (1.0, 1 / 24, None)]
NETWORKS = ("tallymix", "condlognormmix", "lognormmix", "semi-markov", "sa-mc")


@pytest.mark.parametrize(("kind", "tick"), CLOCKS + [(kind, 1.0) for kind in NETWORKS])
def test_counts_of_a_stream_recorded_on_any_clock(kind, tick):
    times = np.random.default_rng(0).exponential(size=(20, 300)).cumsum(1)
    times = times if tick is None else np.floor(times / tick) * tick
    streams = [[(time, "a") for time in stream if time <= 200] for stream in times]
    log = pptpp.read_log(streams, unit="d", start=0, until=200)
    model = learning.fit(log, kind, epochs=30 if kind in NETWORKS else 200)
    assert model.conventions.tick == pytest.approx(tick or 0)
    answer = pptpp.ask(model, "E[N(a, 7d)]", streams[0], now=200, budget=8000, seed=0)
    assert answer.value == pytest.approx(7 * log.lengths.mean() / 200, rel=0.05)


def test_only_a_coarse_clock_is_taken_for_one():
    random = np.random.default_rng(0)

    def tick(gaps, **options):
        return coarse_tick(pptpp.read_log([[(t, "a") for t in np.cumsum(gaps)]], **options))

    assert tick(random.integers(0, 6, 200)) == 1
    assert tick(random.integers(1, 900, 200), unit="d") == 1
    assert tick(random.integers(0, 900, 200), unit="s") == 0
    assert tick([1, 2, 3]) == tick([0.5] * 200) == tick(random.exponential(size=200)) == 0


def test_an_event_at_the_start_is_no_tie(recwarn):
    model = Hawkes(["a"], baseline=0.5, branching=0.3, decay=2.0)
    at, after = (pptpp.read_log([[(t, "a"), (1, "a")]], start=0, until=3) for t in (0, 1e-9))
    assert pptpp.evaluate(model, at).nll == pytest.approx(pptpp.evaluate(model, after).nll)
    assert not recwarn
