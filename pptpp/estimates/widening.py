"""Scoring forecasts of a total, and widening them by what cases have in common.

A model's cases are independent, and real ones share good and bad weeks. So the part of each draw
that is still to come is multiplied by a factor with a gamma distribution of mean 1. Its standard
deviation is the *widening*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from pptpp.estimates.totals import Draws

# Beyond the last of these, a gamma distribution's 95% point hardly grows.
_WIDENINGS = np.append(0, np.geomspace(0.01, 2, 64))
_LEVELS = (np.random.default_rng(0).permutation(1000) + 0.5) / 1000
_MOST_COST = 0.02


def crps(draws: np.ndarray, outcome: float) -> float:
    """The continuous ranked probability score, E|X - y| - E|X - X'| / 2, of equally likely draws.

    >>> crps(np.array([1.0, 3.0]), 2.0)
    0.5
    """
    count = len(draws)
    spread = (2 * np.arange(count) - count + 1) @ np.sort(draws) / count**2
    return float(np.abs(draws - outcome).mean() - spread)


def widened(draws: Draws, widening: float, uniforms: np.ndarray, *, whole: bool) -> Draws:
    """`draws` with a factor from `uniforms[0]`. A `whole` number is rounded by `uniforms[1]`."""
    if not widening:
        return draws
    factor = _gamma(widening, uniforms[0])

    def scaled(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            moved = np.where(
                np.isinf(values), values, draws.settled + (values - draws.settled) * factor
            )
        return np.clip(np.floor(moved + uniforms[1]) if whole else moved, *draws.bounds)

    return replace(draws, value=scaled(draws.value), low=scaled(draws.low), high=scaled(draws.high))


@dataclass(frozen=True)
class Lesson:
    """What one past forecast teaches: the least widening that its 90% interval `needed` to hold the
    outcome, and its `crps` under each widening.
    """

    needed: float
    crps: np.ndarray

    @staticmethod
    def of(draws: Draws, outcome: float) -> "Lesson":
        coming = np.resize(draws.value - draws.settled, len(_LEVELS))
        tried = draws.settled + coming * _factors()
        low, high = np.quantile(tried, (0.05, 0.95), axis=1)
        needed = _WIDENINGS[(low <= outcome) & (outcome <= high)].min(initial=_WIDENINGS[-1])
        return Lesson(float(needed), np.array([crps(each, outcome) for each in tried]))


def learnt_widening(lessons: Sequence[Lesson]) -> float:
    """A widening that the next date exceeds with a chance of 10%, if it is like these past ones.

    That is the k-th least of n with k = 0.9 (n + 1), as in conformal prediction. It is held to
    within 2% of the best CRPS, since one freak date among few would otherwise ruin all forecasts.
    """
    conformal = np.quantile([each.needed for each in lessons], 0.9, method="weibull")
    scores = np.sum([each.crps for each in lessons], axis=0)
    affordable = _WIDENINGS[scores <= (1 + _MOST_COST) * scores.min()].max()
    return round(float(min(conformal, affordable)), 3)


def _gamma(widening: float, uniforms: np.ndarray) -> np.ndarray:
    return special.gammaincinv(widening**-2, uniforms).clip(1e-300) * widening**2


@cache
def _factors() -> np.ndarray:
    """[widenings, levels]."""
    return np.stack([_gamma(each, _LEVELS) if each else _LEVELS**0 for each in _WIDENINGS])
