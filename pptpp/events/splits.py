"""Which cases and events go where, when a log is dealt into parts or cut into windows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pptpp.errors import Error

# Among this many events of a case, the one wait that spans a given time hardly counts.
_LONG = 50
_FEW = 20


class Windows(NamedTuple):
    """For each window: its case, its number in that case from 0, its first event and its length."""

    case: np.ndarray
    number: np.ndarray
    first: np.ndarray
    lengths: np.ndarray


def deal(cases: int, fractions: Sequence[float], seed: int) -> list[np.ndarray]:
    """The sorted indices of the cases in each part."""
    shares = np.atleast_1d(np.asarray(fractions, dtype=np.float64))
    if not (shares > 0).all() or abs(shares.sum() - 1) > 1e-6:
        raise Error(f"The shares of a split must be positive and add up to 1, unlike {fractions}.")
    if cases < len(shares):
        raise Error(
            f"{len(shares)} parts need as many cases, and the log has {cases}. "
            "Cut a long stream into cases first, with log.windows(events)."
        )
    sizes = np.maximum(np.diff(np.rint(np.cumsum(shares) * cases), prepend=0), 1).astype(int)
    while sizes.sum() > cases:
        sizes[sizes.argmax()] -= 1
    shuffled = np.random.default_rng(seed).permutation(cases)
    return [np.sort(part) for part in np.split(shuffled, np.cumsum(sizes)[:-1])]


def are_streams(lengths: np.ndarray) -> bool:
    """Whether cases of these lengths are one sequence, or long ones."""
    return len(lengths) == 1 or bool(lengths.sum() >= _LONG * len(lengths))


def streams_go_on(lengths: np.ndarray, earlier: np.ndarray, begun: np.ndarray) -> bool:
    """Whether what follows a split is the rest of a few cases, or mostly that of long ones.

    `earlier` counts each case's events up to the split, by which some had `begun`.
    """
    if len(lengths) < _FEW:
        return are_streams(lengths) or bool(begun.all())
    later = lengths - earlier
    return are_streams(lengths) and bool(later[begun].sum() > later[~begun].sum())


def windows(offsets: np.ndarray, events: int, overlap: int) -> Windows:
    """Windows of at most `events` events, each sharing `overlap` with the one before it."""
    if events < 1 + overlap:
        raise Error(f"A window needs at least {1 + overlap} events, and {events} were asked for.")
    stride = events - overlap
    counts = np.maximum(-(-(np.diff(offsets) - overlap) // stride), 1)
    case = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(case)) - np.repeat(np.cumsum(counts) - counts, counts)
    first = offsets[case] + number * stride
    return Windows(case, number, first, np.minimum(first + events, offsets[case + 1]) - first)
