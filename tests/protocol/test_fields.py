"""The sites of fields: their likelihood, the plain program, and the faults that are refused."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pptpp
from pptpp.learning import record
from pptpp.protocol.fields import cdf, quantile
from tests.known import Shop, steady_shop

EVENTS = [
    (0.5, "a", {"amount": 30.0, "team": "west"}),
    (1.0, "b", {"team": "north"}),
    (2.0, "b", {}),
]


def log():
    return pptpp.read_log([EVENTS], start=0, until="last", unit="h", fields=["amount", "team"])


def test_the_likelihood_scores_having_a_value_and_the_value():
    scores = pptpp.evaluate(steady_shop(), log())
    amount = stats.lognorm.logpdf(30, 1, scale=math.e**3) + 2 * math.log(0.5)
    assert scores.nll_fields == pytest.approx({"amount": -amount, "team": -math.log(0.5 * 0.2)})
    trace = pyro.poutine.trace(model := steady_shop()).get_trace(record(model, log()))
    assert float(trace.log_prob_sum()) == pytest.approx(-scores.nll)


def test_a_field_that_rests_on_an_unrecorded_one_is_not_scored():
    class Dependent(Shop):
        def emit(self, state):
            pyro.sample("gap", dist.Exponential(1.0))
            pyro.sample("mark", dist.Categorical(torch.ones(5)))
            amount = pyro.sample("amount", dist.Exponential(1.0))
            large = (amount > 50) * self.linked
            pyro.sample("team", dist.Categorical(torch.ones(3) + large[:, None] * torch.arange(3)))

    model = Dependent({})
    # Two events have a team, and the second of them lacks its amount.
    for model.linked, scored in ((0, 2), (1, 1)):
        assert pptpp.evaluate(model, log()).nll_fields["team"] == pytest.approx(
            scored * math.log(3)
        )


def test_plain_pyro_draws_fields_and_masks_those_that_an_event_lacks():
    model = steady_shop()
    with pyro.poutine.seed(rng_seed=0):
        sites = pyro.poutine.trace(model).get_trace(model.blank_cases(2000), steps=1).nodes
    present = sites["has amount_0"]["value"] > 0
    assert torch.equal(sites["amount_0"]["mask"], present)
    assert abs(present.double().mean() - 0.625) < 4 * math.sqrt(0.625 * 0.375 / 2000)


def test_simulated_values_follow_their_marks():
    frame = pptpp.simulate(steady_shop(), 500, until=2, seed=0).to_frame()
    amounts = frame.groupby("mark")["amount"]
    assert stats.kstest(np.log(amounts.get_group("a")), "norm", (3, 1)).pvalue > 1e-3
    b = amounts.get_group("b")
    assert stats.binomtest(b.count(), len(b)).pvalue > 1e-3


class Lumpy(dist.TorchDistribution):
    """0 with chance 0.3, and else uniform on (-1, 1). It has a cdf alone."""

    def cdf(self, value):
        return 0.3 * (value >= 0) + 0.7 * ((value + 1) / 2).clamp(0, 1)


def test_a_cdf_alone_is_inverted_and_its_atom_is_exact():
    law, levels = Lumpy((4,), validate_args=False), torch.tensor([0.07, 0.36, 0.64, 0.93]).double()
    found = quantile(law, levels)
    assert found.tolist() == pytest.approx([-0.8, 0, 0, 0.8])
    assert (found[1:3] == 0).all()
    # torch's own formula goes on below 0, as if inside the support.
    assert cdf(dist.Weibull(1.0, 2.0, validate_args=False), torch.tensor(-1.0)) == 0


def faulty(*sites):
    class Faulty(Shop):
        def emit(self, state):
            pyro.sample("mark", dist.Categorical(self.probs[state]))
            for name, law in sites:
                pyro.sample(name, law)

    return Faulty(dict(steady_shop().named_buffers()))


AMOUNT, TEAM = ("amount", dist.Normal(0.0, 1.0)), ("team", dist.Categorical(torch.ones(3)))


@pytest.mark.parametrize(
    ("sites", "words"),
    [
        ([AMOUNT], '"team" is never sampled'),
        ([TEAM, AMOUNT], '"team" is out of place'),
        ([AMOUNT, TEAM, ("size", AMOUNT[1])], '"size" is out of place'),
        ([("has amount", AMOUNT[1]), AMOUNT, TEAM], "must be a Bernoulli"),
        ([AMOUNT, ("team", dist.Categorical(torch.ones(2)))], "2 classes for 3 levels"),
        ([("amount", dist.Normal(torch.zeros(2), 1.0).to_event(1)), TEAM], "one a row"),
    ],
)
def test_a_faulty_site_is_named(sites, words):
    with pytest.raises(pptpp.Error, match=words):
        pptpp.ask(faulty(*sites), "X[1] = a")


def test_check_finds_a_hook_that_differs_from_emit():
    class Stale(Shop):
        def emit_fields(self, state, gap, mark):
            pyro.sample("has amount", dist.Bernoulli(self.has[mark]))
            pyro.sample("amount", dist.LogNormal(0.0, 1.0))
            pyro.sample("team", dist.Categorical(self.team[mark]))

    pptpp.check(steady_shop())
    with pytest.raises(pptpp.Error, match="emit_fields differs"):
        pptpp.check(Stale(dict(steady_shop().named_buffers())))


@pytest.mark.parametrize("fields", [["amount"], {"gap": float}, {"n": int}, {"team": ["a", "a"]}])
def test_bad_fields_are_refused(fields):
    with pytest.raises(pptpp.Error, match="field"):
        pptpp.Model(["a"], fields=fields)


def test_a_value_outside_the_support_is_named():
    with pytest.raises(pptpp.Error, match=r"-5.*amount"):
        pptpp.ask(steady_shop(), "X[1] = a", [(1.0, "a", {"amount": -5.0})])
    with pytest.raises(pptpp.Error, match=r"amount.*-5"):
        pptpp.ask(steady_shop(), "P(X[1] = a | do(a[amount = -5] at 1h))")
