import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pptpp
from pptpp.query import compile_query, parse, read_queries
from tests.query.random_queries import FIELDS, queries, seeded

MARKS = ["a", "b", "c", "escalate"]


def compiled(text, **model):
    return compile_query(
        text, MARKS, **{"unit": "h", "timed": True, "ends": True, "fields": FIELDS} | model
    )


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ('P( tau("a") ≤ 3 )', "τ(a) <= 3"),
        ("X[1] ∈ {a,b,} or X[2] ≠ a", "X[1] in {a, b} or X[2] != a"),
        ("not τ(a)==1 and τ(b)=2 or τ(c)=3", "(not τ(a) = 1 and τ(b) = 2) or τ(c) = 3"),
        ("(T(b)-T(a)) <= 1.5 h", "T(b) - T(a) <= 1.5h"),
        ("τ((c after b) after (a, 2))", "τ(c after b after a, 2)"),
        ("τ(a) < 3  # why\r\n  and N(b,\n 4) > 1;", "τ(a) < 3 and N(b, 4) > 1"),
        ("quantile(T(a) | τ(a) < 3, .5)", "median(T(a) | τ(a) < 3)"),
        ("N(min, before T then every) > N(h)", "N(min, before T then every) > N(h)"),
        ("every by followed by with", "every by is followed by with"),
        ('X[1] = "#;" or X[1] = "\\u00e9"', 'X[1] = "#;" or X[1] = é'),
        ("τ(ending after android) < τ(input)", "τ(ending after android) < τ(input)"),
    ],
)
def test_spellings(typed, plain):
    assert str(parse(typed)) == plain


@pytest.mark.parametrize(
    ("text", "place", "words", "model"),
    [
        ("τ(escalte) < τ(a)", "escalte", 'Did you mean "escalate"?', {}),
        ("P(τ(a) < 3", "(", "Add the missing )", {}),
        ("τ(a) < 3h", "3h", "Did you mean its time, T(a)?", {}),
        ("T(a) < 3", "3", "needs a unit", {}),
        ("T(a) < 3h", "3h", "Write 3t", {"unit": None}),
        ("T(a) < 3t", "T(a)", "has no time", {"timed": False}),
        ("τ(end) < 3", "end", "do not end", {"ends": False}),
        ("N(a) < 3", "N(a)", "needs a window", {"ends": False}),
        ("τ(a) < N(b)", "N(b)", "Compare τ with τ", {}),
        ("τ(ER Triage) < 3", "Triage", "goes in quotes", {}),
        ("T(>=3) < 1h", ">=3", 'put it in quotes: ">=3"', {}),
        ("τ({a, 2-3}) < 4", "2-3", 'put it in quotes: "2-3"', {}),
        ("X[1] = end", "end", 'put it in quotes: "end"', {}),
        ("τ(a) < 3 && τ(b) < 3", "&&", 'Did you mean "and"?', {}),
        ("T(a) < 3 hours", "hours", 'Did you mean "h"?', {}),
        ("let a = {b}; τ(a) < 3", "a", "would hide", {}),
        ("X[0] = a", "0", "1 or more", {}),
        ("E[X[1]]", "X[1]", "has no mean", {}),
        ("τ(a) <= 2000000", "2000000", "limit of 1,000,000", {}),
        ("scope case; X[1]", "X[1]", "says scope case", {"scope": "future"}),
    ],
)
def test_errors_point_at_the_place(text, place, words, model):
    with pytest.raises(pptpp.Error) as caught:
        compiled(text, **model)
    line, message = str(caught.value).split("\n")
    assert line == text
    assert "".join(c for c, under in zip(line, message, strict=False) if under == "^") == place
    assert words in message


