"""`simulate(given=)` against closed forms, and against rejection sampling."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import pptpp
from pptpp.models.helpdesk import Helpdesk
from tests.bayesian import RATE, SHAPE, GammaPoisson, Regimes
from tests.known import Desk, random_chain, random_desk, steady_shop

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def poisson(*rates, end=0.0):
    """Independent streams of the marks a, b, … at these rates an hour."""
    rates = torch.tensor([*rates, *[0.0] * (5 - len(rates))], dtype=torch.float64)
    tables = {"rate": rates.sum().repeat(6), "probs": (rates / rates.sum()).repeat(6, 1)}
    return Desk(tables | {"end": torch.full((6,), end)}, "h")


def assert_follows(values, cdf):
    assert stats.kstest(values, cdf).pvalue > 1e-3


def assert_mean(values, mean, error=0.0):
    assert abs(values.mean() - mean) <= 4 * math.hypot(stats.sem(values), error)


def ticked_desk():
    desk = random_desk()
    desk.conventions = replace(desk.conventions, resolution=0.5, coarse=True)
    return desk


TICKET = {"history": [(0, "open"), (1, "reply")], "now": 3}


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (Helpdesk, "T(close) > 20h", {}),
        (Helpdesk, "scope case; N(reply, 8h) >= 2 and τ(escalate) < never", TICKET),
        (Helpdesk, "T(close) - T(escalate) <= 2h", {"do": "rate(escalate) * 0.5, reply at 1h"}),
        (random_chain, "N(a, 8) > N(b, 8) and X[8] = c", {"until": 9}),
        (ticked_desk, "N(a, 2h) = 1 and T(b) > 1h", {}),
        (lambda: steady_shop(end=0.2), "τ(b after a[amount > 40 and team = north]) < never", {}),
        (lambda: steady_shop(end=0.2), "sum(a.amount) > 150", {}),
        (Regimes, "N(b, 2t) >= 4", {"until": 4}),
    ],
)
def test_it_agrees_with_rejection(model, formula, options):
    model, since = model(), options.get("now")
    drawn = pptpp.simulate(model, 600, given=formula, seed=0, **options)
    plain = pptpp.simulate(model, 8000, seed=1, **options)
    assert (pptpp.observe(drawn, formula, now=since) == 1).all()
    plain = plain.take((pptpp.observe(plain, formula, now=since) == 1).to_numpy(bool))

    def features(log):
        counts = [np.bincount(log.case, log.mark == k, len(log)) for k in range(len(log.marks))]
        return [*counts, np.log1p(log.last), log.finished * 1.0]

    for ours, theirs in zip(features(drawn), features(plain), strict=True):
        assert_mean(ours, theirs.mean(), stats.sem(theirs))


def test_a_rare_mark_on_the_way():
    formula = "T(c after b) <= 2h"
    log = pptpp.simulate(poisson(1, 1e-6, 0.5), 500, given=formula, until=3, seed=0)
    assert (pptpp.observe(log, formula) == 1).all()
    # The b comes at t in proportion to the chance of a c in what is left, 1 - exp((t - 2) / 2).
    first = pptpp.observe(log, "T(b)").to_numpy(float)
    assert_follows(first, lambda t: (t - 2 * (np.exp(t / 2 - 1) - 1 / math.e)) / (2 / math.e))
    assert_mean(pptpp.observe(log, "N(a, 3h)").to_numpy(float), 3)


def test_a_rare_value_of_a_field():
    law, rare = stats.lognorm(1, scale=math.exp(3)), "a[amount > 2500]"
    assert law.sf(2500) < 1e-6
    log = pptpp.simulate(steady_shop(), 500, given=f"τ({rare} then b) <= 3", until=9, seed=0)
    amounts = log.fields["amount"][log.fields["amount"] > 2500]
    assert len(amounts) >= 498
    assert_follows(amounts, lambda x: 1 - law.sf(x) / law.sf(2500))


def test_a_short_deadline():
    log = pptpp.simulate(poisson(1), 400, given="N(a, 6min) >= 4", until=0.1, seed=0)
    assert stats.poisson.sf(3, 0.1) < 4e-6
    assert log.lengths.min() == 4
    # Given their number, the times of a Poisson process are uniform.
    assert_follows(log.time, stats.uniform(0, 0.1).cdf)


def test_a_long_silence_and_what_follows_it():
    log = pptpp.simulate(poisson(0.5, 0.5), 500, given="T(*) > 14h and X[1] = b", until=40, seed=0)
    assert (log.mark[log.offsets[:-1]] == 1).all()
    assert_follows(log.time[log.offsets[:-1]], stats.expon(14).cdf)
    assert_follows(log.gaps[log.offsets[:-1] + 1], stats.expon.cdf)


def test_a_long_silence_of_one_mark_leaves_the_others_alone():
    log = pptpp.simulate(poisson(0.25, 1), 200, given="T(b) > 14h", until=14, seed=0)
    assert (log.mark == 0).all()
    assert_mean(log.lengths * 1.0, 0.25 * 14)
    assert_follows(log.time, stats.uniform(0, 14).cdf)


def test_the_formula_tells_of_a_prior():
    log = pptpp.simulate(GammaPoisson(), 300, given="N(a, 1t) = 4", until=3, seed=0)
    later = log.lengths - 4.0
    # At least 50 draws of the rate stand behind the cases.
    assert_mean(later, 2 * (SHAPE + 4) / (RATE + 1), 2 * math.sqrt(SHAPE + 4) / (RATE + 1) / 7)


def test_the_formula_may_reach_past_until():
    log = pptpp.simulate(poisson(1), 1000, given="N(a, 4h) = 1", until=1, seed=0)
    assert not log.finished.any()
    assert_mean(log.lengths * 1.0, 1 / 4)


def test_few_ancestors_are_told_or_refused():
    options = {"given": "N(a, 1h) >= 9", "until": 1, "seed": 0}
    with pytest.warns(UserWarning, match="few distinct ancestors"):
        pptpp.simulate(poisson(1), 3000, budget=100_000, **options)
    with pytest.raises(pptpp.Error, match="No path met it"):
        pptpp.simulate(Helpdesk(), 5, given="X[1] = close", budget=5000)
    with pytest.raises(pptpp.Error, match="still undecided"):
        pptpp.simulate(poisson(1), 5, given="τ(b) < never", until=1, budget=20_000)


def test_what_the_history_has_settled():
    desk, options = Helpdesk(), TICKET | {"seed": 0}
    same = pptpp.simulate(desk, 9, given="scope case; N(reply) >= 1", **options)
    assert np.array_equal(same.time, pptpp.simulate(desk, 9, **options).time)
    with pytest.raises(pptpp.Error, match="already rules out"):
        pptpp.simulate(desk, 9, given="scope case; N(reply) = 0", **options)


@pytest.mark.parametrize("given", ["T(close)", "P(X[2] = reply | X[3] = close)", "total(N(reply))"])
def test_given_is_one_formula(given):
    with pytest.raises(pptpp.Error, match="given"):
        pptpp.simulate(Helpdesk(), 5, given=given)
