"""Heads: each turns an encoder's vector into the distribution at one site."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pptpp.protocol import Conventions, LogNormalMixture

# The least standard deviation of a log gap. Without one, a gap that recurs exactly, as on a coarse
# clock, makes the likelihood unbounded.
NARROWEST = 0.01


@dataclass(frozen=True)
class TimeScale:
    """The size of the training log's gaps, by which a network sees any unit of time alike.

    `centre` and `spread` are about the mean and standard deviation of the log gap.
    """

    centre: float
    spread: float
    least: float
    greatest: float
    resolution: float

    @classmethod
    def of(cls, conventions: Conventions) -> "TimeScale":
        """The scale of the log that gave `conventions`."""
        logs = torch.tensor(conventions.gaps, dtype=torch.float64, device="cpu").log()
        middles = (logs[1:] + logs[:-1]) / 2
        spread = max(float(middles.std()), 0.1)
        edges = float(logs[0]) - spread, float(logs[-1]) + spread
        return cls(float(middles.mean()), spread, *edges, conventions.resolution)

    def features(self, gap: Tensor) -> Tensor:
        """[..., 2]: the standardised log gap, held near the range seen, and whether it is a tie."""
        size = (gap.log().clamp(self.least, self.greatest) - self.centre) / self.spread
        return torch.stack([size, (gap < 0.75 * self.resolution).to(size.dtype)], -1)


class LogNormalHead(nn.Module):
    """A mixture of log-normals whose weights, means and scales are linear in the vector."""

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 3 * components)
        with torch.no_grad():
            # The components start spread over the gaps, so that each finds its own.
            logits, loc, log_scale = self.linear.bias.view(3, components)
            logits.zero_()
            loc.copy_(torch.linspace(-2, 2, components + 2)[1:-1])
            log_scale.fill_(-0.5 * math.log(components))
            self.linear.weight.mul_(0.3)

    @torch.no_grad()
    def start_smooth(self) -> None:
        """Make a quarter of the components, near the middle, wide and heavy.

        On a small log training stops early, and narrow components alone leave too light a tail.
        """
        logits, _, log_scale = self.linear.bias.view(3, -1)
        size = len(logits)
        wide = torch.linspace(size / 3, 2 * size / 3, max(size // 4, 1)).long()
        logits[wide], log_scale[wide] = 1.5, math.log(0.8)

    def forward(self, vector: Tensor, scale: TimeScale) -> LogNormalMixture:
        logits, loc, log_scale = self.linear(vector).chunk(3, -1)
        spread = NARROWEST + scale.spread * log_scale.clamp(max=1.5).exp()
        return LogNormalMixture(logits, scale.centre + scale.spread * loc, spread)


class ConditionalMarkHead(nn.Module):
    """Logits of the mark given the gap: W₂ ReLU(W₁[h ‖ gap features] + b₁) + b₂."""

    def __init__(self, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, hidden)
        self.gap = nn.Linear(2, hidden, bias=False)
        self.second = nn.Linear(hidden, outputs)
        with torch.no_grad():
            self.second.weight.mul_(0.3)

    def forward(self, vector: Tensor, gap: Tensor) -> Tensor:
        return self.second((self.first(vector) + self.gap(gap)).relu_())


class IndependentMarkHead(nn.Module):
    """Logits of the mark whatever the gap: W₂ tanh(W₁h + b₁) + b₂."""

    def __init__(self, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, hidden)
        self.second = nn.Linear(hidden, outputs)

    def forward(self, vector: Tensor, gap: Tensor) -> Tensor:
        return self.second(self.first(vector).tanh())


class EndHead(nn.Module):
    """The logit of ending."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 1)
        nn.init.constant_(self.linear.bias, -2.0)

    def forward(self, vector: Tensor) -> Tensor:
        return self.linear(vector)[..., 0]
