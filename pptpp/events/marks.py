"""Marks that are made and not just read: bins of a number, and one pool for the rare."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pptpp.errors import Error, quoted
from pptpp.events.log import Log


def bin_numbers(numbers: np.ndarray, bins: Sequence[float]) -> tuple[np.ndarray, list[str]]:
    """Each number's bin, -1 for NaN, and the bins' names. A bin includes its lower edge.

    >>> bin_numbers(np.array([1.0, 2.0, 3.5]), [2, 3])
    (array([0, 1, 2]), ['<2', '2-3', '>=3'])
    """
    try:
        edges = np.array(bins, dtype=np.float64)
    except (TypeError, ValueError):
        edges = np.zeros(0)
    if edges.ndim != 1 or not edges.size or not (np.diff(edges) > 0).all() or np.isnan(edges).any():
        raise Error(f"bins must be a list of rising edges, such as [2, 3, 4], and not {bins!r}.")
    shown = [np.format_float_positional(edge, trim="-") for edge in edges]
    names = [f"<{shown[0]}", *(f"{a}-{b}" for a, b in pairwise(shown)), f">={shown[-1]}"]
    return np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, side="right")), names


def spelling(text: str) -> str:
    """What is left of a mark or a level without its capitals, accents, blanks and hyphens."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    kept = (c for c in letters if not (c.isspace() or c in "_-" or unicodedata.combining(c)))
    return "".join(kept) or text


def pool_marks(log: Log, pool: int | Sequence[str]) -> Log:
    """Replace by `Log.POOL` the marks seen fewer than `pool` times, or those that it names."""
    if isinstance(pool, int | np.integer):
        counts = np.bincount(log.mark, minlength=len(log.marks))
        rare = {name for name, count in zip(log.marks, counts, strict=True) if count < pool}
    elif isinstance(pool, list | tuple | set):
        rare = {str(name) for name in pool} & set(log.marks)
    else:
        raise Error(f"pool must be a whole number or a list of marks, and not {quoted(str(pool))}.")
    rare -= {*log.closing, Log.POOL}
    if not rare:
        return log
    renamed = [Log.POOL if name in rare else name for name in log.marks]
    names, index = np.unique(np.array(renamed, dtype=object), return_inverse=True)
    pooled = tuple(sorted({*log.pooled, *rare}))
    return replace(log, mark=index[log.mark], marks=tuple(names), pooled=pooled)
