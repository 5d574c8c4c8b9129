import math

import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from pptpp.protocol import LogNormalMixture, gap_of

PAIR = torch.tensor([0.5, 2.0])


def mixed(parts):
    return dist.MixtureSameFamily(dist.Categorical(torch.tensor([0.25, 0.75])), parts)


def both(first, second):
    return lambda x: 0.25 * first.sf(x) + 0.75 * second.sf(x)


LOGNORMALS = both(stats.lognorm(0.5, scale=math.exp(0.5)), stats.lognorm(2, scale=math.exp(2)))
GAPS = {
    "exponential": (dist.Exponential(2.0), stats.expon(scale=0.5).sf),
    "weibull": (dist.Weibull(2.0, 0.75), stats.weibull_min(0.75, scale=2).sf),
    "gamma": (dist.Gamma(2.5, 0.5), stats.gamma(2.5, scale=2).sf),
    "lognormal": (dist.LogNormal(0.0, 1.0), stats.lognorm(1).sf),
    "gammas": (mixed(dist.Gamma(PAIR, 1.0)), both(stats.gamma(0.5), stats.gamma(2))),
    "lognormals": (mixed(dist.LogNormal(PAIR, PAIR)), LOGNORMALS),
    "dedicated": (LogNormalMixture(torch.tensor([1.0, 3.0]).log(), PAIR, PAIR), LOGNORMALS),
    "only a cdf": (dist.Pareto(0.5, 1.5), stats.pareto(1.5, scale=0.5).sf),
}


def numbers(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("name", GAPS)
def test_survival_matches_scipy(name):
    distribution, survival = GAPS[name]
    gaps = numbers(0, 1e-3, 0.7, 5, 150)
    found = gap_of(distribution).log_survival(gaps).exp()
    assert found.tolist() == pytest.approx(survival(gaps.numpy()), rel=1e-5, abs=0)


@pytest.mark.parametrize("name", GAPS)
@pytest.mark.parametrize("window", [(None, None), (None, 0.8), (40.0, None), (0.6, 3.0)])
def test_draws_follow_the_cut_distribution(name, window):
    distribution, survival = GAPS[name]
    uniform = (torch.arange(2000, dtype=torch.float64) + 0.5) / 2000
    edges = [None if edge is None else torch.full_like(uniform, edge) for edge in window]
    gaps = gap_of(distribution).draw(uniform, *edges).numpy()
    top, bottom = survival(window[0] or 0), survival(window[1] or math.inf)
    assert stats.kstest(gaps, lambda x: (top - survival(x)) / (top - bottom)).statistic < 0.002


@pytest.mark.parametrize("distribution", [dist.LogNormal(0.0, 0.1), dist.Gamma(3.0, 50.0)])
def test_a_silence_whose_probability_underflows(distribution):
    gaps, low = gap_of(distribution), numbers(200.0)
    drawn = gaps.draw(numbers(0.5), low, None)
    assert gaps.log_survival(low) < -1000
    assert float(gaps.log_survival(drawn) - gaps.log_survival(low)) == pytest.approx(
        -math.log(2), abs=0.05
    )


def test_gamma_survival_has_a_gradient_in_its_shape():
    shape = numbers(2.5).requires_grad_()
    gap_of(dist.Gamma(shape, 1.0)).log_survival(numbers(4.0)).backward()
    rise = stats.gamma.logsf(4, 2.5001) - stats.gamma.logsf(4, 2.4999)
    assert float(shape.grad) == pytest.approx(rise / 0.0002, rel=1e-5)
