"""Linear maps that read few of their inputs, by the group lasso (Yuan and Lin 2006).

Most values say nothing of what comes next, and a network learns their noise by heart sooner than
it learns the rest. Over n events, the likelihood's slope in a useless input's weights is of the
order √n, and that in a useful one's of the order n. So a penalty of √n times the length of each
input's weights holds the former at zero, and matters ever less to the latter.
"""

import torch
from torch import Tensor, nn


class Sparse(nn.Linear):
    """A linear map that starts near zero. Its penalty is multiplied by `strength`."""

    def __init__(self, inputs: int, outputs: int, strength: float) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.strength = strength
        with torch.no_grad():
            self.weight.mul_(0.1)


def penalty(model: nn.Module, events: float) -> Tensor:
    """What the `Sparse` parts of `model` take off the log-likelihood of so many `events`."""
    lengths = [
        each.strength * torch.linalg.vector_norm(each.weight, dim=0)
        for each in model.modules()
        if isinstance(each, Sparse)
    ]
    return events**0.5 * torch.cat(lengths).sum()
