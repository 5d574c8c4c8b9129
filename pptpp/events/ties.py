"""Gaps between events, and the tick of the clock that makes some of them ties."""

import numpy as np

_DAY = 86_400_000_000


def gaps(time: np.ndarray, offsets: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The time before each event, [events]. Mere rounding, as in 0.1 + 0.2 - 0.3, is a tie."""
    gap, lengths = np.diff(time, prepend=0.0), np.diff(offsets)
    first = offsets[:-1][lengths > 0]
    gap[first] = time[first]
    if origin.dtype.kind != "M":
        gap[gap <= 2 * np.spacing(np.repeat(np.abs(origin), lengths) + time)] = 0.0
    return gap


def tick_of_dates(moments: np.ndarray) -> float:
    """The longest step, up to a day, on which all of `moments` fall, in microseconds."""
    return float(np.gcd.reduce(moments.view(np.int64), initial=_DAY))


def tick_of_numbers(gaps: np.ndarray, origin: np.ndarray) -> float:
    """The step on which the shortest gaps fall, or the shortest gap if they fall on none."""
    positive = gaps[gaps > 0]
    if not positive.size:
        positive = np.diff(np.unique(origin))
    if not positive.size:
        return 1.0
    shortest = np.unique(positive)[:64]
    shortest = shortest[shortest < 1000.5 * shortest[0]]
    for parts in range(1, 61):
        steps = shortest / shortest[0] * parts
        if np.abs(steps - np.rint(steps)).max() < 1e-3:
            return float(shortest[0] / parts)
    return float(shortest[0])
