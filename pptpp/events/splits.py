"""Parts of a log for training and testing: by case, by calendar time, and into windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pptpp.errors import Error
from pptpp.events import clock
from pptpp.events.log import Log


def by_case(log: Log, fractions: Sequence[float], seed: int) -> tuple[Log, ...]:
    """See `Log.split`."""
    shares = np.atleast_1d(np.asarray(fractions, dtype=np.float64))
    if not (shares > 0).all() or abs(shares.sum() - 1) > 1e-6:
        raise Error(f"The shares of a split must be positive and add up to 1, unlike {fractions}.")
    if len(log) < len(shares):
        raise Error(
            f"{len(shares)} parts need as many cases, and the log has {len(log)}. "
            "Cut a long stream into cases first, with log.windows(events)."
        )
    sizes = np.maximum(np.diff(np.rint(np.cumsum(shares) * len(log)), prepend=0), 1).astype(int)
    while sizes.sum() > len(log):
        sizes[sizes.argmax()] -= 1
    shuffled = np.random.default_rng(seed).permutation(len(log))
    return tuple(log.take(np.sort(part)) for part in np.split(shuffled, np.cumsum(sizes)[:-1]))


def by_time(log: Log, moment: Any) -> tuple[Log, Log]:
    """See `Log.split_at`.

    That a case had no later event is itself knowledge of the future, so an earlier case counts as
    finished only if it had had a closing mark. The likelihood learns other endings from silence.
    """
    if log.time is None:
        raise Error("This log has no times, so it can only be split by case.")
    cut = clock.moments(log, [moment], "The time of the split")[0]
    elapsed = clock.since(cut, log.origin, log.unit)
    begun = elapsed >= 0
    if not begun.any():
        first = clock.written(log, log.origin.min())
        raise Error(f"No case had started by {moment}: the first starts at {first}.")
    horizon = np.where(log.finished, elapsed, np.minimum(elapsed, log.watched))
    past = log.take(begun).cut(horizon[begun])
    until = (
        cut if log.until is None else "last" if isinstance(log.until, str) else min(cut, log.until)
    )
    return replace(past, until=until), log.take(~begun)


def windows(log: Log, events: int) -> Log:
    """See `Log.windows`.

    Every gap is scored exactly once. Where cases open with an event, a window opens with the last
    event of the window before it; otherwise it starts at the time of that event.
    """
    overlap = int(log.opens_with_event and log.time is not None)
    if events < 1 + overlap:
        raise Error(f"A window needs at least {1 + overlap} events, and {events} were asked for.")
    stride = events - overlap
    counts = np.maximum(-(-(log.lengths - overlap) // stride), 1)
    case = np.repeat(np.arange(len(log)), counts)
    number = np.arange(len(case)) - np.repeat(np.cumsum(counts) - counts, counts)
    first = log.offsets[case] + number * stride
    lengths = np.minimum(first + events, log.offsets[case + 1]) - first
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], lengths)
    shift = np.zeros(len(case))
    if log.time is not None:
        shift[number > 0] = log.time[first[number > 0] - 1 + overlap]
    names = zip(log.ids[case], number + 1, counts[case], strict=True)
    final = number == counts[case] - 1
    cut = replace(
        log,
        ids=np.array([f"{name}/{k}" if n > 1 else name for name, k, n in names], dtype=object),
        offsets=offsets,
        mark=log.mark[rows],
        time=None if log.time is None else log.time[rows] - np.repeat(shift, lengths),
        origin=clock.at(log, case, shift),
        utc_offset=None if log.utc_offset is None else log.utc_offset[case],
        finished=log.finished[case] & final,
        until="last" if (counts > 1).any() else log.until,
        attributes={name: values[case] for name, values in log.attributes.items()},
    )
    return replace(cut, watched=np.where(final, log.watched[case] - shift, cut.last))
