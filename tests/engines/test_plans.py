"""Plans and their differences, against closed forms, matrix exponentials and known answers."""

import math
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pptpp
from benchmarks import confounding
from tests.engines import truth
from tests.engines.test_fields import AMOUNTS, close
from tests.engines.test_oracles import misses
from tests.known import Chain, Desk, oracles, random_desk, steady_shop

ENGINES = ["naive", "importance", "auto"]


def poisson(**conventions):
    """a at 0.5 an hour and b at 1.5, for ever."""
    shop = steady_shop()
    model = Desk({"end": torch.zeros(6), "rate": shop.rate[0], "probs": shop.probs[0]}, "h")
    model.adapt(replace(model.conventions, **conventions))
    return model


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("E[N(a, 2h) | do(rate(a) * 3)]", 3),
        ("E[N(b, 2h) | do(rate(a) * 3), do(a at 1h)]", 3),
        ("E[T(a) | do(never b), do(rate(a) * 0.5)]", 4),
        ("P(X[1] = c | do(c at 20min))", math.exp(-2 / 3)),
        ("E[N(c, 2h) | do(c at 2h if N(a) = 0)]", math.exp(-1)),
        ("E[N(a, 2h) | do(a at 1h if N(a) = 0)] - E[N(a, 2h)]", math.exp(-0.5)),
        ("E[N(a, 2h) | do(rate(a) * 2)] / E[N(*, 2h) | do(never a)]", 2 / 3),
        ("E[N(a, 2h)] / E[N(*, 2h)]", 1 / 4),
    ],
)
def test_closed_forms(engine, query, value):
    model = poisson()
    answer = pptpp.ask(model, query, engine=engine, budget=8000, seed=0)
    assert close(answer, value)
    assert answer.stderr < 0.2 * value
    assert answer.calls == model.emitted <= 8000
    assert ("do(" in query) == any("causal" in note for note in answer.notes)


def test_a_planned_event_at_a_deadline_is_in_time_and_keeps_its_order():
    past = {"history": [(1234.567, "a")], "now": 1234.667, "budget": 500, "seed": 0}
    assert pptpp.ask(poisson(), "P(T(c) <= 20min | do(c at 20min))", **past).value == 1
    assert pptpp.ask(poisson(), "P(T(c) < 20min | do(c at 20min))", **past).value == 0
    assert pptpp.ask(poisson(), "P(τ(d then c) = 2 | do(d at 0h), do(c at 0h))", **past).value == 1


def test_a_planned_event_follows_an_ending_but_not_a_closing_mark():
    desk = random_desk()
    assert pptpp.ask(desk, "P(T(end) >= 50h | do(a at 50h))", budget=2000, seed=0).value > 0.999
    desk.end[2] = 1
    desk.probs[:, 3] = 0
    desk.probs /= desk.probs.sum(1, keepdim=True)
    desk.adapt(replace(desk.conventions, closing=("c",)))
    answer = pptpp.ask(desk, "P(τ(d) < never | do(d at 1h))", budget=8000, seed=0)
    assert close(answer, 1 - truth.desk_deadline(desk, 2, 1))


def test_a_planned_event_skips_a_case_that_a_formula_has_finished():
    model, past = steady_shop(), [(1.0, "a", {"amount": 5.0})]
    log = pptpp.read_log([past], fields=["amount"], finished="N(a) >= 2")
    model.adapt(replace(model.conventions, finishing=log.finishing))
    answer = pptpp.ask(model, "E[N(c, 3h) | do(c at 2h)]", past, now=4, budget=6000, seed=0)
    assert close(answer, math.exp(-1))


def test_on_a_coarse_clock_a_planned_event_meets_its_own_deadline():
    model = poisson(resolution=1.0, coarse=True)
    assert pptpp.ask(model, "P(T(c) <= 100min | do(c at 100min))", budget=500, seed=0).value == 1


def test_a_planned_event_has_only_the_fields_given():
    query = "E[sum(*.amount, 2h) | do(a[amount = 5] at 1h), do(b at 1h)]"
    answer = pptpp.ask(steady_shop(), query, budget=8000, seed=0)
    assert close(answer, 5 + AMOUNTS[0].mean() + 1.5 * AMOUNTS[1].mean())