def test_an_impossible_condition_is_pointed_at():
    error = compiled("P(X[1] = a | τ(b) = 0)").condition_error()
    assert str(error).split("\n")[1].startswith(" " * 13 + "^" * 8 + " this condition")


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "τ(a) < 3" + ")" * 5000,
        "not " * 5000 + "τ(a) < 3",
        "τ(" + "~" * 5000 + "a) < 3",
        "τ(" + "a after " * 1000 + "a) < 3",
        "τ(" + "a then " * 100 + "a) < 3",
        " or ".join(["X[1] = a"] * 300),
        " or ".join(["X[1] = a"] * 10_000),
        "#" * 2_000_000,
    ],
    ids=len,
)
def test_limits(text):
    with pytest.raises(pptpp.Error, match="limit of"):
        compiled(text)


def test_queries_just_within_the_limits_run():
    deep = "τ(a) < 3"
    for level in range(24):
        deep = f"not (X[{level + 1}] != b and {deep})"
    for text in [deep, " or ".join(f"X[{k}] = a" for k in range(1, 201)), "X[1000000] = a"]:
        graph = compiled(text).graph
        node, _ = graph.follow([0], [0.0], True)
        assert graph.decided[node]


def _compiles_or_complains(text):
    with contextlib.suppress(pptpp.Error):
        query = parse(text)
        assert parse(str(query)) == query
        compiled(text)


PIECES = "τ( T( N( X[ E[ P( min( median( quantile( ( ) ] { } , | ~ * a b end never then after"
PIECES += ' before not and or in let scope case = < >= - .. 0 1 2.5 1e999 3h ; : every by " # \\'
PIECES += " sum( max( coalesce( total( date( do( rate( case. .x [x> + / at if 2mo 1bd 2026-03-31"


@seeded(300)
@given(st.text() | st.lists(st.sampled_from([*PIECES.split(), "\n"])).map(" ".join))
def test_random_text_gives_no_traceback(text):
    _compiles_or_complains(text)


@seeded(300)
@given(
    queries() | queries(fields=True, dated=True),
    st.floats(0, 1),
    st.integers(0, 6),
    st.sampled_from(["", *PIECES.split()]),
)
def test_a_damaged_query_gives_no_traceback(query, where, cut, piece):
    text = str(query)
    at = int(where * len(text))
    _compiles_or_complains(text[:at] + piece + text[at + cut :])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_in_a_query_file(tmp_path, encoding):
    (tmp_path / "q.pq").write_bytes('one: X[1] = "fermé"'.encode(encoding))
    assert "fermé" in str(read_queries(tmp_path / "q.pq")["one"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_query_file(tmp_path, encoding):
    path = tmp_path / "desk.pq"
    lines = ["# Desk", "let s = {a, b}", "let typo = {z}", "early:", "  τ(s) < 3", "scope case"]
    path.write_bytes("\r\n".join([*lines, '"P 2": X[2]', "τ(typo) = 1"]).encode(encoding))
    found = read_queries(path)
    assert {name: str(query) for name, query in found.items()} == {
        "early": "let s = {a, b}; τ(s) < 3",
        "P 2": "scope case; X[2]",
        "τ(typo) = 1": "scope case; let typo = {z}; τ(typo) = 1",
    }
    assert [compiled(found[name]).scope for name in ("early", "P 2")] == ["future", "case"]
    with pytest.raises(pptpp.Error, match=r"desk.pq, line 3:\nlet typo = \{z\}\n {12}\^ "):
        compiled(found["τ(typo) = 1"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("q: X[1]\nq: X[2]", 'already a query called "q"'),
        ("q: X[1]\nscope case", "Move it up"),
        ("q: τ(a < 3\nr: X[1]", "line 1"),
        ("# nothing", "holds no query"),
        (None, "Cannot read"),
    ],
)
def test_faults_in_a_file(tmp_path, content, words):
    if content:
        (tmp_path / "q.pq").write_text(content, encoding="utf-8")
    with pytest.raises(pptpp.Error, match=words):
        read_queries(tmp_path / "q.pq")
