"""The Hawkes process against sums and closed forms."""

import math

import numpy as np
import pytest
import scipy.linalg
import torch

import pptpp
from pptpp import learning
from pptpp.models import Hawkes
from pptpp.protocol.likelihood import score_all

BASELINE = np.array([0.4, 0.1])
BRANCHING = np.array([[0.3, 0.15], [0.4, 0.2]])
DECAY = np.array([[2.0, 6.0], [0.8, 3.0]])


def known(decay=DECAY):
    return Hawkes(["a", "b"], baseline=BASELINE, branching=BRANCHING, decay=decay)


def double_sum(model, log, until):
    """The textbook log-likelihood, as a function of the model's parameters."""
    total, decay = 0, model.decay.expand(2, 2).double()
    for begin, stop in zip(log.offsets, log.offsets[1:], strict=False):
        events = list(zip(log.time[begin:stop], log.mark[begin:stop], strict=True))
        total = total - until * model.baseline.sum()
        for at, (time, i) in enumerate(events):
            kicks = [
                model.branching[i, j] * decay[i, j] * (-decay[i, j] * (time - before)).exp()
                for before, j in events[:at]
            ]
            total = total + (model.baseline[i] + sum(kicks)).log()
            total = total + model.branching[:, i].double() @ (-decay[:, i] * (until - time)).expm1()
    return total


@pytest.mark.parametrize("decay", [DECAY, [2.0, 0.5]])
def test_likelihood_and_gradient_equal_the_double_sum(decay):
    model = known(decay)
    log = pptpp.simulate(model, 4, until=12, seed=0)
    weights = [model.log_baseline, model.log_branching, model.log_decay]
    truth = double_sum(model, log, 12)
    assert -4 * pptpp.evaluate(model, log).nll == pytest.approx(truth.item(), rel=1e-5)
    ours = next(score_all(model, learning.record(model, log)))[3].total.sum()
    for got, wanted in zip(*(torch.autograd.grad(x, weights) for x in (ours, truth)), strict=True):
        torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4)


def mean_counts(until):
    """The mean excitation of each pair, and the mean counts, solve a linear equation."""
    spread = np.kron(np.ones((2, 1)), np.eye(2)) * (BRANCHING * DECAY).reshape(4, 1)
    add = np.kron(np.eye(2), np.ones((1, 2)))
    slope = np.zeros((7, 7))
    slope[:4, :4], slope[:4, 6] = spread @ add - np.diag(DECAY.ravel()), spread @ BASELINE
    slope[4:6, :4], slope[4:6, 6] = add, BASELINE
    return scipy.linalg.expm(slope * until)[4:6, 6]


def test_simulated_counts_match_the_closed_form():
    log = pptpp.simulate(known(), 20_000, until=10, seed=0)
    for mark, truth in enumerate(mean_counts(10)):
        counts = np.bincount(log.case[log.mark == mark], minlength=20_000)
        assert abs(counts.mean() - truth) < 4 * counts.std() / math.sqrt(20_000)


@pytest.mark.parametrize("engine", ["naive", "importance", "hybrid", "tree", "auto"])
def test_asked_counts_match_the_closed_form(engine):
    answer = pptpp.ask(known(), "E[N(b, 3t)]", engine=engine, budget=20_000, seed=0)
    assert abs(answer.value - mean_counts(3)[1]) < 4 * answer.stderr < 0.25


def test_parameters_are_recovered():
    log = pptpp.simulate(known(), 600, until=50, seed=0)
    model = learning.fit(log, "hawkes", epochs=40)
    # The standard errors of the logs, from the curvature of the likelihood, are below 0.1.
    for name, truth in {"baseline": BASELINE, "branching": BRANCHING, "decay": DECAY}.items():
        np.testing.assert_allclose(getattr(model, name).detach(), truth, rtol=0.2)
    assert pptpp.evaluate(model, log).nll <= pptpp.evaluate(known(), log).nll + 0.01


def test_a_cascade_without_a_baseline_dies_out():
    model = Hawkes(["a"], baseline=0, branching=0.5, decay=3)
    answer = pptpp.ask(model, "τ(a) = 1", [(1.0, "a")], seed=0, budget=500)
    assert answer.value == pytest.approx(1 - math.exp(-0.5), rel=1e-5)
    sizes = pptpp.simulate(model, 10_000, history=[(1.0, "a")], until=1e6, seed=0).lengths
    assert abs(sizes.mean() - 2) < 4 * math.sqrt(0.5 / 0.5**3 / 10_000)


def test_an_explosion_stops_at_the_budget():
    model = Hawkes(["a"], baseline=1, branching=3, decay=5)
    answer = pptpp.ask(model, "N(a, 100t) >= 1000000", engine="importance", budget=400, seed=0)
    assert answer.calls <= 400 and answer.stopped == "budget" and answer.undecided > 0.9


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"baseline": [1, 2, 3]}, "shape"),
        ({"decay": 0}, "above 0"),
        ({"branching": -1}, "at least 0"),
        ({"decay": "fast"}, "number"),
    ],
)
def test_bad_parameters_are_named(given, words):
    with pytest.raises(pptpp.Error, match=f"{next(iter(given))}.*{words}"):
        Hawkes(["a", "b"], **given)
