"""What is left undecided: silences beyond the watch, and paths that outlast the budget."""

import math
import re

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample

import pptpp
from pptpp.protocol import Conventions
from tests.engines import truth
from tests.engines.test_forecasts import Renewal, near, poisson
from tests.known import random_desk

ENGINES = ["naive", "importance", "hybrid", "tree"]


class Plateau(Renewal):
    """30% convert at the rate 1, 10% end, and the rest convert at a rate that no log could show."""

    def __init__(self, longest=30.0):
        super().__init__(None)
        self.conventions = Conventions(longest_silence=longest)

    def emit(self, state):
        pyro.sample("end", dist.Bernoulli(0.1))
        parts = dist.Exponential(torch.tensor([1.0, 1e-6]))
        pyro.sample(
            "gap", dist.MixtureSameFamily(dist.Categorical(torch.tensor([1.0, 2.0])), parts)
        )
        pyro.sample("mark", dist.Categorical(self.probs))


def ask(model, query, **options):
    return pptpp.ask(model, query, **{"budget": 4000, "seed": 0} | options)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_silence_beyond_the_watch_is_undecided(engine):
    answer = ask(Plateau(), "τ(a) < never", engine=engine)
    assert near(answer, 0.3)
    assert answer.undecided == pytest.approx(0.6, abs=0.035)
    assert answer.interval[1] > 0.9 and "no silence longer than 30 t" in answer.notes[0]


def test_the_share_beyond_the_watch_is_given_the_silence_so_far():
    answer = ask(Plateau(), "τ(a) < never", now=40.0)
    assert (answer.value, answer.undecided) == pytest.approx((0, 6 / 7), abs=1e-4)


def test_a_mean_or_a_quantile_beyond_the_watch_has_no_value():
    for query in ("E[T(a) | τ(a) < never]", "median(T(a))"):
        answer = ask(Plateau(), query)
        assert math.isnan(answer.value) and "deadline" in answer.notes[-1]
        assert "no value" in str(answer)
    assert near(ask(Plateau(), "quantile(T(a), 0.15)"), math.log(2))


def test_a_deadline_is_answered_and_says_when_it_reaches_beyond_the_watch():
    far, close = (ask(Plateau(), f"T(a) <= {days}t") for days in (1_000_000, 20))
    assert far.value == pytest.approx(0.9 - 0.6 / math.e, rel=1e-5) and far.undecided == 0
    assert "extrapolates" in far.notes[0]
    assert not close.notes


def test_a_light_tail_is_left_to_the_model():
    model = poisson(1.0)
    model.conventions = Conventions(longest_silence=3.2)  # 4% of each step
    answer = ask(model, "E[T(a, 3)]")
    assert near(answer, 3.0) and answer.undecided == 0 and not answer.notes


def test_a_heavy_tail_of_a_rare_path_is_left_to_the_model():
    class Rare(Plateau):
        def emit(self, state):
            pyro.sample("end", dist.Bernoulli(0.995 * (state == 0).float()))
            pyro.sample("gap", dist.Exponential(torch.where(state == 0, 1.0, 1e-6)))
            pyro.sample("mark", dist.Categorical(self.probs))

        def update(self, state, event):
            return state + 1

    answer = ask(Rare(), "τ(a, 2) < never")
    assert answer.value == pytest.approx(0.005, rel=1e-4) and answer.undecided == 0


@pytest.mark.parametrize("engine", ["importance", "auto"])
def test_a_long_horizon_gets_fewer_paths_that_are_whole(engine):
    answer = ask(poisson(1.0), "E[N(a, 400t)]", engine=engine, budget=2000)
    assert abs(answer.value - 400) < 4 * 20 and answer.undecided == 0 and answer.calls <= 2000


@pytest.mark.parametrize("query", ["E[N(a, 240t)]", "N(a, 240t) > 230", "median(N(a, 240t))"])
def test_a_horizon_out_of_reach_has_no_value_and_names_a_budget(query):
    answer = ask(poisson(1.0), query, budget=220)
    assert math.isnan(answer.value) and math.isnan(answer.stderr) and answer.undecided > 0.9
    assert re.search("budget of (8|9|10),000", answer.notes[-1])


def test_draws_of_a_prior_each_get_whole_paths():
    model = Renewal(lambda rows: dist.Exponential(model.rate))
    model.rate = PyroSample(dist.Gamma(400.0, 400.0))
    answer = ask(model, "E[N(a, 30t)]", budget=6000)
    assert near(answer, 30) and answer.undecided < 0.01


@pytest.mark.parametrize("engine", ["importance", "tree"])
def test_what_a_long_silence_leaves_open_is_not_shed(engine):
    desk, runs = random_desk(), 150
    log = pptpp.read_log([[(0.5, "d")]] * runs, start=0, unit="h", until=8.5)
    table = ask(desk, "T(a) <= 2h", history=log, engine=engine, budget=1000)
    expected = truth.desk_deadline(desk, 0, 2.0, state=3, silence=8.0)
    assert abs(table["value"].mean() - expected) < 4 * table["value"].sem()
    covered = (table["interval_low"] <= expected) & (expected <= table["interval_high"])
    assert covered.mean() >= 0.95 - 4 * (0.95 * 0.05 / runs) ** 0.5
