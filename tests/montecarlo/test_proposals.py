import pytest
import torch
from scipy import stats
from torch import distributions as dist

from pptpp.montecarlo import fit_laplace, from_scores

ROWS = 4000
LAWS = [
    dist.Normal(1.0, 2.0),
    dist.LogNormal(0.0, 0.5),
    dist.Exponential(3.0),
    dist.Weibull(2.0, 1.5),
    dist.Gamma(0.55, 10.0),
    dist.Beta(2.0, 5.0),
    dist.Uniform(1.0, 3.0),
    dist.Laplace(1.0, 2.0),
    dist.Cauchy(1.0, 2.0),
    dist.HalfNormal(2.0),
    dist.HalfCauchy(2.0),
    dist.Poisson(3.0),
    dist.Bernoulli(0.3),
    dist.Categorical(torch.tensor([0.2, 0.0, 0.8])),
    dist.Dirichlet(torch.tensor([1.0, 4.0])),
    dist.Independent(dist.Normal(torch.tensor([0.0, 5.0]), 1.0), 1),
    dist.MultivariateNormal(torch.zeros(2), torch.tensor([[1.0, -0.8], [-0.8, 1.0]])),
]


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_draws_from_scores_are_like_torchs_own(law):
    torch.manual_seed(0)
    law = law.expand([ROWS])
    ours, theirs = from_scores(law, lambda shape: torch.randn(shape).double()), law.sample()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    mixed = [each.double().view(ROWS, -1).cumsum(1).sum(1) for each in (ours, theirs)]
    assert stats.ks_2samp(*mixed).pvalue > 1e-4


def test_laplace_finds_a_far_and_correlated_posterior_and_its_weights_are_exact():
    torch.manual_seed(0)
    data = dist.MultivariateNormal(
        torch.tensor([9.0, -4.0]).double(), 0.01 * torch.tensor([[1, 0.9], [0.9, 1]]).double()
    )
    fit, taken = fit_laplace(lambda _, z: data.log_prob(z), 2, torch.tensor([12, 0]))
    covariance = (data.precision_matrix + torch.eye(2)).inverse()
    assert torch.allclose(fit.mean[0], covariance @ data.precision_matrix @ data.mean)
    assert torch.allclose(fit.factor[0] @ fit.factor[0].T, (1 + 0.25 / 2**0.5) ** 2 * covariance)
    assert torch.equal(fit.factor[1], torch.eye(2).double())
    assert 0 == taken[1] < taken[0] < 8
    z, log_ratio = fit.draw(
        torch.zeros(ROWS).long(), torch.randn(ROWS, 2).double(), torch.rand(ROWS)
    )
    evidence = dist.MultivariateNormal(data.mean, data.covariance_matrix + torch.eye(2))
    weights = (log_ratio + data.log_prob(z) - evidence.log_prob(z[0] * 0)).exp()
    assert abs(weights.mean() - 1) < 4 * weights.std() / ROWS**0.5 < 0.04
