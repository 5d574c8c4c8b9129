"""The likelihood of a model whose latent sites are continuous, and drawn once a case in `start`.

Each site θ is a function of standard normal scores z. A case's likelihood is the mean of
p(events | θ) over the prior. It is found by importance sampling from a Laplace approximation to the
posterior of z, which hundreds of events make so narrow that draws from the prior miss it.

By Fisher's identity the gradient is the posterior mean of ∇ log p(events, θ), with either θ or z
held fixed. The first is noisy where the events say little, and the second where they say much. So
the second gets the weight Var(z | events), which for a normal prior and likelihood leaves no noise.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, distributions

from pptpp.montecarlo import fit_laplace
from pptpp.protocol.latents import Latents, NormalScores
from pptpp.protocol.likelihood import score, steps_of
from pptpp.protocol.records import Record
from pptpp.protocol.sites import Sites
from pptpp.protocol.stepwise import Stepwise
from pptpp.protocol.unrolling import stepped

# Draws a case, with and without a gradient.
_TRAINING_DRAWS, _CHECKING_DRAWS = 32, 64
# Newton's method about doubles its reach at each iteration, so this many go as far as scores can.
MOST_ITERATIONS = 12
# An iteration costs about dimensions² / 2 draws, so beyond this the prior serves as well.
_MOST_DIMENSIONS = 8
# Calls of `emit` on about this many rows stay in the processor's cache.
_ROWS = 32_768


def integrable(sites: Sites) -> bool:
    """Whether the model's latent sites are of the kind that this module sums over."""
    continuous = sites.invertible and all(sites.static.values())
    return continuous and not sites.dynamic and 0 < len(sites.coordinates) <= _MOST_DIMENSIONS


def log_marginal(model: Stepwise, sites: Sites, record: Record) -> Tensor:
    """[cases]: log p(scored steps | context) = log p(all steps) - log p(context)."""
    none = torch.zeros_like(record.context)
    total = _log_evidence(model, sites, replace(record, context=none))
    if not record.context.any():
        return total
    past = replace(record.histories, length=record.context)
    context = replace(
        record, histories=past, finished=none > 0, silence=none.double(), context=none
    )
    return total - _log_evidence(model, sites, context) * (record.context > 0)


@torch.no_grad()
def posterior_draws(
    model: Stepwise, sites: Sites, record: Record, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`count` scores z for each case in turn [rows, dimensions], log prior(z) / proposal(z), and
    the proposal's variance for each score.

    They are Sobol points with a random shift for each case, and so more even than random ones.
    """
    cases, dimensions = len(record.context), len(sites.coordinates)
    informed = steps_of(model, record).scored.any(1) | sites.observes
    proposal, _ = fit_laplace(
        lambda case, z: _log_likelihood(model, sites, record, case, z, z * 0),
        dimensions,
        MOST_ITERATIONS * informed,
    )
    points = torch.quasirandom.SobolEngine(dimensions + 1).draw(count, dtype=torch.float64)
    points = points + torch.rand(cases, 1, dimensions + 1, dtype=torch.float64)
    uniform = points.frac().flatten(0, 1).clamp(min=1e-12).to(informed.device)
    case = torch.arange(cases, device=informed.device).repeat_interleave(count)
    z, log_ratio = proposal.draw(case, torch.special.ndtri(uniform[:, :-1]), uniform[:, -1])
    return z, log_ratio, proposal.factor.square().sum(2)[case]


def given_scores(sites: Sites, z: Tensor) -> NormalScores:
    """The columns of `z` [rows, dimensions], as `start` asks for them."""
    columns = dict(zip(sites.coordinates, z.T, strict=True))
    return lambda *site: columns[site]


def _log_evidence(model: Stepwise, sites: Sites, record: Record) -> Tensor:
    count = _TRAINING_DRAWS if torch.is_grad_enabled() else _CHECKING_DRAWS
    z, log_ratio, variance = posterior_draws(model, sites, record, count)
    case = torch.arange(len(record.context), device=z.device).repeat_interleave(count)
    log_weight = _log_likelihood(model, sites, record, case, z, variance) + log_ratio
    return log_weight.view(-1, count).logsumexp(1) - math.log(count)


def _log_likelihood(
    model: Stepwise, sites: Sites, record: Record, case: Tensor, z: Tensor, variance: Tensor
) -> Tensor:
    """[rows]: log p(the steps of `case` | latent sites at `z`, of that posterior `variance`)."""
    every, histories = steps_of(model, record), record.histories.take(case)
    with _Centred(model, "start", len(case), sites, given_scores(sites, z)) as latents:
        latents.free = given_scores(sites, variance.clamp(max=1))
        first = model.start(histories.cases)
    total = latents.log_weight.to(z.device).expand(len(case))
    row, position = every.scored[case].nonzero(as_tuple=True)
    for own, state in stepped(model, histories, first, (row, position), _ROWS):
        steps = every.take(case[row[own]], position[own])
        total = total.index_add(0, row[own], score(model, state, steps, record.resolution).total)
    return total


class _Centred(Latents):
    """Lets the share `free` of each draw's gradient through, and gives `log_weight` the rest as
    that of the draw's log density.
    """

    free: NormalScores

    def draw(self, name: str, law: Any) -> Tensor:
        if isinstance(law, distributions.Independent):
            return self.draw(name, law.base_dist)
        if isinstance(law, distributions.TransformedDistribution):
            # A transform may move the edge of the support, which no density's gradient shows.
            return distributions.ComposeTransform(law.transforms)(self.draw(name, law.base_dist))
        value = super().draw(name, law)
        if isinstance(law, distributions.Uniform) or not torch.is_grad_enabled():
            return value
        held, free = value.detach(), value.new_zeros(())
        if isinstance(law, distributions.Gamma):
            shape, standard = law.concentration, held * law.rate.detach()
            slope = torch._standard_gamma_grad(shape.detach().contiguous(), standard)
            value = value + (shape - shape.detach()) * slope / law.rate.detach()
        if isinstance(law, distributions.Gamma | distributions.Normal | distributions.Exponential):
            columns = [self.free(name, at) for at in range(held.shape[1:].numel())]
            free = torch.stack(columns, 1).view(held.shape).to(held)
        log_prob = (1 - free) * law.log_prob(held).nan_to_num(0, 0, 0)
        log_prob = log_prob[..., None].flatten(1).sum(1)
        self.log_weight = self.log_weight + (log_prob - log_prob.detach()).double()
        value = held + free * (value - value.detach())
        if value.requires_grad:
            # A draw next to 0 has no weight, and may have an infinite slope.
            value.register_hook(lambda slope: slope.nan_to_num(0, 0, 0))
        return value
