"""The distribution of magnitudes, as a catalogue that rounds them records it."""

import math
from typing import Any, ClassVar

import pyro.distributions as dist
from torch import Tensor

from pptpp.models.fields.histogram import on_grid


class GutenbergRichter(dist.TorchDistribution):
    """P(magnitude ≥ m) = exp(-beta (m - least)) at each multiple m of `step`, from `least` on.

    Taking rounded magnitudes as exact would bias `beta` by 12% at a step of 0.1. `log_prob` is of a
    probability divided by `step`, which tends to the density.

    >>> import torch
    >>> GutenbergRichter(torch.tensor(math.log(10)), 1.0, 0.1).icdf(torch.tensor(0.991)).item()
    3.0
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, beta: Tensor, least: float, step: float) -> None:
        self.beta, self.least, self.step = beta.double(), least, step
        super().__init__(beta.shape, validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.greater_than_eq(self.least - self.step / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        first = -(-self.beta * self.step).expm1()
        return first.log() - math.log(self.step) - self.beta * (value - self.least)

    def cdf(self, value: Tensor) -> Tensor:
        nearest = (value / self.step).round()
        above = on_grid(nearest + (on_grid(nearest, self.step) <= value), self.step)
        return -(-self.beta * (above - self.least).clamp(min=0)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        steps = (-(-value).log1p() / (self.beta * self.step)).floor()
        return on_grid(round(self.least / self.step) + steps, self.step)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(
            self.beta.new_empty(self._extended_shape(sample_shape)).uniform_()
        ).detach()
