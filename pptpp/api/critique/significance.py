"""How far what happened lies from its replicas, as a z that holds for rare events too.

If the model is true, a trial's real value is as likely to be any of its own and its replicas'. So
with c the distances of those from their mean, the sum S of the real ones has the cumulant
generating function K(t) = Σ_trials log mean exp(t c), and

    z = ± sqrt(2 max_t (t S − K(t))).

That is the saddlepoint approximation of the permutation test. Where S is near normal it is the
usual S / sd(S). That would be far too large for two cases of a rare kind, or for one huge amount.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

# Below this the normal approximation serves, since nothing depends on the exact figure.
_PLAIN = 2.0
_NEWTON_STEPS = 30


class Comparison(NamedTuple):
    """The means over the `cases` that have a value. `z` is positive if `observed` is higher."""

    observed: float
    predicted: float
    z: float
    cases: int


def compare(values: np.ndarray, counted: np.ndarray, shared: bool) -> Comparison:
    """`values` [trials, 1 + replicas] has the real ones first, and NaN where there is none.

    Only the `counted` are draws of the trial at all. If the trials of a replica have `shared` a
    draw of the priors, they vary together, and z is also held to the spread between replicas.
    """
    known = counted & ~np.isnan(values)
    values = np.where(known, values, 0.0)
    drawn = counted[:, 1:] / counted[:, 1:].sum(1, keepdims=True).clip(1)
    cases, expected = int(known[:, 0].sum()), (drawn * known[:, 1:]).sum()
    if not (cases and expected):
        return Comparison(math.nan, math.nan, math.nan, cases)
    observed, predicted = values[:, 0].sum() / cases, (drawn * values[:, 1:]).sum() / expected
    chance = counted / counted.sum(1, keepdims=True).clip(1)
    # A difference of two ratios is, to first order, a sum of these.
    parts = known * (values - (chance * values).sum() / (chance * known).sum())
    parts = counted * (parts - (chance * parts).sum(1, keepdims=True))
    z = 0.0
    if not math.isclose(observed, predicted, rel_tol=1e-9):
        z = _saddlepoint(parts, chance)
    if shared and (spread := (sums := parts.sum(0))[1:].std(ddof=1)):
        copies = len(sums) - 1
        t = (sums[0] - sums[1:].mean()) / (spread * math.sqrt(1 + 1 / copies))
        z = min(z, normal_score(t, copies - 1))
    return Comparison(observed, predicted, math.copysign(z, observed - predicted), cases)


def _saddlepoint(parts: np.ndarray, chance: np.ndarray) -> float:
    """|z| for the sum of the first column, where each row takes its `parts` with these chances."""
    if not (spread := math.sqrt((chance * parts**2).sum())):
        return 0.0
    if (plain := abs(total := parts[:, 0].sum()) / spread) < _PLAIN:
        return float(plain)
    varies = parts.any(1)
    parts, chance = parts[varies] * np.sign(total) / spread, chance[varies]
    top = np.where(chance > 0, parts, -np.inf).max(1, keepdims=True)
    below, best = np.minimum(parts - top, 0), 0.0
    t, low, high = plain, 0.0, math.inf
    for _ in range(_NEWTON_STEPS):
        tilted = chance * np.exp(t * below)
        mass = tilted.sum(1)
        gain = t * below[:, 0].sum() - np.log(mass).sum()
        means = (tilted * below).sum(1) / mass
        slope = below[:, 0].sum() - means.sum()
        curve = ((tilted * below**2).sum(1) / mass - means**2).sum()
        best = max(best, gain)
        if slope**2 <= 1e-4 * curve or curve <= 0:
            break
        low, high = (t, high) if slope > 0 else (low, t)
        step = t + slope / curve
        t = step if low < step < high else (low + high) / 2
    return math.sqrt(2 * best)


def normal_score(t: float, freedom: float) -> float:
    """The |z| that is as unlikely as Student's `t`."""
    return float(-special.ndtri_exp(stats.t.logsf(abs(t), freedom)))


def threshold(chance: float, comparisons: int) -> float:
    """The |z| that any of so many comparisons passes with at most this `chance`, by Bonferroni.

    >>> round(threshold(0.05, 1), 2), round(threshold(0.05, 1000), 2)
    (1.96, 4.06)
    """
    return float(-special.ndtri(chance / 2 / max(comparisons, 1)))
