"""Latent sites that are drawn once a case, against the negative binomial's closed form."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.nn import PyroParam
from scipy import optimize, special, stats

import pptpp
from pptpp import learning

WATCH = 50.0


class Rates(pptpp.Model):
    def __init__(self, shape=1.0, rate=1.0):
        super().__init__(marks=["a"])
        self.shape = PyroParam(torch.tensor(shape), dist.constraints.positive)
        self.rate = PyroParam(torch.tensor(rate), dist.constraints.positive)

    def start(self, cases):
        return pyro.sample("own rate", dist.Gamma(self.shape, self.rate))

    def emit(self, state):
        pyro.sample("gap", dist.Exponential(state))
        pyro.sample("mark", dist.Categorical(torch.ones(1)))

    def update(self, state, event):
        return state


def simulated(cases, shape, rate):
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(shape, 1 / rate, cases) * WATCH)
    events = [[(time, "a") for time in np.sort(random.uniform(0, WATCH, n))] for n in counts]
    return pptpp.read_log(events, start=0, until=WATCH)


def exact(counts, watch, shape, rate):
    gammas = special.gammaln(shape + counts) - special.gammaln(shape)
    return gammas + shape * np.log(rate) - (shape + counts) * np.log(rate + watch)


@pytest.mark.parametrize(("cases", "shape", "rate"), [(20, 6.0, 2.0), (150, 0.5, 10.0)])
def test_fit_reaches_the_maximum_with_hundreds_of_events_a_case_or_hardly_any(cases, shape, rate):
    log = simulated(cases, shape, rate)
    best = optimize.minimize(lambda x: -exact(log.lengths, WATCH, *np.exp(x)).sum(), [0.0, 0.0])
    model = learning.fit(log, Rates())
    found = exact(log.lengths, WATCH, model.shape.item(), model.rate.item()).sum()
    # A standard error away from the maximum, the log-likelihood is 0.5 lower.
    assert model.stopped == "converged" and found > -best.fun - 0.02


def test_evaluate_finds_a_narrow_posterior_far_out_in_the_prior():
    log = simulated(3, 60.0, 20.0)
    found = -pptpp.evaluate(Rates(1.0, 10.0), log).per_case.sum(axis=1)
    assert found.to_numpy() == pytest.approx(exact(log.lengths, WATCH, 1.0, 10.0), abs=0.05)


def test_events_that_are_history_only_inform_the_rate_and_are_not_scored():
    log, model = simulated(4, 4.0, 2.0), Rates(2.0, 3.0)
    record = replace(learning.record(model, log), context=torch.tensor([0, 1, 5, 20]))
    with pptpp.protocol.running(model, seed=0):
        trace = poutine.trace(model).get_trace(record, unrolled=True)
    seen = record.context.numpy()
    since = np.where(seen > 0, log.time[log.offsets[:-1] + seen - 1], 0.0)
    truth = exact(log.lengths, WATCH, 2.0, 3.0) - exact(seen, since, 2.0, 3.0)
    assert trace.nodes["likelihood"]["fn"].log_factor.numpy() == pytest.approx(truth, abs=0.1)


def test_the_edge_of_a_priors_support_has_a_gradient():
    class Capped(Rates):
        def start(self, cases):
            return pyro.sample("own rate", dist.Uniform(0.0, self.rate))

    def truth(edge):
        return np.log(stats.gamma.cdf(edge, log.lengths + 1, scale=1 / WATCH) / edge).sum()

    log, model = simulated(100, 2.0, 100.0), Capped(rate=0.2)
    with pptpp.protocol.running(model, seed=0), torch.enable_grad():
        trace = poutine.trace(model).get_trace(learning.record(model, log), unrolled=True)
        (slope,) = torch.autograd.grad(trace.log_prob_sum(), model.rate_unconstrained)
    assert slope.item() == pytest.approx((truth(0.2002) - truth(0.2)) / 0.001, rel=0.1)


def test_lbfgs_refuses_the_settings_of_adam_and_names_an_impossible_event():
    class Slow(Rates):
        def emit(self, state):
            pyro.sample("gap", dist.Uniform(0.0 * state, 1e-3))
            pyro.sample("mark", dist.Categorical(torch.ones(1)))

    log = simulated(3, 2.0, 20.0)
    with pytest.raises(pptpp.Error, match="fits the whole log at once"):
        learning.fit(log, Rates(), optimiser="lbfgs", validation=0.2)
    with pytest.raises(pptpp.Error, match='optimiser must be "adam" or "lbfgs"'):
        learning.fit(log, Rates(), optimiser="sgd")
    with pytest.raises(pptpp.Error, match=r"Slow gives .* to event 1"):
        learning.fit(log, Slow())
