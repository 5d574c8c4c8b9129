"""The hour of the day and the day of the week, which tick on in a simulated future."""

import math

import torch
from torch import Tensor, nn

from pptpp.models.heads import NARROWEST
from pptpp.protocol import LogNormalMixture

DAY = 86400.0
FEATURES = 13


def calendar_features(clock: Tensor, hours: bool) -> Tensor:
    """[..., 13]: the weekday, one-hot, and three harmonics of the time of day (0 without `hours`).

    `clock` is local time in float64 seconds.
    """
    days = ((clock / DAY) % 7).float()[..., None]
    steps = torch.arange(7, device=clock.device)
    angle = days * (2 * math.pi * steps[1:4])
    return torch.cat([days.floor() == steps, angle.sin() * hours, angle.cos() * hours], -1)


class Mornings(nn.Module):
    """Adds to a mixture one component for each of the next seven days, at a predicted hour.

    Work that waits overnight resumes at a time of day, not after a length of time, which
    components placed by length alone can only blur.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 9)
        self.weekday = nn.Parameter(torch.zeros(7))
        with torch.no_grad():
            self.linear.weight.mul_(0.3)
            self.linear.bias.copy_(torch.tensor([0.0, -2.3, *[-2.0] * 7]))

    def forward(
        self, gaps: LogNormalMixture, vector: Tensor, clock: Tensor, day: float
    ) -> LogNormalMixture:
        """`day` is the length of a day in the model's unit."""
        hour, log_spread, logits = self.linear(vector).split([1, 1, 7], -1)
        days = ((clock / DAY) % 7).to(vector.dtype)[..., None]
        today = days.floor()
        ahead = today + torch.arange(1, 8, device=clock.device)
        wait = ahead - days + 0.01 + 0.98 * hour.sigmoid()
        spread = NARROWEST / 10 + (log_spread.clamp(max=0).exp() / wait).clamp(max=2)
        return LogNormalMixture(
            torch.cat([gaps.logits, logits + 4 * self.weekday[ahead.long() % 7]], -1),
            torch.cat([gaps.loc, (wait * day).log()], -1),
            torch.cat([gaps.scale, spread], -1),
        )