@pytest.mark.parametrize("conventions", [{"coarse": True}, {}])
def test_thinning_is_exact_where_gaps_come_in_lumps(conventions):
    """A plan that changes no possible mark's rate changes nothing, however many it refuses."""
    model, query = poisson(resolution=1.0, **conventions), "E[N(*, 2h){}]"
    plain = pptpp.ask(model, query.format(""), budget=8000, seed=0)
    thinned = pptpp.ask(model, query.format(" | do(rate(e) * 3)"), budget=8000, seed=0)
    assert abs(thinned.value - plain.value) < 4 * math.hypot(plain.stderr, thinned.stderr)


class Bounded(Desk):
    def emit(self, state):
        pyro.sample("gap", dist.Uniform(torch.zeros(len(state)), 1.0))
        pyro.sample("mark", dist.Categorical(self.probs[state]))


@pytest.mark.parametrize("blocked", ["*", "{a, b}"])
def test_blocking_every_possible_mark_ends_the_case(blocked):
    tables = dict(poisson().named_buffers())
    chain = Chain({"probs": tables["probs"].expand(6, 6, 5)})
    for model in (poisson(), Bounded(tables, "h"), chain):
        answer = pptpp.ask(model, f"P(X[1] in * | do(never {blocked}))", budget=5000, seed=0)
        assert (answer.value, answer.undecided) == (0, 0)
    log = pptpp.simulate(poisson(), 3, until=1e9, do=f"never {blocked}, c at 500h")
    assert log.to_frame()[["time", "mark"]].to_numpy().tolist() == [[500, "c"]] * 3


def test_without_time_a_difference_is_exact():
    chain = Chain({"probs": poisson().probs.expand(6, 6, 5)})
    answer = pptpp.ask(chain, "P(N(a, 4) = 2 | do(rate(a) * 3)) - P(N(a, 4) = 2)")
    assert answer.stderr == 0
    assert answer.value == pytest.approx(stats.binom.pmf(2, 4, 0.5) - stats.binom.pmf(2, 4, 0.25))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_small_change_has_far_less_variance_than_two_answers(engine):
    desk, plain = random_desk(), "P(T(a) <= 3h)"
    changed = "P(T(a) <= 3h | do(rate(a) * 1.05))"
    both = pptpp.ask(desk, f"{changed} - {plain}", engine=engine, budget=16_000, seed=0)
    each = [pptpp.ask(desk, one, engine=engine, budget=8000, seed=1) for one in (changed, plain)]
    assert 10 * both.stderr**2 < sum(one.stderr**2 for one in each)
    before = truth.desk_deadline(desk, 0, 3)
    assert 0.02 * before * (1 - before) < both.value < 0.05 * before


def test_a_plan_that_the_model_has_hardly_seen_is_flagged():
    def flagged(plan):
        answer = pptpp.ask(poisson(), f"E[N(*, 2h) | do({plan})]", budget=2000, seed=0)
        return any("hardly" in note for note in answer.notes)

    assert flagged("c at 1h")
    assert not flagged("a at 1h")


def test_simulated_cases_follow_the_plan():
    frame = pptpp.simulate(
        poisson(), 2000, until="120min", do="c at 1h, rate(a) * 2", seed=0
    ).to_frame()
    counts = frame["mark"].value_counts() / 2000
    assert frame.loc[frame["mark"] == "c", "time"].tolist() == [1.0] * 2000
    assert np.allclose(counts[["a", "b"]], [2, 3], atol=4 * math.sqrt(3 / 2000))


def test_a_model_fitted_on_a_confounded_log_finds_the_true_effect():
    frame = confounding.tickets(3000, seed=0)
    assert confounding.TRUTH < 0 < confounding.plain_comparison(frame)
    # The two shares among calm customers give the effect a standard error of 0.008.
    assert abs(confounding.effect(frame, "mark", seed=0) - confounding.TRUTH) < 4 * 0.008


@pytest.mark.parametrize("engine", ENGINES)
def test_known_answers(data, engine):
    models, lines = oracles(data, "decisions.jsonl")
    chosen = [line for line in lines if line["group"] == "plans"]
    assert len(chosen) > 40
    # benchmarks/decisions.py runs them all.
    assert not list(misses(models, chosen[ENGINES.index(engine) :: 7], engine=engine, budget=3000))
