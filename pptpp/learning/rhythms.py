"""Whether a log follows the week or the day.

Where it does not, a network that reads the calendar learns noise from it: a thousand cases are then
a few dozen for each weekday and hour.
"""

import numpy as np
import pandas as pd
from scipy import stats

from pptpp.events import Log

_DAY = 86400.0
_ACCIDENT = 1e-3
# A log of some weeks holds one more of some weekdays, so only a larger surplus of events counts.
_SURPLUS = 1.2
_EVENTS, _MARKS = 100_000, 20


def follows_calendar(log: Log, clock: np.ndarray, hours: bool) -> bool:
    """Whether the weekday or the hour bears on how many events come, on their marks, or on the
    wait and the mark that follow, by χ² tests. `clock` is each event's local time in seconds,
    and `hours` is whether it has times of day.
    """
    last = np.append(np.diff(log.case) > 0, True)
    wait = pd.Series(np.append(log.gaps[1:], 0.0)).mask(last)
    quartile = np.ceil(4 * wait.groupby(log.mark).rank(pct=True)).fillna(0).to_numpy()
    common = np.bincount(log.mark).argsort()[::-1].argsort().clip(max=_MARKS)[log.mark]
    following = np.where(last, -1, np.roll(common, -1))
    some = slice(None, None, 1 + len(clock) // _EVENTS)
    for length, slots in [(_DAY, 7), (_DAY / 8, 8)][: 1 + hours]:
        slot = (clock[some] // length % slots).astype(int)
        counts = np.bincount(slot, minlength=slots)
        uneven = counts.max() > _SURPLUS * counts.mean()
        if uneven and stats.chisquare(counts).pvalue < _ACCIDENT:
            return True
        for outcome in (common, quartile, following):
            table = stats.contingency.crosstab(slot, outcome[some]).count
            if stats.chi2_contingency(table).pvalue < _ACCIDENT:
                return True
    return False
