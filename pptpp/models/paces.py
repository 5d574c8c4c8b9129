"""A case's own pace: the mean of its gaps so far, and components of the next gap that follow it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pptpp.models.heads import NARROWEST
from pptpp.models.tallies import LAGS, faded_sums
from pptpp.protocol import Conventions, Event, LogNormalMixture

# For each component: after how many further events a gap counts 1/e, and its starting mean and
# standard deviation of log(gap / mean gap). The first two are together nearly exponential.
_COMPONENTS = ((LAGS[0], 0.0, 0.7), (LAGS[0], -1.2, 1.2), (LAGS[1], -0.5, 1.0))
# After more gaps than this, the network has ever less say in those.
_SETTLED = 2.0


class Paces(nn.Module):
    """Keeps fading sums [rows, 2, components]: the number of gaps, and their total length.

    The components' weight grows with that number, as that of a case's own data does in a
    posterior. A network alone sees too few of the busiest cases to learn their pace, and gives
    each of their gaps the common chance of a long silence, which soon cuts their futures short.
    """

    kept: Tensor
    shape: Tensor

    def __init__(self, width: int, conventions: Conventions) -> None:
        super().__init__()
        lags, means, spreads = torch.tensor(_COMPONENTS).T
        self.usual, self.opens = conventions.opening_gap, conventions.opens_with_event
        self.register_buffer("kept", (-1 / lags).exp(), persistent=False)
        self.linear = nn.Linear(width, 3 * len(lags))
        self.register_buffer("shape", torch.stack([means, spreads.log()]), persistent=False)
        with torch.no_grad():
            self.linear.weight.mul_(0.1)
            self.linear.bias.zero_()

    def start(self, rows: int) -> Tensor:
        """The sums before any event."""
        return self.kept.new_zeros(rows, 2, len(self.kept))

    def step(self, sums: Tensor, event: Event) -> Tensor:
        """The sums after `event`."""
        return sums * self.kept + self._added(event)

    def unroll(self, events: Event) -> Tensor:
        """The sums before each event and after the last: [events + 1, cases, 2, components]."""
        added = self._added(events).transpose(0, 1).expand(-1, -1, -1, len(self.kept))
        return faded_sums(pad(added, (0, 0, 0, 0, 0, 0, 1, 0)), self.kept.expand(len(added), -1))

    def forward(self, gaps: LogNormalMixture, vector: Tensor, sums: Tensor) -> LogNormalMixture:
        """`gaps`, with the components added."""
        logits, loc, log_scale = self.linear(vector).chunk(3, -1)
        count, total = sums.unbind(1)
        doubt = (1 + count / _SETTLED).rsqrt()
        loc, log_scale = self.shape[0] + doubt * loc, self.shape[1] + doubt * log_scale
        pace = ((total + 0.5 * self.usual) / (count + 0.5)).log()
        return LogNormalMixture(
            torch.cat([gaps.logits, logits + ((count + 0.01) / doubt).log()], -1),
            torch.cat([gaps.loc, pace + loc], -1),
            torch.cat([gaps.scale, NARROWEST + log_scale.clamp(max=1.5).exp()], -1),
        )

    def _added(self, event: Event) -> Tensor:
        # The event that opens a case has a stand-in for a gap.
        waited = (event.time > 0) | (not self.opens)
        return torch.stack([waited, event.gap * waited], -1).to(self.kept.dtype)[..., None]
