"""Variational inference: train a guide q(z), then test and correct it by importance sampling.

The weights are w = p(z) / q(z) for draws of the guide. If the Pareto shape k of their tail is above
0.7, the guide is too far from the posterior to be corrected (Yao, Vehtari, Simpson and Gelman 2018,
"Yes, but did it work?: Evaluating variational inference").
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal
from torch import Tensor, nn

from pptpp.errors import Error
from pptpp.learning import processes
from pptpp.learning.optimiser import trainable
from pptpp.learning.pieces import Pieces
from pptpp.learning.posterior.density import Density
from pptpp.learning.settings import Settings
from pptpp.learning.training import Training
from pptpp.montecarlo import effective_count, pareto_k

# Beyond this many uncertain numbers, the default guide leaves out their correlations.
CORRELATED = 100
# The guide's learning rate, which is also the standard deviation that Pyro's guides start with.
_STEP = 0.1
# A round has at least this many steps, so that its mean loss is not all noise.
_ROUND = 50
# A smaller gain of the ELBO, in nats for the whole log, is left for the weights to correct.
_GAIN = 0.05
# Steps are too coarse for a guide that ends this much narrower than one of them. It is trained
# again at its own scale, up to so many times in all.
_NARROWER, _STAGES = 10, 4
# The test weighs every draw, unless that would score more than `_WORK` events in all.
_FEWEST_WEIGHED, _WORK = 300, 20_000_000
_WORST_K = 0.7
# The effective share of the draws. Above `_EVEN`, the weights are so alike that k, which is blind
# to their scale, is noise. Below `_UNEVEN`, too few draws are left whatever k is.
_EVEN, _UNEVEN = 0.9, 0.1

GuideKind = Callable[[Callable[[], None]], Any]


class Elbo:
    """The `Objective` (log q(z) - log p(z)) / events, for one draw z of the guide."""

    window = 0

    def __init__(self, density: Density, kind: GuideKind | None, settings: Settings) -> None:
        self.density, self.settings = density, settings
        self.events = density.events
        self.gain = _GAIN / self.events
        zeros = torch.zeros(len(density.centre), device=density.centre.device)

        def program() -> None:
            pyro.sample("z", dist.Normal(zeros, _STEP).to_event(1))

        default = AutoMultivariateNormal if len(zeros) <= CORRELATED else AutoNormal
        try:
            self.guide = (kind or default)(program)
            varies = (self.draw()[0] != self.draw()[0]).any()
            self.learnt = nn.ModuleList([density.model, self.guide])
        except (TypeError, KeyError, ValueError, AttributeError) as problem:
            raise Error(
                f"guide must make one of Pyro's autoguides from a program, as AutoNormal does: "
                f"{problem}"
            ) from problem
        if not varies:
            raise Error("The guide gives a single point, and a posterior needs a distribution.")
        own = trainable(density.model)
        self.groups = [(trainable(self.guide), _STEP), (own, settings.learning_rate)]

    def draw(self) -> tuple[Tensor, Tensor]:
        """z and log q(z)."""
        trace: Any = poutine.trace(self.guide).get_trace()
        return trace.nodes["z"]["value"], trace.log_prob_sum()

    def batches(self, random: np.random.Generator | None = None) -> list[Pieces]:
        return self.density.pieces.batches(self.settings.batch_events, random)

    def round(self, epoch: int) -> int:
        # Whole epochs, so that the losses of rounds can be compared.
        return epoch * math.ceil(_ROUND / epoch)

    def loss(self, batch: Pieces, epoch: int) -> Tensor:
        (z, log_q), share = self.draw(), processes.share()
        log_p = self.density(z, [self.density.data.pad(batch.take(share))], epoch * share.step)
        return (log_q - log_p) / self.events / share.step

    def check(self) -> None:
        return None

    def widen(self) -> bool:
        return False


def train_guide(
    density: Density, kind: GuideKind | None, settings: Settings, seed: int, shown: bool | None
) -> Elbo:
    """Train a guide and any plain weights. The model gets the learning curve, and why it ended."""
    model, deadline = density.model, time.monotonic() + settings.time_limit
    model.learning_curve, done = [], 0.0
    for _ in range(_STAGES):
        # A guide would take on the parameters of the last one of its name.
        pyro.clear_param_store()
        left = {"epochs": settings.epochs - done, "time_limit": deadline - time.monotonic()}
        elbo = Elbo(density, kind, settings)
        loop = Training(elbo, replace(settings, **left), seed)  # type: ignore[arg-type]
        model.stopped = loop.run(shown)
        model.learning_curve += [(done + epochs, loss) for epochs, loss in loop.progress.curve]
        done += loop.progress.epochs
        spread, mean = torch.std_mean(torch.stack([elbo.draw()[0] for _ in range(_ROUND)]), 0)
        if model.stopped != "converged" or spread.min() > _STEP / _NARROWER:
            break
        scale = density.scale * (spread / _STEP).clamp(max=1)
        density = replace(density, centre=density.centre + density.scale * mean, scale=scale)
    model.eval()
    return elbo


@dataclass(frozen=True)
class Tested:
    """Draws `z` of a guide, the Pareto shape `k` of its weights, and their effective `share`."""

    z: Tensor
    k: float
    share: float

    @property
    def passed(self) -> bool:
        """Whether the draws stand for the posterior."""
        return self.share > _EVEN or (self.k <= _WORST_K and self.share > _UNEVEN)


def draw_tested(elbo: Elbo, count: int) -> Tested:
    """`count` draws, resampled by their weights if the guide passes and enough were weighed."""
    density, records = elbo.density, elbo.density.records()
    affordable = 0 if density.data.latent else _WORK // density.events
    weighed = max(min(count, affordable), _FEWEST_WEIGHED)
    draws = [elbo.draw() for _ in range(max(count, weighed))]
    z = torch.stack([each for each, _ in draws])
    log_weight = np.array(
        [float(density(each, records) - log_q) for each, log_q in draws[:weighed]]
    )
    log_weight[~np.isfinite(log_weight)] = np.finfo(float).min
    weight = np.exp(log_weight - log_weight.max()).clip(np.finfo(float).tiny)
    tested = Tested(z[:count], pareto_k(weight), effective_count(weight) / weighed)
    if not tested.passed or weighed < count:
        return tested
    # Systematic resampling repeats the fewest draws, and shuffling parts the repeats.
    points = (torch.randperm(count) + torch.rand(())).double().numpy() / count
    picks = np.searchsorted(weight.cumsum() / weight.sum(), points).clip(max=weighed - 1)
    return replace(tested, z=z[picks])
