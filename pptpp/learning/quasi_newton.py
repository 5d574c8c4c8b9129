"""L-BFGS on the whole log, which takes a model of few weights to its optimum in tens of passes."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import optimize
from torch import Tensor, nn

from pptpp.display.progress import progress_bar
from pptpp.learning import processes
from pptpp.learning.settings import Settings

# Without `epochs`, it gives up after this many passes.
_MOST_PASSES = 500
# It has converged once so many passes together have gained less than so many nats, or than the
# second number if the loss is estimated.
_PASSES, _GAIN, _NOISY_GAIN = 6, 0.002, 0.01


class _Stopped(Exception):
    """Ends SciPy's search from within a pass. Its argument says why."""


class QuasiNewton:
    """Minimises a loss that is a mean over so many `events`, and leaves the best `weights`.

    `backward` returns this process's part of the loss, and adds its gradient to the weights'.
    A loss that is estimated, with about this `noise`, shows a small gain less well than its
    gradient does. So a change is taken from the gradients at both ends, if within the noise.
    """

    def __init__(
        self, weights: list[nn.Parameter], backward: Callable[[], float], events: int, noise: float
    ) -> None:
        processes.copy_first(weights)
        self.weights, self.backward, self.events = weights, backward, events
        self.noise, self.best = noise, _flat(weights)
        # The loss as `backward` gave it, and its gradient, at the best weights.
        self.estimate, self.slope = math.inf, 0 * self.best
        # (passes so far, the least loss by then)
        self.curve: list[tuple[float, float]] = []

    def run(self, settings: Settings, shown: bool | None) -> str:
        """Say why the search stopped: "converged", "epochs", "time_limit" or "diverged"."""
        deadline = time.monotonic() + settings.time_limit
        most = _MOST_PASSES if math.isinf(settings.epochs) else settings.epochs
        gain = (_NOISY_GAIN if self.noise else _GAIN) / self.events
        shape = "Fitting: {n:.0f} epochs, {elapsed}{postfix}"
        with progress_bar(shown if processes.leads() else False, bar_format=shape) as bar:

            def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
                loss, gradient, late = self._pass(point, deadline)
                losses = [least for _, least in self.curve]
                bar.set_postfix_str(f"loss {losses[-1]:.4f} an event", refresh=False)
                bar.update()
                if len(losses) > _PASSES and losses[-1 - _PASSES] - losses[-1] < gain:
                    raise _Stopped("converged")
                if late or len(losses) > most:
                    raise _Stopped("time_limit" if late else "epochs")
                return loss, gradient

            try:
                options = {"ftol": 0, "gtol": 1e-9, "maxcor": 30}
                optimize.minimize(
                    objective, self.best, method="L-BFGS-B", jac=True, options=options
                )
            except _Stopped as stop:
                return stop.args[0]
            finally:
                self._set(self.best)
        return "converged"

    def _pass(self, point: np.ndarray, deadline: float) -> tuple[float, np.ndarray, bool]:
        """The loss and its gradient at `point`, and whether time is up."""
        self._set(point)
        gradients = [torch.zeros_like(weight) for weight in self.weights]
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        with torch.enable_grad():
            own = self.backward()
        processes.add_up(gradients)
        estimate, late = processes.added([own, time.monotonic() > deadline], gradients[0].device)
        slope, least = _flat(gradients), self.curve[-1][1] if self.curve else math.inf
        finite = math.isfinite(estimate) and np.isfinite(slope).all()
        if not self.curve:
            if not finite:
                raise _Stopped("diverged")
            loss = estimate
        elif finite:
            change = estimate - self.estimate
            by_slopes = (self.slope + slope) @ (point - self.best) / 2
            loss = least + float(by_slopes if abs(by_slopes - change) < self.noise else change)
        else:
            # A step past the edge of a support: a high and flat loss makes the search step back.
            loss, slope = least + 1, np.zeros_like(slope)
        if loss < least:
            self.best, self.estimate, self.slope = point.copy(), estimate, slope
        self.curve.append((float(len(self.curve)), min(loss, least)))
        return loss, slope, bool(late)

    @torch.no_grad()
    def _set(self, point: np.ndarray) -> None:
        parts = torch.as_tensor(point).split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))
            weight.grad = None


def _flat(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.concatenate([each.detach().double().cpu().numpy().ravel() for each in tensors])
