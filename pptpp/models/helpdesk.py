"""A small help desk to simulate from, and an example of a model written by hand."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pptpp.protocol import Cases, Conventions, Event, Model

_CLOSE, _NONE = 3, 4
_NO = -torch.inf


class Helpdesk(Model):
    """Tickets open, get replies, may be escalated, and close. A long wait makes escalation
    likelier. The state is the last mark.
    """

    loc: Tensor
    bias: Tensor
    slope: Tensor

    def __init__(self) -> None:
        super().__init__(marks=["open", "reply", "escalate", "close"], unit="h")
        self.conventions = Conventions(opens_with_event=True, closing=("close",))
        bias = [
            [_NO, 1.5, -0.5, -1.0],  # after open
            [_NO, 0.0, -1.5, 0.5],  # after reply
            [_NO, 1.0, _NO, 0.0],  # after escalate
            [_NO, _NO, _NO, 0.0],  # after close, where the case ends anyway
            [0.0, _NO, _NO, _NO],  # before any event
        ]
        self.register_buffer("bias", torch.tensor(bias))
        self.register_buffer("loc", torch.tensor([0.0, 0.7, 1.5, 0.0, 0.0]))
        self.register_buffer("slope", torch.tensor([0.0, -0.3, 0.9, 0.0]))

    def start(self, cases: Cases) -> Tensor:
        return torch.full((len(cases),), _NONE, device=cases.device)

    def emit(self, state: Tensor) -> None:
        pyro.sample("end", dist.Bernoulli((state == _CLOSE).float()))
        gap = pyro.sample("gap", dist.LogNormal(self.loc[state], 1.0))
        logits = self.bias[state] + self.slope * gap.log()[:, None]
        pyro.sample("mark", dist.Categorical(logits=logits))

    def update(self, state: Tensor, event: Event) -> Tensor:
        return event.mark
