"""A mixture of log-normals, at under half the cost of `MixtureSameFamily`."""

import math
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor


class LogNormalMixture(TorchDistribution):
    """Gaps whose log is a mixture of normals; the last axis of each argument is the component.

    >>> one = LogNormalMixture(torch.zeros(1), torch.zeros(1), torch.ones(1))
    >>> one.log_survival(torch.tensor(10.0).exp())
    tensor(-53.2313)
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.positive

    def __init__(self, logits: Tensor, loc: Tensor, scale: Tensor) -> None:
        self.logits, self.loc, self.scale = torch.broadcast_tensors(logits, loc, scale)
        super().__init__(self.loc.shape[:-1], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "LogNormalMixture":
        return LogNormalMixture(self.logits.expand(*batch_shape, -1), self.loc, self.scale)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        component = torch.distributions.Categorical(logits=self.logits).sample(sample_shape)
        gaps = torch.distributions.LogNormal(self.loc, self.scale).sample(sample_shape)
        return gaps.gather(-1, component[..., None])[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        log_gap = value.log()
        z = (log_gap[..., None] - self.loc) / self.scale
        parts = self.logits.log_softmax(-1) - 0.5 * z.square() - self.scale.log()
        return parts.logsumexp(-1) - log_gap - 0.5 * math.log(2 * math.pi)

    def log_survival(self, value: Tensor) -> Tensor:
        """log P(gap > `value`), which stays accurate far in the tail."""
        z = (value.log()[..., None] - self.loc) / self.scale
        return (self.logits.log_softmax(-1) + torch.special.log_ndtr(-z)).logsumexp(-1)
