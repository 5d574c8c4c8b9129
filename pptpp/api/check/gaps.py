"""The distribution at the site "gap" must be normalised, and agree with itself."""

import math
from typing import Any

import torch
from torch import Tensor

from pptpp.api.check.stepping import Stepper
from pptpp.errors import Error
from pptpp.protocol import State, emit, gap_of
from pptpp.protocol.gaps import GenericGap

# The density is integrated over narrow bands of probability around these levels.
_LEVELS, _BAND = (0.1, 0.3, 0.5, 0.7, 0.9), 0.01
_TOLERANCE = 0.03


def _fault(stepper: Stepper, distribution: Any, problem: str) -> Error:
    return stepper.fault("emit", f'has at the site "gap" a {type(distribution).__name__} {problem}')


def check_gap(stepper: Stepper, state: State) -> None:
    """The density, the survival function and its inverse must agree, on a state of one row."""
    distribution = emit(stepper.model, state, 1).gap
    # The families for which pptpp has its own survival functions need no check.
    if distribution is not None and isinstance(gaps := gap_of(distribution), GenericGap):
        stepper.guarded("emit", 1, lambda: _check(stepper, gaps))


def _check(stepper: Stepper, gaps: GenericGap) -> None:
    distribution = gaps.distribution
    one = torch.ones(1, dtype=torch.float64, device=stepper.model.device)

    def density(gap: Tensor) -> float:
        value = distribution.log_prob(gap.to(stepper.dtype))
        if value.isnan().any():
            raise _fault(stepper, distribution, f"whose log_prob is NaN at {float(gap):.3g}.")
        return float(value.double().exp())

    def survival(gap: Tensor) -> float:
        return float(gaps.log_survival(gap).exp())

    if problem := _ends(gaps, one):
        raise _fault(stepper, distribution, f"that is not normalised: {problem}.")
    mass, ratios = 1 - survival(one * 1e30), []
    for level in _LEVELS if mass > 1e-3 else ():
        shares = [mass * (level + side * _BAND) for side in (-1, 0, 1)]
        low, middle, high = (gaps.draw(one * share, None, None) for share in shares)
        if not 1e-25 < low < high * (1 - 1e-4) < 1e25:
            continue
        if abs(1 - survival(middle) - shares[1]) > 0.1 * _BAND:
            problem = "whose invert_survival does not undo its log_survival, or that has an atom."
            raise _fault(stepper, distribution, problem)
        # Simpson's rule in the log of the gap.
        points = ((1, low), (4, (low * high).sqrt()), (1, high))
        mean = sum(weight * float(gap) * density(gap) for weight, gap in points) / 6
        ratios.append(mean * float((high / low).log()) / (shares[2] - shares[0]))
    # A band may span a jump in the density, or the void between two modes, so most must miss.
    misses = [ratio for ratio in ratios if not abs(ratio - 1) < _TOLERANCE]
    if len(misses) > len(ratios) / 2:
        raise _fault(
            stepper,
            distribution,
            f"that is not normalised: exp(log_prob) holds {misses[0]:.3g} times the probability "
            "that its cdf or log_survival gives to the same gaps.",
        )


def _ends(gaps: GenericGap, one: Tensor) -> str | None:
    """What is wrong with the distribution's own cdf at 0 or at infinity, if anything."""
    own = gaps.distribution
    low = one * max(float(gaps.lowest or 0), 1e-30)
    high = one * min(float(math.inf if gaps.highest is None else gaps.highest), 1e30)
    if hasattr(own, "log_survival"):
        first, last = (1 - float(own.log_survival(gap).exp()) for gap in (low, high))
    else:
        first, last = (float(own.cdf(gap)) for gap in (low, high))
    if abs(first) > _TOLERANCE:
        return f"its cdf starts at {first:.3g}, and not at 0"
    return f"its cdf reaches {last:.3g}" if not -1e-4 < last < 1 + 1e-4 else None
