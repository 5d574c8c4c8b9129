"""Latent sites: a hidden regime, against the forward algorithm."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample
from scipy import optimize

import pptpp
from pptpp import learning
from tests.bayesian import FIRST, MARKS, RATES, SWITCH, GammaPoisson, Regimes, forward

HISTORY = [(1.5, "a"), (1.7, "b"), (1.8, "b"), (2.1, "b")]
NOW = 2.6
REGIME = forward(HISTORY, NOW)[0]
ANSWERS = {
    "X[1] = b": REGIME @ MARKS[:, 1],
    "X[3] = b": REGIME @ SWITCH @ SWITCH @ MARKS[:, 1],
    "T(*) <= 0.5t": REGIME @ -np.expm1(-0.5 * RATES),
}


@pytest.mark.parametrize("engine", ["naive", "importance", "hybrid", "tree", "auto"])
@pytest.mark.parametrize("query", ANSWERS)
def test_answers_after_a_history_and_a_silence(engine, query):
    model = Regimes()
    answer = pptpp.ask(model, query, HISTORY, now=NOW, engine=engine, budget=100_000, seed=0)
    assert abs(answer.value - ANSWERS[query]) < 4 * answer.stderr < 0.04
    assert answer.calls == model.emitted <= 100_000


@pytest.mark.parametrize("engine", ["importance", "auto"])
def test_intervals_cover(engine):
    options = {"now": NOW, "engine": engine, "budget": 3000}
    answers = [pptpp.ask(Regimes(), "X[3] = b", HISTORY, seed=s, **options) for s in range(30)]
    # Fewer than 25 of 30 has probability 0.003 at 95%.
    assert sum(a.interval[0] <= ANSWERS["X[3] = b"] <= a.interval[1] for a in answers) >= 25
    values = np.array([answer.value for answer in answers])
    assert abs(values.mean() - ANSWERS["X[3] = b"]) < 4 * values.std() / math.sqrt(30)
    assert np.mean([answer.stderr for answer in answers]) < 1.7 * values.std()


def test_simulated_futures():
    log = pptpp.simulate(Regimes(), 8000, history=HISTORY, now=NOW, until=25, seed=0)
    following = log.offsets[:-1][log.lengths > 4] + 4
    # Filtering and resampling the particles each add about the variance of plain sampling.
    error = math.sqrt(3 * 0.25 / 8000)
    assert abs((log.mark[following] == 1).mean() - ANSWERS["X[1] = b"]) < 4 * error
    assert abs((log.time[following] <= NOW + 0.5).mean() - ANSWERS["T(*) <= 0.5t"]) < 4 * error


@pytest.fixture(scope="module")
def log():
    return pptpp.simulate(Regimes(), 60, until=12, seed=0)


def exact(log, rates=RATES, switch=SWITCH):
    cases = [
        [(log.time[at], log.marks[log.mark[at]]) for at in range(begin, stop)]
        for begin, stop in zip(log.offsets, log.offsets[1:], strict=False)
    ]
    return np.array([forward(case, 12, rates, switch)[1] for case in cases])


def test_evaluate_sums_over_the_regimes(log):
    scores = pptpp.evaluate(Regimes(), log)
    misses = -scores.per_case.sum(axis=1) - exact(log)
    assert misses.std() < 0.25 and abs(misses.mean()) < 4 * misses.sem() + misses.var() / 2
    assert scores.time_calibration < 0.08 and scores.accuracy > 0.6


def test_fit_reaches_the_maximum_likelihood(log):
    def loss(x):
        stay = 1 / (1 + np.exp(-x[2:]))
        return -exact(
            log, np.exp(x[:2]), np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        ).sum()

    best = optimize.minimize(loss, np.array([-0.5, 1, 1, 1.0]), tol=1e-2)
    model = learning.fit(log, Regimes([1.0, 1.5], np.full((2, 2), 0.5)), epochs=80)
    found = exact(log, model.rates.detach().numpy(), model.switch.detach().numpy()).sum()
    assert found > -best.fun - 0.5


class Frail(Regimes):
    """Each case has a rate of its own, whose log is normal around `centre`."""

    spread = 0.3

    def start(self, cases):
        return pyro.sample("rate", dist.LogNormal(self.centre, self.spread))

    def emit(self, state):
        self.emitted += len(state)
        pyro.sample("gap", dist.Exponential(state))
        pyro.sample("mark", dist.Categorical(torch.ones(2)))

    def update(self, state, event):
        return state


@pytest.mark.filterwarnings("ignore:The fit stopped")
def test_priors_and_latent_sites_together():
    model = Frail()
    model.centre = 1.0
    log = pptpp.simulate(model, 60, until=1, seed=0)
    known = pptpp.evaluate(model, log).nll
    del model.centre
    model.centre = PyroSample(dist.Normal(0.0, 2.0))
    draws = learning.fit(log, model, epochs=200, draws=100).posterior["centre"]
    assert abs(draws.mean() - 1) < 4 * draws.std() < 0.7
    assert pptpp.evaluate(model, log).nll == pytest.approx(known, abs=0.1)


def test_a_filter_that_collapses_says_so():
    class Drifting(Frail):
        def update(self, state, event):
            return state * pyro.sample("drift", dist.LogNormal(0.0, 0.001))

    model = Drifting()
    model.centre, model.spread = 0.0, 2.0
    with pytest.warns(UserWarning, match="noisy and too low"):
        pptpp.evaluate(model, pptpp.read_log([[(1e-5 * i, "a") for i in range(1, 9)]] * 5, start=0))


class Customer(Frail):
    """Each case has a rate of its own, from Gamma(0.55, 10): the answers have a closed form."""

    def start(self, cases):
        return pyro.sample("rate", dist.Gamma(0.55, 10.0))


def evenly(events, until=39.0):
    return [((at + 1) * until / (events + 1), "a") for at in range(events)]


@pytest.mark.parametrize("events", [0, 46, 500])
def test_a_rate_that_a_long_history_pins_down(events):
    model, rate = Customer(), (0.55 + events) / (10 + 39)
    answer = pptpp.ask(model, f"E[N(*, {5 / rate}t)]", evenly(events), now=39.0, seed=0)
    assert abs(answer.value - 5) < 4 * answer.stderr < 0.8
    assert answer.calls == model.emitted <= 100_000


def test_the_default_budget_serves_a_log_of_long_histories():
    log = pptpp.read_log([evenly(0), evenly(200)], start=0, until=39)
    table = pptpp.ask(Customer(), "E[N(*, 10t)]", log, seed=0)
    assert table["value"].tolist() == pytest.approx([5.5 / 49, 2005.5 / 49], rel=0.03)


def test_intervals_cover_after_a_long_history_whatever_else_is_in_the_batch():
    runs, truth = 200, 1 - (49 / 50) ** 20.55
    log = pptpp.read_log([evenly(20)] * runs + [evenly(3)], start=0, until=39)
    table = pptpp.ask(Customer(), "T(*) <= 1t", log, budget=3000, seed=0)
    covered = (table["interval_low"] <= truth) & (truth <= table["interval_high"])
    assert covered[:runs].mean() >= 0.9
    assert table["stderr"][:runs].mean() < 1.5 * table["value"][:runs].std() < 0.05 * truth
    for case in (0, runs):
        alone = pptpp.ask(Customer(), "T(*) <= 1t", log.take([case]), budget=3000, seed=0)
        assert alone["value"][0] == pytest.approx(table["value"][case], rel=1e-4)


def test_simulated_futures_follow_a_long_history():
    log = pptpp.simulate(Customer(), 2000, history=evenly(46), now=39, until=78, seed=0)
    assert (log.lengths - 46).mean() == pytest.approx(46.55 / 49 * 39, abs=4 * 0.25)


def test_a_hidden_regime_after_a_long_history():
    log = pptpp.simulate(Regimes(), 1, until=200, seed=1)
    history = [(time, log.marks[mark]) for time, mark in zip(log.time, log.mark, strict=True)]
    joint = FIRST
    for at, (time, mark) in enumerate(history):
        gap = time - (history[at - 1][0] if at else 0)
        joint = joint * RATES * np.exp(-RATES * gap) * MARKS[:, "ab".index(mark)] @ SWITCH
        joint /= joint.sum()
    answer = pptpp.ask(Regimes(), "X[1] = b", history, seed=0)
    assert abs(answer.value - joint @ MARKS[:, 1]) < 4 * answer.stderr < 0.1


def test_an_answer_that_rests_on_a_few_particles_is_refused():
    class Jittery(Customer):
        def update(self, state, event):
            return state * pyro.sample("jitter", dist.LogNormal(0.0, 0.001))

    with pytest.raises(pptpp.Error, match=r"no answer can be trusted\. A budget of"):
        pptpp.ask(Jittery(), "T(*) <= 1t", evenly(46), budget=20_000, seed=0)
    with pytest.raises(pptpp.Error, match="Fit the model first"):
        pptpp.ask(GammaPoisson(), "T(a) <= 1t", evenly(20, 0.5), budget=6000, seed=0)
