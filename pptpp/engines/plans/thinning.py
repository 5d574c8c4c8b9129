"""The candidate events of thinning: a wait whose hazard is a multiple of the model's."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.protocol import Conventions, Gap
from pptpp.protocol.gaps import FOREVER, by_bisection
from pptpp.protocol.transition import GapChooser, NextGap, Window


@dataclass(frozen=True)
class Hastened:
    """The gap with the survival function (e + (1 - e) S(gap)) ** `pace`, where e is `end`.

    So the ending is its mass at infinity. On a coarse clock, gaps are whole numbers of a `tick`.
    """

    end: Tensor
    gaps: Gap
    pace: float
    tick: float

    def _silent(self, log_survival: Tensor | float) -> Tensor:
        return torch.logaddexp(self.end.log(), (-self.end).log1p() + log_survival).clamp(max=0)

    def log_survival(self, gap: Tensor) -> Tensor:
        return self.pace * self._silent(self.gaps.log_survival(gap))

    def log_density(self, gap: Tensor) -> Tensor:
        if self.tick:
            before, after = (self.log_survival(gap + side * self.tick) for side in (-0.5, 0.5))
            return before + (-(after - before).expm1() / self.tick).log()
        slope = math.log(self.pace) + (1 - 1 / self.pace) * self.log_survival(gap)
        return slope + (-self.end).log1p() + self.gaps.log_density(gap)

    def log_never(self, like: Tensor) -> Tensor | None:
        never = self.gaps.log_never(like)
        return self.pace * self._silent(-math.inf if never is None else never)

    def draw(self, uniform: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
        if self.pace == 1:
            return self.gaps.draw(uniform, low, high)
        gap = by_bisection(self, uniform, low, high)
        return ((gap / self.tick).round() * self.tick).clamp(max=FOREVER) if self.tick else gap


@dataclass(frozen=True, kw_only=True)
class Wait(Window):
    """The wait for a candidate at `pace` times the model's hazard, which ends at the gap `stop`.

    It gets that far if its `level` is above the chance of a candidate before. A row that is
    `hopeless`, or has `waited` out every gap that the model allows, has no further candidate.
    """

    pace: float | None
    tick: float
    stop: Tensor
    level: Tensor
    waited: Tensor
    hopeless: Tensor

    def stops(self, goes: Tensor) -> Tensor:
        return self.stop.isfinite() & (self.level >= goes)

    def _gap(
        self, end: Tensor, gaps: Gap, past_ties: float, draw: GapChooser
    ) -> tuple[NextGap, Tensor]:
        if self.pace:
            over = self.hopeless
            if self.silence is not None:
                over = over | (self.waited & (gaps.log_survival(self.silence) == -math.inf))
            end, gaps = end * 0, Hastened(end.masked_fill(over, 1), gaps, self.pace, self.tick)
        law, gap = super()._gap(end, gaps, past_ties, draw)
        return law, self.stop.where(self.stops(law.goes), gap)


def kept_share(candidates: Gap, gap: Tensor, share: Tensor, conventions: Conventions) -> Tensor:
    """The chance of keeping a candidate at `gap`, if the wanted hazard is `share` of its own.

    That is `share` [rows, arms] itself for an exact gap. A tick, or a tie, stands for a stretch of
    time over which the candidates' hazard adds up to some H, and in which a refused candidate may
    be followed by a kept one. There it is (1 - exp(-share H)) / (1 - exp(-H)).
    """
    if not (step := conventions.resolution):
        return share
    edges = (gap - step / 2, gap + step / 2) if conventions.coarse else (gap * 0, gap * 0 + step)
    before, after = map(candidates.log_survival, edges)
    hazard = (before - after).nan_to_num(0).clamp(1e-12, 700)[:, None]
    lumped = (-share * hazard).expm1() / (-hazard).expm1()
    return lumped if conventions.coarse else lumped.where(gap[:, None] == 0, share)
