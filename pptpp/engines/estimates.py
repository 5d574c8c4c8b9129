"""From evidence to a value with its error bar, its certain bounds and its warnings."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pptpp.engines.evidence import GIVEN, NEVER, OPEN, SUM, Evidence
from pptpp.engines.unevenness import effective_count, unevenness
from pptpp.query import Compiled

# With fewer effective hits than this, the spread between paths says little about those not seen.
_FEW_HITS = 8
# Models compute in float32, so a sampled value is never known better than this.
_ROUNDING = 3e-7
_UNIT_RANGE = (0.0, 1.0)


@dataclass(frozen=True)
class Estimate:
    """The numbers of an answer; `Answer` says what each means."""

    value: float
    stderr: float
    interval: tuple[float, float]
    lower: float
    upper: float
    undecided: float
    notes: tuple[str, ...] = ()


def estimate(query: Compiled, evidence: Evidence, *, warn: bool = True) -> Estimate:
    """The probability, mean or quantile that `query` asks for."""
    if query.level is not None:
        return quantile(evidence, query.level, query.bounds)
    finite = mean(evidence, query.bounds)
    if evidence.raw[NEVER] > 0:
        return _infinite(evidence, query.bounds)
    if warn and evidence.sampled and finite.stderr > 0.01 * abs(finite.value):
        return replace(finite, notes=finite.notes + unevenness(query, evidence))
    return finite


def shortfall(query: Compiled, evidence: Evidence, rtol: float | None, atol: float | None) -> float:
    """Half the 95% interval over the tolerance; for a distribution, that of its median's cdf."""
    if evidence.raw[GIVEN] == 0:
        return math.inf
    if query.kind == "distribution":
        assert evidence.leaves is not None
        middle = quantile(evidence, 0.5, query.bounds).value
        values = evidence.leaves.value
        sides = [mean(evidence.restricted(side)) for side in (values <= middle, values < middle)]
        found = min(sides, key=lambda side: abs(side.value - 0.5))
    else:
        found = estimate(query, evidence, warn=False)
    low, high = found.interval
    if low == high or found.value == math.inf:
        return 0.0
    tolerance = max(atol or 0.0, (rtol or 0.0) * abs(found.value))
    return (high - low) / 2 / tolerance if tolerance else math.inf


def mean(evidence: Evidence, bounds: tuple[float, float] = _UNIT_RANGE) -> Estimate:
    """The mean of an outcome within `bounds`, as a ratio to the weight that the condition left."""
    total = evidence.total if evidence.total[GIVEN] > 0 else evidence.raw
    weight = total[GIVEN] + total[OPEN]
    value, undecided = float(total[SUM] / weight), float(total[OPEN] / weight)
    if evidence.exact:
        return Estimate(value, 0.0, (value, value), value, value, 0.0)
    lower, upper = _certain_bounds(evidence, bounds)
    value = min(max(value, lower), upper)
    if not evidence.sampled:
        return Estimate(value, math.nan, (lower, upper), lower, upper, undecided)

    units = evidence.units
    parts = evidence.deviations(units[:, SUM] - value * (units[:, GIVEN] + units[:, OPEN])) / weight
    stderr, below, above = _spread(parts)
    least = _ROUNDING * abs(value)
    stderr, below, above = max(stderr, least), max(below, 2 * least), max(above, 2 * least)

    low, high = bounds
    reach = high - low if math.isfinite(high - low) else max(1.0, abs(value))
    up, down = (_unseen(evidence, bound, reach) / float(weight) for bound in bounds)
    if stderr == 0 and up == down == 0:
        up = down = reach / evidence.size
    notes: tuple[str, ...] = ()
    if max(up, down) > stderr / 2:
        stderr, above, below = max(stderr, up, down), max(above, 3.7 * up), max(below, 3.7 * down)
        notes = ("Few paths, or none, showed the rarer outcome, so the error bar is a rough one.",)
    if undecided:
        # The open paths may end anywhere, and so may those that their own error leaves in doubt.
        opened = _spread(evidence.deviations(units[:, OPEN]) / weight)[2]
        above += max(high, 0.0) * (undecided + opened)
        below -= min(low, 0.0) * (undecided + opened)
    interval = (max(value - below, lower), min(value + above, upper))
    return Estimate(value, stderr, interval, lower, upper, undecided, notes)


def _unseen(evidence: Evidence, bound: float, reach: float) -> float:
    """What one unseen path could add, if too few paths ended away from `bound` to tell; else 0."""
    if not math.isfinite(bound):
        return 0.0
    given = evidence.gains[:, GIVEN]
    hits = np.abs(evidence.gains[:, SUM] - bound * given)
    hits = hits[hits > 1e-12 * abs(bound) * given]
    count, path = effective_count(hits), evidence.unsure / evidence.size * reach
    if evidence.steered and len(hits):
        # Steering evens out what paths can add, so an unseen one is much like the largest seen.
        return float(min(path, hits.max()) * (count < _FEW_HITS / 2))
    # A proposal that forces a rare outcome yields many light hits, and misses the heavy ones.
    forced = hits.sum() < 0.01 * path and count < min(0.07 * len(hits), 100)
    return path * (count < _FEW_HITS or forced)


