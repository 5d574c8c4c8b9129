"""Totals over a log, against closed forms and known answers."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pptpp
from pptpp.models.helpdesk import Helpdesk
from tests.bayesian import RATE, RATES, SHAPE, GammaPoisson, Regimes, forward
from tests.known import oracles, random_chain, steady_shop

# In the steady shop, each case has an a at the rate 0.5 and a b at 1.5.
CASES = [[(0.5, "a"), (2.0, "b")], [(3.0, "b")], [(1.0, "a"), (1.5, "a")], [(0.25, "b")]]


def log_of(cases=CASES, until=4, unit="h"):
    return pptpp.read_log(cases, start=0, until=until, unit=unit)


def agrees(answer, truth):
    return abs(answer.value - truth) <= 4 * answer.stderr


def test_the_known_answers(data):
    models, lines = oracles(data, "decisions.jsonl")
    lines, covered = [line for line in lines if line["group"] == "totals"], 0
    for number, line in enumerate(lines):
        log = log_of([list(map(tuple, case)) for case in line["cases"]], line["now"])
        engine = ("naive", "importance", "auto")[number % 3]
        options = {"arrivals": line["arrivals"], "engine": engine, "seed": number}
        answer = pptpp.ask(models[line["model"]], line["query"], log, budget=3000, **options)
        assert abs(answer.value - line["value"]) < 4 * math.hypot(answer.stderr, line["stderr"])
        covered += answer.interval[0] <= line["value"] <= answer.interval[1]
    assert covered >= stats.binom.ppf(0.001, len(lines), 0.95) > 10


def test_a_count_is_poisson_and_keeps_to_the_budget():
    model, truth = steady_shop(), stats.poisson(4 * 0.5 * 3)
    total = pptpp.ask(model, "total(N(a, 3h))", log_of(), budget=20_000, seed=0)
    assert 0.7 * 4 * 20_000 < total.calls == model.emitted <= 4 * 20_000
    assert agrees(total.mean, 6) and agrees(total.cdf(4), truth.cdf(4))
    assert agrees(total.pmf(6), truth.pmf(6))
    assert total.quantile(0.8).value == truth.ppf(0.8)
    assert total.pmf()["value"].sum() == pytest.approx(1)
    assert (total.engine, total.undecided, total.now) == ("naive", 0, 4)


@pytest.mark.parametrize(
    ("query", "truth"),
    [
        # So short a window is screened.
        ("P(total(T(a) <= 0.2h) >= 1)", 1 - math.exp(-0.4)),
        ("E[total(T(a) > 0.2h)]", 4 * math.exp(-0.1)),
        ("P(1 <= total(τ(a) = 1) <= 2)", stats.binom(4, 0.25).pmf([1, 2]).sum()),
        ("scope case; E[total(N(a, 5h))]", 3 + 4 * 0.5),
        ("E[total(min(T(a), 1h))]", 4 * 2 * (1 - math.exp(-0.5))),
        ("E[total(sum(a.amount, 1h))]", 4 * 0.5 * math.exp(3.5)),
        ("E[total(first(a.amount, 1h))]", 4 * (1 - math.exp(-0.5)) * math.exp(3.5)),
        ("E[total(N(a[team = west], 1h))]", 4 * 0.5 * 0.5),
        ("E[total(N(a, 1h)) | do(rate(a) * 3)]", 4 * 1.5),
        ("E[total(N(*, 1h)) | do(never b)]", 4 * 0.5),
        ("E[total(N(c, 2h)) | do(c at 1h if N(a) = 0)]", 4 * math.exp(-0.5)),
        ("E[total(sum(a.amount, 1h)) | do(a[amount = 5] at 0h), do(never a)]", 20),
        ("E[total(N(a, 1h))] / E[total(N(*, 1h))]", 0.25),
    ],
)
def test_closed_forms(query, truth):
    assert agrees(pptpp.ask(steady_shop(), query, log_of(), seed=0), truth)


def test_a_difference_under_a_plan_shares_its_random_numbers():
    changed, plain = "E[total(N(a, 2h)) | do(rate(a) * 1.02)]", "E[total(N(a, 2h))]"
    both, one = (
        pptpp.ask(steady_shop(), q, log_of(), seed=0) for q in (f"{changed} - {plain}", plain)
    )
    assert agrees(both, 0.08) and "causal" in str(both)
    # Two separate answers at half the budget each would have four times the variance of one.
    assert 10 * both.stderr**2 < 4 * one.stderr**2


def test_cases_end_while_a_plan_thins_their_events():
    answer = pptpp.ask(steady_shop(end=0.5), "E[total(N(b)) | do(never a)]", log_of(), seed=0)
    each = pptpp.ask(steady_shop(end=0.5), "E[N(b) | do(never a)]", log_of(), seed=0)
    assert answer.undecided == 0
    error = math.hypot(answer.stderr, *each["stderr"])
    assert abs(answer.value - each["value"].sum()) < 4 * error


def test_a_plan_leaves_finished_cases_and_arrivals_alone():
    log = pptpp.read_log([[(0, "open"), (2, "close")], [(1, "open")]], unit="h", closing="close")
    query = "E[total(N(escalate, 1ms)) | do(escalate at 0h)]"
    assert pptpp.ask(
        Helpdesk(), query, log, arrivals=[2], budget=200, seed=0
    ).value == pytest.approx(1)


def test_a_model_without_time():
    model, log = random_chain(), pptpp.read_log([list("ab"), list("c"), list("dda")])
    log = log.with_finished(np.zeros(3, bool))
    each = pptpp.ask(model, "E[N(a, 3)]", log)["value"]
    assert agrees(pptpp.ask(model, "E[total(N(a, 3))]", log, seed=0), each.sum())


def test_what_the_histories_settle_is_exact():
    answer = pptpp.ask(steady_shop(), "scope case; E[total(N(a, 4h))]", log_of(), seed=0)
    assert agrees(answer, 3) or answer.value == 3
    tickets = pptpp.read_log([[(0, "open"), (2, "close")], [(0, "open"), (9, "close")]], unit="h")
    total = pptpp.ask(Helpdesk(), "scope case; total(T(close) <= 4h)", tickets)
    assert (total.mean.value, total.mean.stderr, total.calls, total.stopped) == (1, 0, 0, "done")


def test_a_prior_is_drawn_once_and_learns_from_all_cases():
    model, log = GammaPoisson(), log_of([[(1, "a")], [(0.5, "a"), (1.5, "a")]], 2, None)
    shape, rate = SHAPE + 3, RATE + 4
    truth = stats.nbinom(shape, rate / (rate + 2 * 2))
    total = pptpp.ask(model, "total(N(a, 2t))", log, budget=20_000, seed=0)
    assert total.calls == model.emitted <= 40_000
    # Independent rates would put 0.025 on this, and one shared rate 0.062.
    assert agrees(total.cdf(1), truth.cdf(1)) and agrees(total.mean, truth.mean())
    mean = pptpp.ask(model, "E[total(N(a, 2t))]", log, seed=0)
    assert mean.doubt == pytest.approx(4 * math.sqrt(shape) / rate, rel=0.3)


def test_latent_sites_are_inferred_for_each_case():
    model = Regimes()
    truth = sum(forward(case, 4)[0] @ -np.expm1(-RATES * 0.5) for case in CASES)
    answer = pptpp.ask(model, "E[total(T(*) <= 0.5t)]", log_of(unit=None), budget=20_000, seed=0)
    assert agrees(answer, truth) and answer.stderr < 0.03
    assert answer.calls == model.emitted <= 80_000
    with pytest.raises(pptpp.Error, match="budget of at least"):
        pptpp.ask(model, "E[total(T(*) <= 0.5t)]", log_of(unit=None), budget=20)


def test_an_explosive_model_stops_at_the_budget_and_says_so():
    model = steady_shop()
    answer = pptpp.ask(model, "E[total(N(a))]", log_of(), budget=100, seed=0)
    assert math.isnan(answer.value) and answer.undecided == 1 and answer.interval[1] == math.inf
    assert model.emitted <= 400 and "explosive" in str(answer)


def test_a_rare_total_has_an_error_of_the_size_of_one_case():
    log = log_of(CASES * 100)
    answer = pptpp.ask(steady_shop(), "E[total(T(a) <= 1ms)]", log, budget=200, seed=0)
    assert answer.value == 0 < 400 * 0.5 / 3.6e6 < answer.interval[1] < 0.1


def test_a_few_draws_claim_no_interval():
    answer = pptpp.ask(steady_shop(), "E[total(N(a, 1h))]", log_of(), budget=20, seed=0)
    assert answer.interval == (0, math.inf) and "Raise the budget" in str(answer)


def test_it_stops_at_a_precision():
    answer = pptpp.ask(steady_shop(), "E[total(N(a, 1h))]", log_of(), rtol=0.2, seed=0)
    assert answer.stopped == "precision" and np.ptp(answer.interval) <= 0.4 * answer.value


class Prompt(pptpp.Model):
    """Each event comes within an hour of the last."""

    def __init__(self):
        super().__init__(["a", "b"], "h")

    def start(self, cases):
        return torch.zeros(len(cases))

    def emit(self, state):
        pyro.sample("gap", dist.Uniform(state, 1.0))
        pyro.sample("mark", dist.Categorical(torch.ones(2)))

    def update(self, state, event):
        return state


@pytest.mark.parametrize(
    ("model", "query", "history", "options", "message"),
    [
        (steady_shop, "total(N(a, 1h))", None, {}, "cases of a log"),
        (steady_shop, "total(N(a, 1h))", [(1.0, "a")], {}, "cases of a log"),
        (steady_shop, "total(N(a, 1h))", log_of([*CASES, [(1, "z")]]), {}, 'Case "4".*no mark "z"'),
        (
            Prompt,
            "total(N(a, 1h))",
            log_of([[(3.5, "a")], [(1, "a")]]),
            {},
            'Case "1".*probability 0',
        ),
        (steady_shop, "total(N(a, 1h))", log_of(), {"engine": "exact"}, "without weights"),
        (steady_shop, "total(N(a, 1h))", log_of(), {"widen": -1}, "widen is"),
        (steady_shop, "total(N(a, 1h))", log_of(), {"by": "team"}, "no attribute"),
        (steady_shop, "total(N(a, 1h))", log_of(), {"arrivals": [1]}, "before `now`"),
        (steady_shop, "total(N(a, 1h))", log_of(), {"arrivals": "1d"}, "at least 10 cases"),
        (steady_shop, "total(N(a, 1h))", log_of(), {"arrivals": "soon"}, "length of time"),
        (steady_shop, "total(N(a, 1h))", log_of(), {"arrivals": True}, "length of time"),
        (steady_shop, "total(max(a.amount, 2h))", log_of(), {"every": "1h"}, "adds up over time"),
        (steady_shop, "total(N(a, 3))", log_of(), {"every": "1h"}, "no window"),
        (steady_shop, "total(N(a, 9d))", log_of(), {"every": "1s"}, "over 400 periods"),
        (steady_shop, "E[N(a, 1h)]", log_of(), {"arrivals": "1d"}, "is for a total"),
        (steady_shop, {"x": "total(N(a, 1h))", "y": "T(a) < 1h"}, log_of(), {}, "apart"),
    ],
)
def test_refusals(model, query, history, options, message):
    with pytest.raises(pptpp.Error, match=message):
        pptpp.ask(model(), query, history, **options)
