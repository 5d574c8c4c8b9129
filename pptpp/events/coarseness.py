"""Whether a log's clock is so coarse that its rounding must be part of a model."""

import numpy as np

from pptpp.events import clock, ties
from pptpp.events.log import Log
from pptpp.units import SECONDS

_HOUR, _DAY = 3_600_000_000, 86_400_000_000
# A clock finer than an hour is coarse if the median gap is at most this many ticks: a deadline on a
# tick is then off by 5% or more.
_FEW_TICKS = 10
# Round numbers are taken for a clock only in this many gaps, of this many different lengths.
_ENOUGH_GAPS, _ENOUGH_LENGTHS = 100, 3


def coarse_tick(log: Log) -> float:
    """The tick of the log's clock, in its unit, if that is coarse; else 0."""
    if log.time is None or not (gaps := log.scored_gaps).any():
        return 0.0
    if log.dated:
        moments = clock.at(log, log.case, log.time).view(np.int64)
        apart = moments - moments[0]
        step = ties.tick_of_dates(apart)
        if log.utc_offset is not None and np.isin(apart % _DAY, [0, _HOUR, _DAY - _HOUR]).all():
            step = _DAY  # midnights, some of them in summer time
        tick = step / clock.ticks_in(log.unit)
        if step >= _HOUR:
            return tick
    else:
        tick = ties.tick_of_numbers(gaps, log.origin)
    ticks = gaps / tick
    if len(gaps) < _ENOUGH_GAPS or len(np.unique(ticks.round())) < _ENOUGH_LENGTHS:
        return 0.0
    hourly = log.unit is not None and tick * SECONDS[log.unit] >= 0.999 * SECONDS["h"]
    whole = np.abs(ticks - ticks.round()).max() < 1e-3
    return tick if whole and (hourly or np.median(ticks[ticks > 0]) <= _FEW_TICKS) else 0.0
