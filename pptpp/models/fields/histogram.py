"""A distribution of recorded numbers: a histogram on their grid, with spikes at given values."""

import math
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.nn.functional import pad


def on_grid(index: Tensor, step: float) -> Tensor:
    """`index` × `step`, as a file would spell it: 3 × 0.1 is 0.3, and not 0.30000000000000004."""
    numerator, denominator = _ratio(step)
    return index * numerator / denominator


@lru_cache(maxsize=256)
def _ratio(step: float) -> tuple[float, float]:
    exact = Fraction(f"{step:.12g}")
    return float(exact.numerator), float(exact.denominator)


class Histogram(TorchDistribution):
    """Bin i spreads its probability evenly over k × `step`, for `edges`[i] <= k < `edges`[i + 1].

    `log_weights` [rows, bins + spikes] are the log probabilities of the bins, and then of the
    values `spikes` [rows, spikes]. `edges` and `spikes` are float64.

    `log_prob` is that of the nearest grid point divided by `step`, so that it tends to a density
    and is never above -log `step`. A value beyond all bins is scored as in the nearest.

    >>> weights, edges = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([0.0, 1, 5]).double()
    >>> prices = Histogram(weights.log(), edges, 0.1, torch.tensor([[9.0]]).double())
    >>> [prices.icdf(torch.tensor([level]).double()).item() for level in (0.4, 0.65, 0.8)]
    [0.0, 0.3, 9.0]
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, log_weights: Tensor, edges: Tensor, step: float, spikes: Tensor) -> None:
        self.log_weights, self.edges, self.step, self.spikes = log_weights, edges, step, spikes
        self.bins = len(edges) - 1
        super().__init__(log_weights.shape[:-1], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Histogram":
        weights, spikes = (
            each.expand(*batch_shape, -1) for each in (self.log_weights, self.spikes)
        )
        return Histogram(weights, self.edges, self.step, spikes)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self.edges.new_empty((*sample_shape, *self.batch_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._column(value)
        at = self._bin((value / self.step).round())
        parts = _pick(self.log_weights, at) - self.edges.diff().log()[at]
        if self.spikes.shape[-1]:
            missed = ~((value - self.spikes).abs() < self.step / 2)
            hits = self.log_weights[..., self.bins :].double().masked_fill(missed, -math.inf)
            parts = torch.cat([parts, hits], -1).logsumexp(-1, keepdim=True)
        return parts[..., 0] - math.log(self.step)

    def cdf(self, value: Tensor) -> Tensor:
        """P(X <= `value`), in float64."""
        value = self._column(value)
        spiked = (self._weights[..., self.bins :] * (self.spikes <= value)).sum(-1)
        return (self._binned(value)[..., 0] + spiked).clamp(max=1)

    def icdf(self, value: Tensor) -> Tensor:
        """The least x with P(X <= x) >= `value`, in float64."""
        level, spike = self._column(value), None
        if self.spikes.shape[-1]:
            # The spikes that lie wholly below the level take their share of it. What is left falls
            # in the bins, unless the next spike comes first.
            weights = self._weights[..., self.bins :]
            spikes, order = self.spikes.masked_fill(weights == 0, math.inf).sort(-1)
            total = pad(weights.gather(-1, order).cumsum(-1), (1, 0))
            passed = (self._binned(spikes) + total[..., 1:] < level).sum(-1, keepdim=True)
            level = level - _pick(total, passed)
            spike = _pick(pad(spikes, (0, 1), value=math.inf), passed)
        below = self._below
        beyond = level > below[..., -1:]
        level = level.clamp(min=1e-300).minimum(below[..., -1:])
        at = torch.searchsorted(below.expand(*level.shape[:-1], -1).contiguous(), level) - 1
        low, high = (_pick(below, at + side) for side in (0, 1))
        points = ((level - low) / (high - low) * self.edges.diff()[at]).ceil().clamp(min=1)
        found = on_grid(self.edges[at] + points - 1, self.step)
        if spike is not None:
            found = torch.where(beyond & spike.isfinite(), spike, found.minimum(spike))
        return found[..., 0]

    @cached_property
    def _weights(self) -> Tensor:
        weights = self.log_weights.exp().double()
        return weights / weights.sum(-1, keepdim=True)

    @cached_property
    def _below(self) -> Tensor:
        """[rows, bins + 1]: the probability of the bins before each edge."""
        return pad(self._weights[..., : self.bins], (1, 0)).cumsum(-1)

    def _binned(self, values: Tensor) -> Tensor:
        """The bins' part of the cdf at `values` [rows, any]."""
        index = (values / self.step).round()
        index = index - (on_grid(index, self.step) > values).double()
        at = self._bin(index)
        share = ((index + 1 - self.edges[at]) / self.edges.diff()[at]).clamp(0, 1)
        return _pick(self._below, at).lerp(_pick(self._below, at + 1), share)

    def _bin(self, index: Tensor) -> Tensor:
        return torch.searchsorted(self.edges[1:-1], index.contiguous(), right=True)

    def _column(self, value: Tensor) -> Tensor:
        return torch.broadcast_tensors(value.double(), self.log_weights[..., 0])[0][..., None]


def _pick(table: Tensor, at: Tensor) -> Tensor:
    return table.expand(*at.shape[:-1], -1).gather(-1, at)
