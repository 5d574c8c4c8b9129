"""The optimiser that SVI drives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

from pptpp.learning import processes
from pptpp.learning.tensor_files import group, grouped

LARGEST_GRADIENT = 5.0


class AveragedAdam(PyroOptim):
    """One AdamW for all `weights`, with a moving average of them over the last tenth of the steps.

    Pyro's own optimisers keep one torch optimiser a tensor, which takes longer than a small
    network's gradient. The average takes out the noise of single batches.
    """

    def __init__(self, weights: Sequence[nn.Parameter], rate: float, decay: float) -> None:
        self.weights, self.steps = list(weights), 0
        self.average = [weight.detach().clone() for weight in weights]
        groups = [
            {"params": [each for each in weights if each.dim() > 1], "weight_decay": decay},
            {"params": [each for each in weights if each.dim() <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), fused=True)

    @torch.no_grad()
    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        processes.add_up([weight.grad for weight in self.weights if weight.grad is not None])
        nn.utils.clip_grad_norm_(self.weights, LARGEST_GRADIENT, foreach=True)
        self.adam.step()
        self.adam.zero_grad()
        self.steps += 1
        torch._foreach_lerp_(self.average, list(self.weights), max(9 / (9 + self.steps), 0.002))

    def set_rate(self, rate: float) -> None:
        """Change the learning rate."""
        for each in self.adam.param_groups:
            each["lr"] = rate

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the average in place of the weights for a while."""
        current = [weight.detach().clone() for weight in self.weights]
        self._assign(self.average)
        try:
            yield
        finally:
            self._assign(current)

    @torch.no_grad()
    def _assign(self, values: Sequence[Tensor]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.copy_(value)

    def tensors(self) -> dict[str, Tensor]:
        """All that `restore` needs."""
        moments = {str(at): state for at, state in self.adam.state_dict()["state"].items()}
        average = {str(at): value for at, value in enumerate(self.average)}
        return grouped(average=average, **moments)

    def restore(self, tensors: dict[str, Tensor], steps: int) -> None:
        """Go on from `tensors`, after `steps` steps."""
        state = {at: group(tensors, str(at)) for at in range(len(self.weights))}
        self.adam.load_state_dict(self.adam.state_dict() | {"state": state})
        for at, value in enumerate(self.average):
            value.copy_(tensors[f"average/{at}"])
        self.steps = steps
