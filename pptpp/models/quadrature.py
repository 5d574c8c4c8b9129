"""Integrals of a total intensity from the last event on, for when there is no closed form.

Intensities change quickly just after an event and slowly later, so every rule here works in
u = log(1 + gap / scale).
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pptpp.protocol.families import bisect

# The protocol asks for the mass at infinity at a gap of 1e30.
_INFINITE = 1e29
# exp(-750) is 0 in float64.
_CERTAIN = 750.0
_PANELS_AT_ONCE = 3


@cache
def _gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def _antiderivative(count: int) -> np.ndarray:
    """Maps values at the nodes to the integral from 0 to x of the polynomial through them.

    The result holds the coefficients of the powers of 2x - 1.
    """
    powers = np.polynomial.polynomial
    through = np.linalg.inv(powers.polyvander(2 * _gauss(count)[0] - 1, count - 1))
    return powers.polyint(through, lbnd=-1, scl=0.5).T


def _polynomial(coefficients: Tensor, x: Tensor) -> Tensor:
    *rest, value = coefficients.unbind(-1)
    centred = 2 * x - 1
    for coefficient in reversed(rest):
        value = torch.addcmul(coefficient, value, centred)
    return value


class Quadrature:
    """The compensator of `total`, which maps float64 gaps [rows, points] to intensities.

    Its value and its inverse come from one table of panels, each of width 1 in u with `nodes`
    nodes, which grows as far as it is needed. So the two agree, however coarse the table is.
    """

    def __init__(self, total: Callable[[Tensor], Tensor], scale: float, nodes: int) -> None:
        self.total, self.scale, self.nodes = total, scale, nodes
        self.most = math.ceil(math.log(_INFINITE / scale))
        self.panels: list[Tensor] = []
        self.edges: list[Tensor] = []

    def direct(self, gap: Tensor, samples: int | None) -> Tensor:
        """The integral up to `gap` without the table: from stratified `samples`, or fixed nodes."""
        if samples is None:
            x, weight = (gap.new_tensor(each) for each in _gauss(4 * self.nodes))
        else:
            strata = torch.arange(samples, device=gap.device)
            x = (strata + torch.rand(len(gap), samples, device=gap.device)) / samples
            weight = gap.new_tensor(1 / samples)
        reach = (gap / self.scale).log1p()
        return reach * (self._integrand(reach[:, None] * x) * weight).sum(1)

    def value(self, gap: Tensor) -> Tensor:
        """The integral up to `gap`."""
        endless = gap >= _INFINITE
        u = (gap / self.scale).log1p().clamp(max=self.most)
        self._extend(
            gap, lambda reached: (u > len(self.panels)) & ~(endless & (reached > _CERTAIN))
        )
        beyond = u > len(self.panels)
        panel = u.nan_to_num(0).long().clamp(max=len(self.panels) - 1)
        before, after, coefficients = self._panel(panel)
        value = (before + _polynomial(coefficients, (u - panel).clamp(max=1))).clamp(before, after)
        return value.masked_fill(beyond, math.inf)

    def inverse(self, target: Tensor) -> Tensor:
        """The gap at which the integral reaches `target`; infinite if it never does."""
        self._extend(target, lambda reached: reached < target)
        panel = (torch.stack(self.edges[1:], 1) < target[:, None]).sum(1)
        before, after, coefficients = self._panel(panel.clamp(max=len(self.panels) - 1))
        x = bisect(lambda x: -_polynomial(coefficients, x.clamp(max=1)), before - target, 30.0)
        gap = self.scale * (panel + x.clamp(max=1)).expm1()
        # The product passes a NaN on, to be reported.
        return gap.masked_fill(after < target, math.inf) + 0 * after.clamp(max=1)

    def _integrand(self, u: Tensor) -> Tensor:
        gap = self.scale * u.expm1()
        return self.total(gap) * (gap + self.scale)

    def _extend(self, like: Tensor, unfinished: Callable[[Tensor], Tensor]) -> None:
        """Add panels until no row is `unfinished`, given its integral so far."""
        self.edges = self.edges or [torch.zeros_like(like)]
        x, weight = (like.new_tensor(each) for each in _gauss(self.nodes))
        while not self.panels or (
            len(self.panels) < self.most and unfinished(self.edges[-1]).any()
        ):
            count = min(_PANELS_AT_ONCE, self.most - len(self.panels))
            u = torch.arange(count, device=x.device)[:, None] + len(self.panels) + x
            values = self._integrand(u.flatten().expand(len(like), -1))
            # An intensity that grows without bound overflows where no gap will ever reach.
            for panel in values.clamp(max=1e200).unflatten(1, u.shape).unbind(1):
                self.panels.append(panel)
                self.edges.append(self.edges[-1] + panel @ weight)

    def _panel(self, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The integral up to each row's panel and through it, and the polynomial within it."""
        row, edges = torch.arange(len(index), device=index.device), torch.stack(self.edges)
        values = torch.stack(self.panels)[index, row]
        coefficients = values @ values.new_tensor(_antiderivative(self.nodes))
        return edges[index, row], edges[index + 1, row], coefficients
