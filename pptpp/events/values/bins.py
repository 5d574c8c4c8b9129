"""Bins of a number as marks, and the order of marks."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pptpp.errors import Error

_EDGE = r"-?\d+(?:\.\d+)?"
_BIN = re.compile(rf"<{_EDGE}|(?:>=|(?={_EDGE}-))({_EDGE})(?:-{_EDGE})?")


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


def is_bin(mark: str) -> bool:
    """Whether a mark is named as a bin is."""
    return bool(_BIN.fullmatch(mark))


def mark_order(mark: str) -> tuple[float, str]:
    """The key that sorts bins by their lower edges, and any other marks after them as text."""
    found = _BIN.fullmatch(mark)
    return float(found[1] or "-inf") if found else np.inf, mark


def sort_marks(marks: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct marks in order, and the index into them of each of `marks`.

    >>> sort_marks([">=10", "2-10", "<-1", "2-10", "-1-2"])
    (['<-1', '-1-2', '2-10', '>=10'], array([3, 2, 0, 2, 1]))
    """
    names = sorted(set(marks), key=mark_order)
    index = {name: at for at, name in enumerate(names)}
    return names, np.array([index[mark] for mark in marks], dtype=np.int64)
