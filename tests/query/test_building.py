from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pptpp
from pptpp.query import E, N, P, T, X, end, every, marks, median, never, parse, quantile, tau
from tests.query.random_queries import seeded

BUILT = {
    "τ(a) < τ({b, c})": tau("a") < tau({"c", "b"}),
    "τ(a) >= 3 and τ(a) <= 8 and X[1] = b": (np.int64(3) <= tau("a"))
    & (tau("a") <= 8)
    & (X[1] == "b"),
    "not (X[2] != a or X[2..6] in ~c)": ~((X[2] != "a") | X[2:6].isin(~marks("c"))),
    "T(a then b, 2 after c) - T(end) > 90min": (
        T(marks("a").then("b").nth(2).after("c")) - T(end) > timedelta(minutes=90)
    ),
    'P(N(*, 2h) = 1 | τ("7") < never)': P((N(~marks(), "2h") == 1).given(tau(7) < never)),
    "E[min(N(a, before b), 5) | N(a) > N(b, 3)]": (
        E[N("a", before="b").cap(5).given(N("a") > N("b", 3))]
    ),
    "median(T(a))": median(T("a")),
    "quantile(τ(a), 0.9)": quantile(tau("a"), 0.9),
    "X[3]": X[3],
    "every a is followed by b with no c between within 1d": (
        every("a", followed_by="b", between_none_of="c", within="1d")
    ),
}


@pytest.mark.parametrize("text", BUILT)
def test_operators_build_the_tree_of_the_text(text):
    assert str(BUILT[text]) == text
    assert BUILT[text].node in (parse(text), parse(text).subject)


@seeded(100)
@given(st.text())
def test_any_mark_is_safe(name):
    built = (tau(name) < 3) | (X[1] == name)
    assert parse(str(built)).subject == built.node


@pytest.mark.parametrize(
    "slip",
    [
        lambda: (tau("a") < 3) and (tau("b") < 3),
        lambda: not tau("a") < 3,
        lambda: 3 <= tau("a") <= 8,
        lambda: tau("a") < 3 & tau("b") < 3,
        lambda: X[1] in {"a", "b"},
        lambda: X[1] in ["a", "b"],
        lambda: X[0],
        lambda: X[2:],
        lambda: tau("a") - "b",
        lambda: T("a") < "soon",
        lambda: T("a") < float("nan"),
        lambda: P(tau("a")),
        lambda: marks("a").nth(2).then("b"),
    ],
)
def test_slips_are_refused(slip):
    with pytest.raises(pptpp.Error):
        slip()


def test_a_built_query_is_checked_like_text():
    with pytest.raises(pptpp.Error, match=r"T\(a\) < 3\n +\^ a time needs a unit"):
        pptpp.explain(T("a") < 3)
