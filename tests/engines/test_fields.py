"""Queries on fields, against the closed forms of a compound Poisson process and known answers."""

import math
import re

import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pptpp
from tests.engines.test_oracles import misses
from tests.known import Shop, oracles, steady_shop

ENGINES = ["naive", "importance", "hybrid", "auto"]
# Events with an amount come at 0.5 an hour for a, and 0.75 for b.
RATES, AMOUNTS = (
    (0.5, 0.75),
    (stats.lognorm(1, scale=math.e**3), stats.lognorm(0.5, scale=math.e**2)),
)


def rate_above(amount):
    return sum(rate * law.sf(amount) for rate, law in zip(RATES, AMOUNTS, strict=True))


def close(answer, truth):
    return abs(answer.value - truth) <= 4 * answer.stderr + 1e-6 * abs(truth)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("query", "truth"),
    [
        ("T(*[amount > 30]) <= 2h", -math.expm1(-2 * rate_above(30))),
        ("E[N(*[amount > 9 and team = west], 2h)]", rate_above(9)),
        ("E[sum(*.amount, 2h)]", AMOUNTS[0].mean() + 1.5 * AMOUNTS[1].mean()),
        ("E[T(b[team != north])]", 1 / (1.5 * 0.8)),
        ("X[1] in ~b[amount > 0]", 1 - 0.375),
        ("median(first(a.amount))", math.e**3),
    ],
)
def test_closed_forms(engine, query, truth):
    model = steady_shop()
    answer = pptpp.ask(model, query, engine=engine, budget=6000, seed=0)
    assert close(answer, truth)
    assert answer.stderr < 0.1 * truth
    assert answer.calls == model.emitted <= 6000


@pytest.mark.parametrize("engine", ["importance", "auto"])
def test_a_rare_value_costs_no_more_than_a_common_one(engine):
    truth = -math.expm1(-2 * rate_above(5000))
    answer = pptpp.ask(
        steady_shop(), "T(*[amount >= 5000]) <= 2h", engine=engine, budget=10_000, seed=0
    )
    assert truth < 1e-7
    assert answer.value == pytest.approx(truth, rel=0.2)


def test_a_missing_term_is_left_out_and_its_share_told():
    answer = pptpp.ask(steady_shop(), "E[first(a.amount, 1h)]", budget=20_000, seed=0)
    assert close(answer, AMOUNTS[0].mean())
    (note,) = (note for note in answer.notes if "missing" in note)
    assert float(re.search("([0-9.]+)%", note)[1]) == pytest.approx(100 * math.exp(-0.5), abs=2)


class Hooked(Shop):
    def emit(self, state):
        self.emitted += len(state[0])
        gap = pyro.sample("gap", dist.Exponential(self.rate[state]))
        self.emit_fields(state, gap, pyro.sample("mark", dist.Categorical(self.probs[state])))

    def emit_fields(self, state, gap, mark):
        pyro.sample("amount", self.law)
        pyro.sample("team", dist.Categorical(self.team[mark]))


def hooked(law):
    model = Hooked(dict(steady_shop().named_buffers()))
    model.law = law
    return model


@pytest.mark.parametrize(
    ("law", "chance"),
    [
        (dist.Poisson(torch.tensor(3.0)), stats.poisson.sf(3, 3)),  # no cdf
        (dist.StudentT(3.0, 0.0, 4.0), stats.t.sf(1, 3)),  # nor a quantile function
        (dist.Gamma(2.0, 0.5), stats.gamma.sf(2, 2)),
        (
            dist.MixtureSameFamily(  # a cdf alone
                dist.Categorical(torch.ones(2)), dist.Normal(torch.tensor([-5.0, 5.0]), 1.0)
            ),
            stats.norm.sf(-1) / 2,
        ),
    ],
)
def test_any_distribution_serves_and_the_hook_spares_a_call(law, chance):
    model = hooked(law)
    answer = pptpp.ask(model, "N(*[amount >= 4], 3) = 2", budget=6000, seed=0)
    assert close(answer, stats.binom.pmf(2, 3, chance))
    assert answer.calls == model.emitted


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("events", [1, 2])
def test_calls_are_kept_for_the_fields_of_the_last_event(engine, events):
    model = hooked(dist.Exponential(1.0))
    query = f"X[{events}] in a[amount > 1]"
    answer = pptpp.ask(model, query, engine=engine, budget=4000, seed=0)
    assert answer.undecided == 0
    assert close(answer, 0.25 / math.e)


@pytest.mark.parametrize("engine", ENGINES)
def test_known_answers(data, engine):
    models, lines = oracles(data, "decisions.jsonl")
    groups = ["fields"] + ["rare fields"] * (engine != "naive")
    chosen = [line for line in lines if line["group"] in groups]
    assert len(chosen) > 40
    # benchmarks/decisions.py runs them all.
    assert not list(misses(models, chosen[ENGINES.index(engine) :: 4], engine=engine, budget=4000))
