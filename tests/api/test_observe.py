from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.api.observe import Record

CASE = [(0, "a"), (1, "c"), (1, "a"), (3, "b"), (7, "a")]
INF, OPEN = np.inf, None


def value(query, events=CASE, watched=None, **options):
    """On one case, which is finished unless it was `watched` up to some time."""
    marks, times = ["abcd".index(mark) for _, mark in events], [time for time, _ in events]
    log = pptpp.Log.from_arrays([len(events)], marks, list("abcd"), times, unit="h")
    if watched is not None:
        log = replace(log, finished=np.array([False]), watched=np.array([float(watched)]))
    (seen,) = pptpp.observe(log, query, **options)
    return OPEN if pd.isna(seen) else seen


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("τ(a, 2)", 3),
        ("τ(d)", INF),
        ("τ(a then b)", 4),
        ("τ(* then *, 2)", 3),
        ("τ(a after a)", 3),
        ("τ(a then c after a)", INF),
        ("τ(a, 2 after c)", 5),
        ("τ(end)", 5),
        ("T(c) - T(b)", -2),
        ("T(b) - T(d)", INF),
        ("min(T(d), 1d)", 24),
        ("N(a, 3)", 2),
        ("N(a, 60min)", 2),
        ("N(a, before end)", 2),
        ("N(~b, before d)", 4),
        ("X[2]", "c"),
        ("X[6]", INF),
        ("X[6] != a", False),
        ("T(c) = T(a, 2) and τ(c) < τ(a, 2)", True),
        ("τ(d) <= τ(d, 2) and not τ(d) < τ(d, 2)", True),
        ("E[T(b) | τ(c) < never]", 3),
        ("E[T(b) | τ(d) < never]", OPEN),
    ],
)
def test_the_definitions(query, expected):
    assert value(query) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("T(d) <= 9h", False),
        ("T(d) <= 10h", False),
        ("T(d) <= 11h", OPEN),
        ("τ(b) < τ(d)", True),
        ("τ(d, 2) <= 6", False),
        ("τ(a then d) <= 6", OPEN),
        ("τ(b then d) <= 6", False),
        ("N(a) >= 3", True),
        ("N(a)", OPEN),
        ("N(a, 10h)", 3),
        ("min(T(d), 8h)", 8),
        ("T(end) <= 8h", OPEN),
        ("T(end) <= 6h", False),
        ("T(d) - T(b) <= 5h", False),
        ("0h <= T(b) - T(d) <= 1h", False),
        ("τ(d) < never or X[1] = a", True),
        ("every a is followed by b", OPEN),
        ("every a is followed by b within 3h", False),
    ],
)
def test_an_unfinished_case(query, expected):
    assert value(query, watched=10) == expected


def test_now_and_scope():
    assert value("τ(a)", now=1) == 2
    assert value("T(a)", now=1) == 6
    assert value("T(a, 3)", now=1, scope="case") == 7
    assert (value("τ(end)", now=8), value("T(end)", now=8)) == (0, 0)
    assert value("τ(a)", now=-1) is OPEN
    assert value("T(d) <= 9h", watched=10, now=2) is OPEN


def test_a_dated_log_with_a_now_for_each_case():
    times = ["2025-01-01 09:10", "2025-01-01 10:10", "2025-01-02 09:00", "2025-01-02 10:01"]
    frame = pd.DataFrame({"case": list("xxyy"), "time": times, "mark": ["open", "close"] * 2})
    log = pptpp.read_log(frame)
    seen = pptpp.observe(log, "T(close) <= 1h")
    assert (seen.to_dict(), seen.mean()) == ({"x": True, "y": False}, 0.5)
    later = pptpp.observe(log, "T(close) <= 1min", now=pd.Series({"y": "2025-01-02 10:00"}))
    assert later.tolist() == [pd.NA, True]
    with pytest.raises(pptpp.Error, match=r'log has no mark "clos". Did you mean "close"\?'):
        pptpp.observe(log, "τ(clos)")


def test_when_each_case_decided():
    cases = [[(0, "a"), (2, "b")], [(0, "a"), (9, "b")], [(0, "a"), (1, "a")], [(0, "c")]]
    log = pptpp.read_log(cases, unit="h")
    log = replace(log, finished=np.array([True, True, True, False]))
    record = Record.of(log, "P(T(b) <= 4h | X[1] = a)")
    np.testing.assert_allclose(record.decided_at(), [2, 4, 1, 0], atol=1e-6)
    assert record.observed().given.tolist() == [True, True, True, False]
    assert np.isnan(Record.of(log, "τ(z)", other_marks=["z"]).decided_at()[3])
