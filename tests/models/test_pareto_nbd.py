"""Pareto/NBD against its closed forms, and against customers drawn with their own rates."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, special, stats

import pptpp
from pptpp import learning
from pptpp.models import ParetoNBD
from pptpp.models.purchases import NextPurchase

TRUE = {"r": 0.8, "alpha": 4.0, "s": 0.7, "beta": 15.0, "p": 5.0, "q": 4.0, "gamma": 20.0}
HISTORY = [(time, "event", {"amount": amount}) for time, amount in [(2, 30.0), (5, 0.0), (9, 50.0)]]


def known(endings=True):
    model = ParetoNBD(["event"], fields={"amount": float})
    model.conventions = replace(model.conventions, endings=endings)
    for name, value in TRUE.items():
        setattr(model, name, torch.tensor(value))
    return model


def likelihood(x, last, watch):
    """Of `x` purchases, and its part in which the customer is still there at the end."""
    r, alpha, s, beta = list(TRUE.values())[:4]
    scale = special.poch(r, x) * alpha**r * beta**s
    left = integrate.quad(
        lambda t: s * (alpha + t) ** -(r + x) * (beta + t) ** -(s + 1), last, watch
    )
    there = (alpha + watch) ** -(r + x) * (beta + watch) ** -s
    return scale * (there + left[0]), scale * there


@pytest.mark.parametrize("endings", [True, False])
def test_the_likelihood_and_the_mean_purchases_and_spend(endings):
    model, (whole, there) = known(endings), likelihood(3, 9, 20)
    frame = pd.DataFrame({"time": [2, 5, 9], "amount": [30.0, 0.0, 50.0]})
    log = pptpp.read_log(frame, case=False, fields=["amount"], start=0, until=20)
    scores = pptpp.evaluate(model, log)
    assert scores.nll_time + scores.nll_end == pytest.approx(-math.log(whole), rel=1e-6)
    # Two amounts, of sum 80 and product 1500, and one of 0.
    paid = special.poch(4, 10) / special.gamma(5) ** 2 * 1500**4 * 20**4 / 100**14
    zero = special.expit(-6)
    assert scores.nll_fields["amount"] == pytest.approx(-math.log(paid * zero * (1 - zero) ** 2))

    count = there / whole * 3.8 / 24 * 35 / (0.7 - 1) * (1 - (35 / 65) ** (0.7 - 1))
    for engine in ("naive", "tree") if endings else ("importance", "hybrid"):
        options = {"now": 20, "engine": engine, "budget": 8000, "seed": 0}
        answer = pptpp.ask(model, "E[N(event, 30t)]", HISTORY, **options)
        assert abs(answer.value - count) < 4 * answer.stderr < 0.3 * count
    drawn = pptpp.simulate(model, 3000, history=HISTORY, now=20, until=50, seed=0)
    spend = np.bincount(drawn.case, drawn.fields["amount"]) - 80
    assert abs(spend.mean() - count * (1 - zero) * 5 * 100 / 13) < 4 * spend.std() / math.sqrt(3000)


@pytest.mark.parametrize("ratio", [1e-3, 0.3, 1.0, 500.0])
def test_the_wait_whichever_rate_is_the_faster(ratio):
    a, s = torch.tensor([[0.5, 0.6, 200.0, 2.0], [0.8, 0.6, 1.0, 50.0]]).double()
    one = torch.ones_like(a)
    gaps = NextPurchase((a, ratio * one), (s, one), given_return=True)
    truth = [
        stats.beta(*shapes).expect(lambda share: share / (share + (1 - share) * ratio))
        for shapes in zip(a.tolist(), s.tolist(), strict=True)
    ]
    assert gaps.returns.tolist() == pytest.approx(truth, rel=1e-5)
    for level in (-1e-6, -0.7, -12.0):
        found = gaps.log_survival(gaps.invert_survival(level * one))
        assert found == pytest.approx(level * one, rel=1e-4)


def customers(count):
    random, rows = np.random.default_rng(0), []
    for case in range(count):
        buying, leaving, level = random.gamma([0.8, 0.7, 4.0], [1 / 4, 1 / 15, 1 / 20])
        life = min(random.exponential() / leaving, 60)
        times = [0.0, *np.sort(random.uniform(0, life, random.poisson(buying * life)))]
        rows += [(case, time, random.gamma(5.0) / level) for time in times]
    return pd.DataFrame(rows, columns=["case", "time", "amount"])


def test_fit_recovers_the_customers_rates():
    frame = customers(2000)
    model = learning.fit(pptpp.read_log(frame, fields=["amount"], until=60), "pareto-nbd")
    found = {name: getattr(model, name).item() for name in TRUE}
    # The standard errors are about 5%, and 10% and 20% for s and beta.
    assert found.pop("beta") == pytest.approx(15, rel=0.6)
    assert found == pytest.approx({name: TRUE[name] for name in found}, rel=0.25)


def test_a_fixed_price_changes_nothing_of_the_purchases():
    frame = customers(200)
    fixed, plain = (
        learning.fit(pptpp.read_log(each, fields=fields, until=60), "pareto-nbd")
        for each, fields in [(frame.assign(amount=9.99), ["amount"]), (frame[["case", "time"]], [])]
    )
    assert (fixed.r / fixed.alpha).item() == pytest.approx((plain.r / plain.alpha).item(), rel=0.01)
    assert (fixed.p * fixed.gamma / (fixed.q - 1)).item() == pytest.approx(9.99, rel=0.01)


def test_two_fields_or_a_refund_are_refused():
    frame = pd.DataFrame({"case": [1, 1, 2], "time": [0, 2, 1], "amount": [5, -5, 8], "discs": 1})
    with pytest.raises(pptpp.Error, match=r'one numeric field.*"amount", "discs"'):
        learning.fit(pptpp.read_log(frame, fields=["amount", "discs"]), "pareto-nbd")
    with pytest.raises(pptpp.Error, match=r"-5.*amount|amount.*-5"):
        learning.fit(pptpp.read_log(frame, fields=["amount"], mark=False), "pareto-nbd")
