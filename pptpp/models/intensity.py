"""From an intensity function to the sites "gap" and "mark".

With λₖ the intensity of mark k, λ their sum and Λ its integral (the compensator), the gap has the
survival function exp(-Λ) and the density λ exp(-Λ), and the mark is k with probability λₖ / λ.
"""

import math
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pptpp.errors import Error
from pptpp.models.quadrature import Quadrature
from pptpp.protocol import Model, State
from pptpp.protocol.families import bisect
from pptpp.protocol.states import tensors_of

# The points of the Monte Carlo integral over each gap, in training.
_SAMPLES = 4


class IntensityModel(Model):
    """A model that is given by its intensity: write `start`, `update` and `intensity`.

    Write `compensator` too if it has a closed form. Otherwise the intensity is integrated by Monte
    Carlo in training, and outside it with `nodes` fixed nodes for each factor e of the gap. To let
    cases end, extend `emit`: sample "end", and then call `super().emit(state)`.

    >>> import pptpp
    >>> class Wear(IntensityModel):
    ...     def start(self, cases):
    ...         return torch.zeros(len(cases))
    ...     def update(self, state, event):
    ...         return state
    ...     def intensity(self, state, gap):
    ...         return 2 * gap[..., None]
    >>> round(pptpp.ask(Wear(["failure"]), "T(failure) <= 1t").value, 4)  # 1 - exp(-1)
    0.6321
    """

    nodes: ClassVar[int] = 16

    def intensity(self, state: State, gap: Tensor) -> Tensor:
        """Events per unit of time [rows, points, marks], `gap` [rows, points] after the last."""
        raise Error(f"{type(self).__name__} has no intensity(self, state, gap) method.")

    def compensator(self, state: State, gap: Tensor) -> Tensor | None:
        """The integral of all marks' intensities over `gap` [rows]; None without a closed form."""
        return None

    def invert_compensator(self, state: State, value: Tensor) -> Tensor | None:
        """The gap at which `compensator` reaches `value` [rows]; None to have it searched for."""
        return None

    def emit(self, state: State) -> None:
        self.sample_gap_and_mark(state)

    def sample_gap_and_mark(self, state: State) -> tuple[Tensor, Tensor]:
        """Sample the two sites, and return their values for the sites of any fields."""
        gaps = _Gaps(self, state)
        gap = pyro.sample("gap", gaps)
        rates = gaps.rates(gap)
        # Where no mark has any intensity there is no event, so any chances will do.
        return gap, pyro.sample(
            "mark", dist.Categorical(rates + (rates.sum(-1, keepdim=True) == 0))
        )


class _Gaps(dist.TorchDistribution):
    """The gap's distribution. The model is given gaps in the precision of its weights."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.positive

    def __init__(self, model: IntensityModel, state: State) -> None:
        self.model, self.state = model, state
        tensors, quantiles = tensors_of(state), model.conventions.gaps
        if not tensors:
            raise Error(f"The state of {type(model).__name__} needs a tensor with one row a case.")
        weight = next(model.parameters(), None)
        self.dtype = torch.get_default_dtype() if weight is None else weight.dtype
        self.device = tensors[0].device
        self.scale = quantiles[len(quantiles) // 20]
        self.tables: dict[bool, Quadrature] = {}
        self.last: tuple[Tensor, Tensor] | None = None
        super().__init__(torch.Size([len(tensors[0])]), validate_args=False)

    def rates(self, gap: Tensor) -> Tensor:
        """[rows, marks] at `gap`; the mark's site and `log_prob` ask for the same."""
        if self.last is None or self.last[0] is not gap:
            self.last = gap, self._intensity(gap.expand(self.batch_shape)[:, None])[:, 0]
        return self.last[1]

    def log_prob(self, value: Tensor) -> Tensor:
        gap = value.expand(self.batch_shape)
        integral = self._closed(gap)
        if integral is None:
            samples = _SAMPLES if self.model.training and torch.is_grad_enabled() else None
            integral = self._quadrature().direct(gap.double(), samples)
        return (self.rates(value).sum(-1).log() - integral).to(self.dtype)

    def log_survival(self, value: Tensor) -> Tensor:
        """log P(gap > `value`)."""
        gap = value.expand(self.batch_shape)
        integral = self._closed(gap)
        return -(self._quadrature().value(gap.double()) if integral is None else integral.double())

    def invert_survival(self, log_survival: Tensor) -> Tensor:
        """The gap at which `log_survival` is reached."""
        gap = self.model.invert_compensator(self.state, -log_survival)
        if gap is not None:
            return gap
        probe = self._closed(torch.ones_like(log_survival))
        if probe is None:
            return self._quadrature().inverse(-log_survival)
        gap = bisect(self.log_survival, log_survival, math.log(1e30))
        return gap.masked_fill(probe.isnan(), math.nan)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        with torch.no_grad():
            shape = (math.prod(sample_shape), *self.batch_shape)
            levels = -torch.empty(shape, dtype=torch.float64, device=self.device).exponential_()
            gaps = torch.stack([self.invert_survival(each) for each in levels])
        return gaps.reshape(*sample_shape, *self.batch_shape).to(self.dtype)

    def _closed(self, gap: Tensor) -> Tensor | None:
        return self.model.compensator(self.state, gap.to(self.dtype))

    def _intensity(self, gap: Tensor) -> Tensor:
        rates = self.model.intensity(self.state, gap.to(self.dtype))
        shape = (*gap.shape, len(self.model.marks))
        if rates.dim() == 3 and all(a in (1, b) for a, b in zip(rates.shape, shape, strict=True)):
            if rates.numel() and rates.min() < 0:
                raise Error(f"{type(self.model).__name__}.intensity gave a negative intensity.")
            return rates.expand(shape)
        raise Error(
            f"{type(self.model).__name__}.intensity gave the shape {list(rates.shape)}, and must "
            f"give [rows, points, marks], here {list(shape)}."
        )

    def _quadrature(self) -> Quadrature:
        # A table that was made without gradients cannot serve where they are wanted.
        recorded = torch.is_grad_enabled()
        if recorded not in self.tables:
            self.tables[recorded] = Quadrature(
                lambda gap: self._intensity(gap).sum(-1), self.scale, self.model.nodes
            )
        return self.tables[recorded]
