"""The grid on which a number was recorded, and the bins of its histogram."""

import math

import numpy as np

# Steps are tried in this order, times each power of ten from the largest down.
_MULTIPLES = (5.0, 2.5, 2.0, 1.0)
# A grid must hold this share of the values; the others are scored at its nearest point.
_ON_GRID = 0.995
# Beyond the first digit in which values differ, a grid is sought for this many more. Numbers that
# lie on none get the second many.
_SOUGHT, _DIGITS = 10, 6
# A float64 counts whole numbers exactly up to here, with room for the tails.
_MOST_POINTS = 2.0**49
# The most bins at evenly spaced quantiles, and the most values with a bin of their own.
_EVEN, _COMMON = 40, 48
# Towards either end, each bin holds this many times fewer values than the one before.
_THINNING = 1.7
# A tail has this many bins, each half its scale wide, and its scale comes from this many values.
_TAIL_BINS, _EXTREMES = 12, 20


def step_of(values: np.ndarray) -> float:
    """The coarsest round number of which nearly all `values` are multiples.

    >>> step_of(np.array([11.77, 12.0, -0.5])), step_of(np.array([0.0, 1500, 2000, 7500]))
    (0.01, 500.0)
    """
    sizes, counts = np.unique(np.abs(values[values != 0]), return_counts=True)
    if not len(sizes):
        return 1.0
    small = sizes[counts.cumsum().searchsorted(0.01 * counts.sum())]
    top = math.floor(math.log10(min(small, np.ptp(sizes) or small)))
    finest = math.ceil(math.log10(sizes[-1] / _MOST_POINTS))
    # Decimals that passed through float32 are off by its rounding.
    single = sizes[-1] < 1e7 and (sizes == sizes.astype(np.float32)).all()
    # A few distinct values are multiples of much by chance, as 20 and 60 are of 20.
    for power in range(top if len(sizes) > 2 else min(top, 0), max(top - _SOUGHT, finest - 1), -1):
        for multiple in _MULTIPLES if len(sizes) > 2 else (1.0,):
            points = sizes / (step := float(f"{multiple}e{power}"))
            slack = np.clip((1e-7 if single else 1e-15) * points, 1e-6, 0.05)
            on = np.abs(points - points.round()) <= slack
            if min(on.mean() + 0.05, counts @ on / counts.sum()) >= _ON_GRID:
                return step
    return float(f"1e{max(top - _DIGITS, finest)}")


def binned(points: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of bins for the grid `points`, and counts [rows, bins] by each point's `row`.

    Each side has a tail that falls exponentially, with the weight of half a value, and then an
    empty bin as wide as all the values' range.
    """
    rows = int(row.max()) + 1
    inner = _inner_edges(points, row)
    at = inner.searchsorted(points, "right") - 1
    counts = np.bincount(row * (len(inner) - 1) + at, minlength=rows * (len(inner) - 1))
    (up, high), (down, low) = _tail(points, row, rows), _tail(-points, row, rows)
    edges = np.concatenate([1 - down[::-1], inner, up])
    return edges, np.hstack([low[:, ::-1], counts.reshape(rows, -1), high])


def _inner_edges(points: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Edges from the least point to just past the greatest."""
    size, sizes = len(points), np.bincount(row)
    distinct, which, counts = np.unique(points, return_inverse=True, return_counts=True)
    # A rare mark with values of its own gets more bins than its share.
    total = np.bincount(which, sizes[row] ** -0.5).cumsum()
    even = int(np.clip(size**0.5 / 2, 2, _EVEN))
    ends = _THINNING ** -np.arange(1.0, 40) / even
    ends = ends[ends * size >= 3]
    levels = np.concatenate([np.arange(even) / even, ends, 1 - ends])
    found = [distinct[total.searchsorted(levels * total[-1])], [distinct[-1] + 1, 0, 1]]
    for own in (points[row == each] for each in range(min(len(sizes), 8))):
        found.append([own.min(), own.max() + 1])
    edges = np.unique(np.concatenate(found).clip(distinct[0], distinct[-1] + 1))
    for split in (_common, _voids, _lopsided, _lopsided):
        edges = np.union1d(edges, split(edges, distinct, counts))
    return edges


def _common(edges: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The edges around the values that are far commoner than others in their bins, such as 0."""
    at = edges.searchsorted(distinct, "right") - 1
    due = (np.bincount(at, counts, len(edges) - 1) / np.diff(edges))[at]
    often = (counts >= max(3, 0.001 * counts.sum())) & (counts > 1.2 * due + 3 * due**0.5)
    common = distinct[often][np.argsort(-counts[often], kind="stable")[:_COMMON]]
    return np.concatenate([common, common + 1])


def _voids(edges: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The edges around empty stretches that are too wide to be chance in an even bin."""
    at = edges.searchsorted(distinct[:-1] + 1, "right") - 1
    inside = np.bincount(edges.searchsorted(distinct, "right") - 1, counts, len(edges) - 1)[at]
    share = (np.minimum(distinct[1:], edges[at + 1]) - distinct[:-1] - 1) / np.diff(edges)[at]
    chance = inside * (1 - share) ** np.maximum(inside - 1, 0)
    wide = np.flatnonzero((share > 0.5) & (chance < 0.01))
    return np.concatenate([distinct[wide] + 1, distinct[wide + 1]])


def _lopsided(edges: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The means of the bins whose even spread would move the mean by a tenth of its error."""
    at = edges.searchsorted(distinct, "right") - 1
    sizes, sums = (np.bincount(at, each, len(edges) - 1) for each in (counts, counts * distinct))
    error = np.sqrt(counts @ (distinct - sums.sum() / sizes.sum()) ** 2)
    moved = np.abs(sizes * (edges[:-1] + edges[1:] - 1) / 2 - sums) > 0.1 * error
    return np.floor(sums[moved & (sizes > 1)] / sizes[moved & (sizes > 1)]) + 1


def _tail(points: np.ndarray, row: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The upper edges of the bins above all `points`, and their counts by row.

    There is no tail above a greatest value that recurs, as a rating's does, and none crosses 0.
    """
    extreme = np.argsort(points)[-_EXTREMES:]
    top = points[extreme]
    scale = np.median(top - top[0]) / math.log(2) * (top[-min(3, len(top))] < top[-1])
    reach = np.arange(_TAIL_BINS + 1) / 2
    edges = top[-1] + 1 + np.rint(reach * scale)
    edges = edges.clip(max=max(top[-1] + 1, 0)) if top[-1] <= 0 else edges
    wide = np.diff(edges) > 0
    weights = np.append(-np.diff(np.exp(-reach))[wide] / 2, 0.0)
    shares = np.bincount(row[extreme], minlength=rows) / len(extreme)
    far = edges[-1] + top[-1] - points.min() + 1
    return np.append(edges[1:][wide], far), np.outer(shares, weights)
