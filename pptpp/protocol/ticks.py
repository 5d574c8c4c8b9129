"""Gaps as a coarse clock records them, such as a log with dates alone.

A clock rounds times, not gaps. If an event's place u within its tick r is uniform, a gap g after
it is recorded as K = floor(g / r + u) ticks, so that

    P(K = k | g) = max(0, 1 - |g / r - k|)        P(K > k) = mean over u of S((k + 1 - u) r)

The mean is taken by Gauss–Legendre quadrature. The likelihood and the draws use the same nodes, so
they agree exactly with each other.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pptpp.protocol.gaps import FOREVER, Gap, gap_of

# Four nodes give the chance of a later tick to 1% even at ten events a tick.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_PLACES, _LOG_WEIGHTS = (_NODES + 1) / 2, np.log(_WEIGHTS / 2)
# A time that rounding has left this share of a tick short of one still reaches it.
_ROUNDING = 1e-6
# Where survival falls by less than this share over a tick, the difference is lost in float32.
_FLAT = 1e-5


def recorded_gap(distribution: Any, tick: float) -> Gap:
    """The gaps at a model's "gap" site, as a clock with this tick records them; 0 is exact."""
    return Ticked(gap_of(distribution), tick) if tick else gap_of(distribution)


@dataclass(frozen=True)
class Ticked:
    """The distribution of K × `tick`. A bound of 0 or less lies below a tie."""

    gaps: Gap
    tick: float

    def log_survival(self, gap: Tensor) -> Tensor:
        return self._by_place(self._edges(gap)).logsumexp(0).clamp(max=0)

    def log_density(self, gap: Tensor) -> Tensor:
        """log P(K = k) / tick, which tends to the density; a tie comes as half a tick."""
        ticks = torch.where(gap < 0.75 * self.tick, 0.0, (gap.double() / self.tick).round())
        # Half a tick above k - 1 and above k; for k = 0 the first is negative, and so below a tie.
        before, after = (self.log_survival((ticks + side) * self.tick) for side in (-0.5, 0.5))
        flat = ~(after - before < -_FLAT)
        drop = torch.where(flat, -1.0, after - before)
        value = before.masked_fill(flat, 0) + (-drop.expm1()).log() - math.log(self.tick)
        return torch.where(flat, self.gaps.log_density(gap), value) if flat.any() else value

    def log_never(self, like: Tensor) -> Tensor | None:
        return self.gaps.log_never(like)

    def draw(self, uniform: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
        lows, highs = (None if bound is None else self._edges(bound) for bound in (low, high))
        log_mass = self._by_place(lows).to(uniform)
        if highs is not None:
            inside = -(self._by_place(highs) - log_mass).expm1()
            log_mass = log_mass + inside.nan_to_num(0).clamp(min=1e-300).log()
        # The place is drawn with the last digits of the uniform, and the gap with its first, so
        # that evenly spread uniforms still give evenly spread gaps.
        total = log_mass.softmax(0).nan_to_num(1.0).expand(-1, len(uniform)).cumsum(0)
        place = (total < (uniform * 2**20).frac() * total[-1]).sum(0, keepdim=True)
        own = (None if edges is None else edges.gather(0, place)[0] for edges in (lows, highs))
        gap = self.gaps.draw(uniform, *own)
        ticks = (gap / self.tick + uniform.new_tensor(_PLACES)[place[0]]).floor()
        ticks = ticks if high is None else ticks.minimum(self._within(high))
        ticks = ticks if low is None else ticks.maximum(self._within(low) + 1)
        return (ticks * self.tick).clamp(0, FOREVER)

    def _within(self, gap: Tensor) -> Tensor:
        """The most ticks that are no longer than `gap`."""
        return torch.where(gap > 0, (gap / self.tick + _ROUNDING).floor(), -1.0)

    def _edges(self, gap: Tensor) -> Tensor:
        """[places, rows]: the true gap beyond which the recorded one is longer than `gap`."""
        edges = (self._within(gap) + 1 - gap.new_tensor(_PLACES)[:, None]) * self.tick
        return edges.clamp(0, FOREVER)

    def _by_place(self, edges: Tensor | None) -> Tensor:
        """[places, rows]: the log probability of each place and a true gap beyond its edge."""
        log_weight = torch.as_tensor(_LOG_WEIGHTS)[:, None]
        if edges is None:
            return log_weight
        survival = [self.gaps.log_survival(edge).where(edge > 0, 0.0) for edge in edges]
        return log_weight.to(edges) + torch.stack(survival)
