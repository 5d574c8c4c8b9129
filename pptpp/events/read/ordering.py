"""Rows in any order become cases in order of id, each with its events in order of time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def sort_ids(ids: pa.Array) -> np.ndarray:
    """The order of ids: shorter first, so that 2 comes before 10, and then as text."""
    keys = pa.table({"length": pc.binary_length(ids), "id": ids})
    return pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]).to_numpy()


def sort_events(
    case: np.ndarray, time: np.ndarray | None
) -> tuple[np.ndarray | slice, np.ndarray, bool]:
    """The order of rows by case and time, their cases in it, and whether the file ran newest first.

    Equal times keep the file's order, or its reverse if the file ran newest first.

    >>> sort_events(np.array([0, 0, 0]), np.array([2.0, 1.0, 1.0]))
    (array([2, 1, 0]), array([0, 0, 0]), True)
    """
    order, grouped = _by_case(case)
    if time is None:
        return order, grouped, False
    ordered = time[order]
    rises, falls = _steps(ordered, grouped[1:] == grouped[:-1])
    newest_first = falls > rises
    if not rises and not falls:
        # Every case is one long tie, so only the order of the cases shows the file's direction.
        up, down = _steps(time, True)
        newest_first = down > 1 and not up
    if newest_first:
        order = len(case) - 1 - np.arange(len(case))[_by_case(case[::-1])[0]]
        ordered = time[order]
    if rises if newest_first else falls:
        order = np.arange(len(case))[order][np.lexsort((ordered, grouped))]
    return order, grouped, newest_first


def steps_within(case: np.ndarray, time: np.ndarray) -> tuple[int, int]:
    """How often time rises, and how often it falls, from one row of a case to its next."""
    order, grouped = _by_case(case)
    return _steps(time[order], grouped[1:] == grouped[:-1])


def _steps(time: np.ndarray, counted: np.ndarray | bool) -> tuple[int, int]:
    rises = np.count_nonzero((time[1:] > time[:-1]) & counted)
    return int(rises), int(np.count_nonzero((time[1:] < time[:-1]) & counted))


def _by_case(case: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray]:
    """The stable order of rows by case, and their cases in that order."""
    if (case[1:] >= case[:-1]).all():
        return slice(None), case
    from scipy.sparse import csc_array

    # Transposing a matrix with one entry for each event is a stable counting sort by case, which
    # is ten times faster than argsort.
    rows = np.arange(len(case) + 1, dtype=np.int32)
    matrix = csc_array((np.ones(len(case), dtype=bool), case, rows)).tocsr()
    cases = np.arange(matrix.shape[0], dtype=np.int32)
    return matrix.indices, np.repeat(cases, np.diff(matrix.indptr))
