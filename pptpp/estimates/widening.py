"""Scoring forecasts of a total, and widening them by what cases have in common.

A model's cases are independent, and real ones share good and bad weeks. So the part of each draw
that is still to come is multiplied by a factor with a gamma distribution of mean 1. Its standard
deviation is the *widening*.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from pptpp.estimates.totals import Draws

# Beyond the last of these, a gamma distribution's 95% point hardly grows.
_WIDENINGS = np.append(0, np.geomspace(0.01, 2, 100))
_LEVELS = (np.random.default_rng(0).permutation(2000) + 0.5) / 2000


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


def needed_widening(draws: Draws, outcome: float) -> float:
    """The least widening with which the central 90% of `draws` would have held `outcome`."""
    coming = np.resize(draws.value - draws.settled, len(_LEVELS))
    for widening in _WIDENINGS:
        low, high = np.quantile(draws.settled + coming * _factors(widening), (0.05, 0.95))
        if low <= outcome <= high:
            break
    return float(widening)


def learnt_widening(needed: np.ndarray) -> float:
    """A widening that the next date exceeds with a chance of 10%, if it is like these past ones.

    That is the k-th least of n with k = 0.9 (n + 1), as in conformal prediction.

    >>> learnt_widening(np.arange(1, 20) / 100)
    0.18
    """
    return float(np.quantile(needed, 0.9, method="weibull").round(3))


def _gamma(widening: float, uniforms: np.ndarray) -> np.ndarray:
    return special.gammaincinv(widening**-2, uniforms).clip(1e-300) * widening**2


@cache
def _factors(widening: float) -> np.ndarray | float:
    return _gamma(widening, _LEVELS) if widening else 1.0
