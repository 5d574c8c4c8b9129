"""A customer's next purchase and its amount, with the customer's Gamma rates summed over."""

import math
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import logsigmoid

# The continued fraction is cut where its error is below exp(-this), or after this many terms.
_DIGITS, _MOST_TERMS = 16.0, 300
_NEWTON_STEPS = 50


class NextPurchase(dist.TorchDistribution):
    """The wait for a purchase at the rate λ ~ Gamma(a, b) of `buying`, unless the customer leaves
    first, at the rate μ ~ Gamma(s, c) of `leaving`.

    Neither has happened by t with the chance Q(t) = (1 + t/b)^-a (1 + t/c)^-s, and the purchase
    then comes first with the chance

        R(t) = E[λ / (λ + μ)] = a / (a + s) · ₂F₁(1, s; a + s + 1; 1 - (b + t) / (c + t))

    `returns` is R(0). The wait is `given_return`, or else infinite for a customer who leaves.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.positive

    def __init__(
        self, buying: tuple[Tensor, Tensor], leaving: tuple[Tensor, Tensor], given_return: bool
    ) -> None:
        (self.a, self.b), (self.s, self.c) = buying, leaving
        super().__init__(self.a.shape, validate_args=False)
        self.terms = _fraction_terms(self.a, self.s, self.b / self.c)
        self.returns = self._first(torch.zeros_like(self.b))
        self.log_mass = self.returns.log() * given_return
        self.never = None if given_return else 1 - self.returns

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.a / (self.b + value)).log() + self._log_quiet(value) - self.log_mass

    def log_survival(self, value: Tensor) -> Tensor:
        """log P(wait > `value`)."""
        later = self._log_quiet(value) + self._first(value).log() - self.log_mass
        return later if self.never is None else later.logaddexp(self.never.log())

    def invert_survival(self, log_survival: Tensor) -> Tensor:
        """Newton's method on -log(Q R), which is convex in x = log(1 + t / min(b, c))."""
        if self.never is not None:
            log_survival = (log_survival.exp() - self.never).clamp(min=0).log()
        target, scale = log_survival + self.log_mass, self.b.minimum(self.c)
        x = wait = torch.zeros_like(target)
        for _ in range(_NEWTON_STEPS):
            first = self._first(wait)
            slope = self.a * (scale + wait) / ((self.b + wait) * first)
            moved = (x + (self._log_quiet(wait) + first.log() - target) / slope).clamp(0, 600)
            x, step, wait = moved, moved - x, scale * moved.expm1()
            if not (step.abs() > 1e-4 * x + 1e-12).any():
                break
        return wait

    def sample(self, sample_shape: Any = ()) -> Tensor:
        levels = -self.b.new_empty(self._extended_shape(sample_shape)).exponential_()
        return self.invert_survival(levels).detach()

    def _log_quiet(self, wait: Tensor) -> Tensor:
        return -self.a * (wait / self.b).log1p() - self.s * (wait / self.c).log1p()

    def _first(self, wait: Tensor) -> Tensor:
        z, fraction = (self.c - self.b) / (self.c + wait), torch.ones_like(wait)
        for term in reversed(self.terms):
            fraction = 1 - term * z / fraction
        return self.a / ((self.a + self.s) * fraction)


def _fraction_terms(a: Tensor, s: Tensor, ratio: Tensor) -> list[Tensor]:
    """The k of Gauss's ₂F₁(1, s; a + s + 1; z) = 1 / (1 - k₁z / (1 - k₂z / …)), z = 1 - `ratio`.

    Each term shrinks the error by |1 - √ratio| / (1 + √ratio) or more.
    """
    root = ratio.detach().sqrt().nan_to_num(1.0)
    needed = (_DIGITS / ((1 + root) / (1 - root).abs()).log()).clamp(1, _MOST_TERMS)
    count = math.ceil(needed.max()) if needed.numel() else 1
    both, terms = a + s, []
    for n in range(1, count + 1):
        half = n // 2
        above = (s + half) * (both + half) if n % 2 else half * (a + half)
        terms.append(above / ((both + n - 1) * (both + n)))
    return terms


class Spend(dist.TorchDistribution):
    """An amount Gamma(p, ν) with ν ~ Gamma(q, `scale`), so that amount / (amount + scale) is
    Beta(p, q); or exactly 0, with the logit `zero`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.nonnegative

    def __init__(self, p: Tensor, q: Tensor, scale: Tensor, zero: Tensor) -> None:
        self.p, self.q, self.scale, self.zero = p, q, scale, zero.double()
        super().__init__(scale.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        p, q, ratio = self.p, self.q, value.where(value > 0, 1.0) / self.scale
        log_beta = p.lgamma() + q.lgamma() - (p + q).lgamma()
        density = (p - 1) * ratio.log() - (p + q) * ratio.log1p() - log_beta - self.scale.log()
        return torch.where(value > 0, logsigmoid(-self.zero) + density, logsigmoid(self.zero))

    def cdf(self, value: Tensor) -> Tensor:
        below = self._scipy(special.betainc, 1 / (1 + self.scale / value))
        return below.lerp(torch.ones_like(below), self.zero.sigmoid()) * (value >= 0)

    def icdf(self, value: Tensor) -> Tensor:
        level = ((value - self.zero.sigmoid()) / (-self.zero).sigmoid()).clamp(0, 1)
        share = self._scipy(special.betaincinv, level).clamp(max=1 - 1e-16)
        return self.scale * share / (1 - share)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self.p.new_empty(self._extended_shape(sample_shape)).uniform_()).detach()

    def _scipy(self, function: Any, at: Tensor) -> Tensor:
        arguments = (each.detach().cpu().numpy() for each in (self.p, self.q, at))
        return torch.as_tensor(function(*arguments)).to(self.scale)
