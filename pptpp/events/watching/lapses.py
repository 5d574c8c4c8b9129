"""After which marks cases end, and how long a silence shows that one has.

Each event begins a wait, which the case's next event ends or the end of watching cuts short. With
H the Nelson–Aalen cumulative hazard of the waits after a mark, a case that has been silent for s
will be seen to go on with probability 1 − exp(H(s) − H(∞)). The mark's *lapse* is the least s at
which that is below 5%. It is infinite unless the longest waits show that some cases never go on.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pptpp.events.log import Log

# The key of the lapse of every mark that has none of its own.
OTHERS = ""
_RUNNING = 0.05
# Waits show that cases end if mere slowness would give their like less often than this.
_ACCIDENT = 0.01
# The hazard of the longest waits is taken from this many; a mark with fewer waits is rare.
_TAIL = 10
# Of a hazard that has died away, over this share falls in the first quarter of the longest wait.
_EARLY = 0.6
# Gaps have stopped before the watch did if a silence is this many times as long as any.
_OUTLASTS = 1.2
# Lapses are learnt from about this many events, and for this many marks one by one.
_EVENTS, _MARKS = 300_000, 200


def find_lapses(log: Log) -> dict[str, float]:
    """The lapse of each mark, in the log's unit. A closing mark has none."""
    log = log.take(np.arange(0, len(log), math.ceil(len(log.mark) / _EVENTS) or 1))
    log = log.take(log.lengths > 0)
    last = log.offsets[1:] - 1
    wait, resumed = np.append(log.gaps[1:], 0.0), np.ones(len(log.mark), dtype=bool)
    known_over = log.finished & (log.watch.lapses is None)
    wait[last], resumed[last] = np.where(known_over, np.inf, log.watch.end - log.last), False
    counts = np.bincount(log.mark, minlength=len(log.marks)) * ~np.isin(log.marks, log.closing)
    common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MARKS)]
    if counts[counts < _TAIL].sum() >= 5 * _TAIL:
        common = common[counts[common] >= _TAIL]
    groups = {log.marks[mark]: log.mark == mark for mark in common}
    counts[common] = 0
    if counts.any():
        groups[OTHERS] = counts[log.mark] > 0
    every_gap = np.sort(wait[resumed])
    return {mark: _lapse(wait[own], resumed[own], every_gap, log) for mark, own in groups.items()}


def lapse_of(lapses: Mapping[str, float], mark: str) -> float:
    """The silence after `mark` that finishes a case."""
    return lapses.get(mark, lapses.get(OTHERS, math.inf))


def lapsed(log: Log, lapses: Mapping[str, float]) -> Log:
    """`log`, in which a case is finished if it has been silent for the lapse of its last mark."""
    needed = np.array([*(lapse_of(lapses, mark) for mark in log.marks), math.inf])
    finished = log.watch.end - log.last >= needed[log.last_mark]
    return replace(log, watch=replace(log.watch, lapses=lapses)).with_finished(finished)


def with_own_lapses(log: Log) -> Log:
    """A log that knows of no ending, as the past of `split_at`, with those that it shows."""
    unknown = log.can_end and log.time is not None and not (log.closes or log.finished.any())
    return lapsed(log, find_lapses(log)) if unknown and len(log.mark) else log


def surely_over(log: Log) -> np.ndarray:
    """The finished cases, but for those after a mark whose gaps go on up to the watch's end.

    A lapse counts only the cases that go on within the watch, so a model learns those silences as
    silences. Learnt as endings, they would make it too sure that quiet customers have gone.
    """
    if log.watch.lapses is None or not log.finished.any():
        return log.finished
    followed = np.diff(log.case) == 0
    gap, silence = np.zeros((2, len(log.marks) + 1))
    np.maximum.at(gap, log.mark[:-1][followed], log.gaps[1:][followed])
    np.maximum.at(silence, log.last_mark, log.watch.end - log.last)
    return log.finished & (silence >= _OUTLASTS * gap)[log.last_mark]


def _lapse(wait: np.ndarray, resumed: np.ndarray, every_gap: np.ndarray, log: Log) -> float:
    """Where the user has said that cases may be open, it takes more to show that some are not."""
    gaps, silences = np.sort(wait[resumed]), wait[~resumed]
    if not gaps.any():
        # How many of these cases would have gone on by now, were this a mark like the others.
        due = every_gap.searchsorted(silences).sum() / max(len(every_gap), 1)
        ends = len(silences) and (due >= 5 or not (log.closes or log.watch.grace == 0))
    else:
        ends = _never_resume(wait, gaps[gaps > 0], log)
    if not ends:
        return math.inf
    to_come = np.cumsum(_hazard(wait, gaps)[::-1])[::-1]
    return float(gaps[to_come >= _RUNNING].max(initial=0.0))


def _hazard(wait: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The step of H at each of `gaps`: 1 / the number of waits that lasted so long."""
    return 1 / (len(wait) - np.sort(wait).searchsorted(gaps))


def _never_resume(wait: np.ndarray, gaps: np.ndarray, log: Log) -> bool:
    """Whether the waits show that some cases never go on, and are not merely slow.

    Time is counted in logs, in which even a power law has a steady hazard. The k longest gaps came
    in an exposure A, and then none came in the exposure B of the still longer silences. At one
    hazard that has the chance (A / (A + B))^k. It is also as good as an ending if the hazard k / A
    is below 1/2 and has died away: most of it fell in the first quarter of the longest wait, where
    slow cases at a steady rate have a quarter. A rare mark has too few gaps to show that. Where the
    log has closing marks, some silence must also be twice as long as any gap.
    """
    count, longest = min(len(gaps), _TAIL), gaps[-1]
    start = gaps[-count - 1] if len(gaps) > count else gaps[0] / 2
    tail = np.log(wait.clip(start, longest) / start).sum()
    beyond = np.log(wait.clip(longest) / longest).sum()
    stopped = beyond > 0 and (tail / (tail + beyond)) ** count < _ACCIDENT
    hazard = _hazard(wait, gaps)
    early = hazard[gaps <= wait.max() / 4].sum() > _EARLY * hazard.sum()
    faded = count < tail / 2 and (early or (count < _TAIL and len(wait) < len(log) / 10))
    return bool((stopped or faded) and (wait.max() > 2 * longest or not log.closes))