def _certain_bounds(evidence: Evidence, bounds: tuple[float, float]) -> tuple[float, float]:
    sure, unsure = evidence.sure, evidence.unsure
    low, high = (float((sure[SUM] + unsure * end) / (sure[GIVEN] + unsure)) for end in bounds)
    return max(low, bounds[0]), min(high, bounds[1])


def _spread(parts: np.ndarray) -> tuple[float, float, float]:
    """The standard error that `parts` make up, and a 95% interval's reach below and above.

    Student's t, with Satterthwaite's degrees of freedom, reaches further on the side of the skew.
    """
    scale = np.abs(parts).max(initial=0.0)
    if not 0 < scale < math.inf:
        return float(scale), float(scale), float(scale)
    parts = parts / scale
    squares = np.square(parts)
    variance = squares.sum()
    freedom = min(3 * variance**2 / np.square(squares).sum(), max(len(parts) - 1, 1))
    t = special.stdtrit(freedom, 0.975)
    skew = (squares * parts).sum() / variance**1.5 * (2 * t * t + 1) / 6
    stderr = float(scale * math.sqrt(variance))
    # The spread of t itself allows for a variance that comes from few repeats.
    widened = stderr * math.sqrt(max(freedom, 6) / (max(freedom, 6) - 2))
    return widened, stderr * float(t + max(-skew, 0)), stderr * float(t + max(skew, 0))


def _infinite(evidence: Evidence, bounds: tuple[float, float]) -> Estimate:
    raw = evidence.raw
    note = f"The outcome is never with probability {raw[NEVER] / (raw[GIVEN] + raw[OPEN]):.3g}"
    if raw[GIVEN] - raw[NEVER] > 1e-12 * raw[GIVEN]:
        note += f". Without that, the mean is {raw[SUM] / (raw[GIVEN] - raw[NEVER]):.4g}"
    note += ". To get a finite mean, cap it with min(…) or add a condition; or ask for the median."
    # Any path that the model can take proves the mean infinite.
    undecided = float(raw[OPEN] / (raw[GIVEN] + raw[OPEN]))
    return Estimate(math.inf, 0.0, (math.inf, math.inf), math.inf, math.inf, undecided, (note,))


def quantile(evidence: Evidence, level: float, bounds: tuple[float, float]) -> Estimate:
    """The least outcome whose cdf reaches `level`, with the cdf's error mapped onto it."""
    leaves = evidence.leaves
    assert leaves is not None
    order = leaves.value.argsort()
    values = np.concatenate([leaves.value[order], [bounds[1]]])
    weight = evidence.total[GIVEN] + evidence.total[OPEN]
    cdf = leaves.weight[order].cumsum() / weight
    top = cdf[-1] if len(cdf) and evidence.total[OPEN] == 0 else math.inf

    def at(levels: np.ndarray | float, cdf: np.ndarray = cdf) -> np.ndarray:
        return values[np.searchsorted(cdf, np.minimum(levels, top) - 1e-12)]

    value, undecided = float(at(level)), float(evidence.total[OPEN] / weight)
    if evidence.exact:
        return Estimate(value, 0.0, (value, value), value, value, 0.0)
    sure = (leaves.weight * leaves.certain)[order].cumsum() / (
        evidence.sure[GIVEN] + evidence.unsure
    )
    unsure = evidence.unsure / (evidence.sure[GIVEN] + evidence.unsure)
    lower = float(at(level - unsure, sure)) if level > unsure else bounds[0]
    upper = float(values[np.searchsorted(sure, level - 1e-12)])
    if lower == upper:
        return Estimate(lower, 0.0, (lower, lower), lower, lower, undecided)
    if not evidence.sampled:
        return Estimate(lower, math.nan, (lower, upper), lower, upper, undecided)

    sides = [
        mean(evidence.restricted(side)) for side in (leaves.value <= value, leaves.value < value)
    ]
    side = min(sides, key=lambda side: abs(side.value - level))
    error = side.stderr
    below, above = side.interval[1] - side.value, side.value - side.interval[0]
    low = float(at(level - below)) if level > below else bounds[0]
    high = float(at(level + above)) if level + above < 1 else bounds[1]
    shaken = at((level + error * special.ndtri(np.linspace(0.005, 0.995, 100))).clip(0, 1))
    finite = np.isfinite(shaken)
    stderr = float(shaken.std()) if finite.all() else math.inf if finite.any() else 0.0
    stderr = max(stderr, _ROUNDING * (abs(value) if 0 < abs(value) < math.inf else 1))
    return Estimate(value, stderr, (max(low, lower), min(high, upper)), lower, upper, undecided)
