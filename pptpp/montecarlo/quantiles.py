"""A draw from a distribution as a function of standard normal scores, F⁻¹(Φ(z)).

Scores rather than uniforms, since Φ(z) rounds to 1 beyond z = 8, and a long history can put a
latent site further out in its prior than that.
"""

from collections.abc import Callable
from typing import Any

import torch
from scipy import special, stats
from torch import Tensor, distributions


def from_scores(law: Any, scores: Callable[[torch.Size], Tensor]) -> Tensor:
    """One draw of `law`, from float64 `scores` of the shape that it asks for.

    Raises NotImplementedError if its quantile function is not known.

    >>> from_scores(distributions.LogNormal(1.0, 2.0), lambda shape: torch.ones(shape).double())
    tensor(20.0855)
    """
    if hasattr(law, "from_scores"):
        return law.from_scores(scores)
    if isinstance(law, distributions.Independent):
        return from_scores(law.base_dist, scores)
    if isinstance(law, distributions.TransformedDistribution):
        value = from_scores(law.base_dist, scores)
        for transform in law.transforms:
            value = transform(value)
        return value
    z = scores(law.batch_shape + law.event_shape)
    below = torch.special.ndtr(z)
    if isinstance(law, distributions.Categorical):
        total = law.probs.double().cumsum(-1)
        return (total < below[..., None] * total[..., -1:]).sum(-1)
    if isinstance(law, distributions.Bernoulli):
        return (below < law.probs).to(law.probs.dtype)
    if isinstance(law, distributions.Normal):
        return law.loc + law.scale * z.to(law.loc.dtype)
    if isinstance(law, distributions.MultivariateNormal):
        return law.loc + (law.scale_tril @ z.to(law.loc.dtype)[..., None])[..., 0]
    if isinstance(law, distributions.Exponential):
        return -torch.special.log_ndtr(-z).to(law.rate.dtype) / law.rate
    if isinstance(law, distributions.Gamma):
        return _gamma(law.concentration, z) / law.rate
    if isinstance(law, distributions.Dirichlet):
        parts = _gamma(law.concentration, z)
        return parts / parts.sum(-1, keepdim=True)
    if isinstance(law, distributions.Beta):
        return _scipy(special.betaincinv, law.concentration1, law.concentration0, below)
    if isinstance(law, distributions.Poisson):
        return _scipy(lambda rate, level: stats.poisson.ppf(level, rate), law.rate, below)
    if isinstance(law, distributions.Uniform | distributions.Laplace | distributions.Cauchy):
        return law.icdf(below).to(law.mode.dtype)
    if isinstance(law, distributions.HalfNormal | distributions.HalfCauchy):
        return law.icdf(below).to(law.scale.dtype)
    raise NotImplementedError


def _gamma(shape: Tensor, z: Tensor) -> Tensor:
    tail = torch.special.log_ndtr(-z.abs()).exp()
    value = shape.new_empty(z.shape)
    for side, own in ((special.gammaincinv, z < 0), (special.gammainccinv, ~(z < 0))):
        value[own] = _scipy(side, shape.expand_as(z)[own], tail[own])
    # A small shape underflows, and a rate of exactly 0 would mean that nothing ever happens.
    return value.clamp(min=1e-30)


def _scipy(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    """`function` in float64, with the result like the first argument."""
    result = function(*(each.detach().double().cpu().numpy() for each in arguments))
    return torch.as_tensor(result).to(arguments[0])
