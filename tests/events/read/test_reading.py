import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pptpp import Error, read_log
from tests.events.sample import ROWS, frame, rows


def test_ids_are_text(write):
    log = read_log(write("case,time,mark\nNA,1,a\nnull,1,NA\n007,1,07\n7,1,7\n"))
    assert sorted(log.ids) == ["007", "7", "NA", "null"]
    assert log.marks == ("07", "7", "NA", "a")


def test_ties_keep_the_order_of_the_file():
    events = [(1, "c"), (1, "a"), (1, "b"), (1.001, "a")]
    log = read_log([events])
    assert list(log.to_frame()["mark"]) == list("caba")
    assert log.resolution == pytest.approx(0.001)


def test_an_event_at_time_zero_is_an_event():
    log = read_log([[(0, "a"), (2, "b")]], start=0)
    assert (list(log.lengths), list(log.gaps), log.opens_with_event) == ([2], [0, 2], False)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 4)), max_size=20), st.randoms())
def test_the_order_of_rows_does_not_matter(events, random):
    events = [("a", 0), ("a", 5), *events]
    ordered = [(case, time, f"m{n}") for n, (case, time) in enumerate(sorted(events))]
    interleaved = sorted(ordered, key=lambda row: row[1])
    for given_rows in (ordered, ordered[::-1], interleaved, interleaved[::-1]):
        assert rows(read_log(given_rows)) == ordered
    random.shuffle(interleaved)
    shuffled = rows(read_log(interleaved))
    assert [row[:2] for row in shuffled] == [row[:2] for row in ordered]
    assert sorted(shuffled) == sorted(ordered)


def test_columns_are_named_where_they_cannot_be_told():
    odd = frame().set_axis(["who", "whence", "what"], axis="columns")
    with pytest.raises(Error, match=r'holds the mark, among "who", "what".*--mark-column'):
        read_log(odd)
    with pytest.raises(Error, match="holds the case"):
        read_log(odd, mark="what")
    assert rows(read_log(odd, case="WHO", mark="what")) == ROWS
    assert len(read_log(odd, case=False, mark="what")) == 1
    with pytest.raises(Error, match=r'no column "wat" for the mark\. Did you mean "what"'):
        read_log(odd, case="who", mark="wat")


@pytest.mark.parametrize(
    ("extra", "role"),
    [({"case": "user_id", "copy": "customer_id"}, "case"), ({"time": "a", "copy": "b"}, "time")],
)
def test_two_equal_candidates_are_not_guessed_between(extra, role):
    with pytest.raises(Error, match=f"holds the {role}"):
        read_log(frame().assign(copy=frame()[role]).rename(columns=extra))


def test_row_numbers_are_neither_case_nor_mark():
    numbered = frame().rename(columns={"case": "ticket", "mark": "status"})
    assert rows(read_log(numbered.assign(id=range(7), event_id=range(7)))) == ROWS


def test_marks_alone():
    with pytest.raises(Error, match="time=False"):
        read_log(frame()[["case", "mark"]])
    log = read_log(frame(), time=False)
    assert rows(log) == [(case, mark) for case, _, mark in ROWS]
    assert (log.time, log.resolution) == (None, 0)


@pytest.mark.parametrize("source", [[list("a b")], list("a b")])
def test_a_blank_is_a_mark_in_a_list_of_marks_alone(source):
    assert read_log(source).to_frame()["mark"].tolist() == ["a", " ", "b"]
    with pytest.raises(Error, match="event 2: there is no mark"):
        read_log([["a", "", "b"]])


def test_bad_rows_are_dropped_and_counted_on_request(write):
    path = write("case,time,mark,age\n1,,x,1\n1,1,a,2\n,,,\n2,soon,y,3\n1,2,,4\n1,3,b,5\n1,4,b,6\n")
    log = read_log(path, drop_bad_rows=True, attributes=["age"])
    assert rows(log) == [("1", 1, "a", 2), ("1", 3, "b", 2), ("1", 4, "b", 2)]
    assert (log.dropped, log.marks, len(log)) == (3, ("a", "b"), 1)


CASES = [[(1, "open"), (3, "close")], [(2, "open"), (6, "reply")]]


@pytest.mark.parametrize(
    ("options", "finished", "watched", "can_end"),
    [
        ({}, [True, True], [2, 4], True),
        ({"until": 10}, [False, False], [9, 8], True),
        ({"until": "10", "closing": "close"}, [True, False], [2, 8], True),
        ({"closing": ["reply"]}, [False, True], [5, 4], True),
        ({"until": "last"}, [False, False], [2, 4], False),
        ({"until": "last", "closing": "close"}, [True, False], [2, 4], True),
        ({"start": 0}, [True, True], [3, 6], True),
        ({"start": 0, "until": 6}, [False, False], [6, 6], False),
        ({"start": 0, "until": 10, "closing": "close"}, [True, False], [3, 10], True),
    ],
)
def test_how_cases_were_watched(options, finished, watched, can_end):
    log = read_log(CASES, **options)
    assert (list(log.finished), list(log.watched), log.can_end) == (finished, watched, can_end)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": 5}, 'case "1" has an event after that, at 6'),
        ({"start": 1.5}, 'case "0" has an event before that'),
        ({"closing": "closed"}, 'Did you mean "close"'),
        ({"unit": "hours"}, "not a unit"),
        ({"time_format": "dd/mm/yyyy"}, "strptime"),
        ({"bins": [3, 2]}, "not a number"),
        ({"pool": "rare"}, "whole number"),
        ({"attributes": ["age"]}, 'no column "age"'),
    ],
)
def test_options_that_do_not_fit_the_log(options, message):
    with pytest.raises(Error, match=message):
        read_log(CASES, **options)


@pytest.mark.parametrize("spelt", ["{} €", "{}\u00a0€", "${}", "{}%"])
def test_an_attribute_may_have_a_currency_or_per_cent_sign(spelt):
    table = {"case": ["a", "b"], "time": [0, 1], "mark": ["x", "x"]}
    prices = [spelt.format("10,60"), spelt.format("7,5")]
    log = read_log(pd.DataFrame(table | {"price": prices}), attributes="price")
    assert list(log.attributes["price"]) == [10.6, 7.5]
    mixed = read_log(pd.DataFrame(table | {"price": [prices[0], "£3"]}), attributes="price")
    assert mixed.attributes["price"][1] == "£3"


def test_closing_marks_joined_by_a_comma_are_refused():
    with pytest.raises(Error, match="with spaces between"):
        read_log([[(0, "a"), (1, "b")]], closing="a,b")


def test_attributes_are_those_of_the_first_event():
    extra = {
        "Age": ["40,5", "41", "42", None, "70", "71", "n/a"],
        "priority": ["low", "high", "high", "high", "low", "low", None],
        "zip": ["01234", "", "", "98765", "", "", "55555"],
        "future": 1,
    }
    log = read_log(frame().assign(**extra)[::-1], attributes=["age", "priority", "zip"])
    assert list(log.attributes) == ["age", "priority", "zip"]
    np.testing.assert_array_equal(log.attributes["age"], [40.5, np.nan, np.nan])
    assert list(log.attributes["priority"]) == ["low", "high", None]
    assert list(log.attributes["zip"]) == ["01234", "98765", "55555"]


def test_a_word_among_numbers_does_not_make_them_categories():
    ages = read_log(frame().assign(age=["1"] * 6 + ["Unknown"]), attributes="age").attributes["age"]
    np.testing.assert_array_equal(ages, [1, 1, np.nan])
    with pytest.raises(Error, match=r'row 6.*"about 9" is not'):
        read_log(frame().assign(age=["1"] * 6 + ["about 9"]), attributes="age")


def test_bins_and_a_stream():
    quakes = pd.DataFrame({"time": [1, 2, 3, 4], "size": [1.9, 2.0, 3.5, 2.5]})
    log = read_log(quakes, mark="size", bins=[2, 3.5])
    assert list(log.to_frame()["mark"]) == ["<2", "2-3.5", ">=3.5", "2-3.5"]
    assert (len(log), log.can_end, log.until) == (1, False, "last")
    with pytest.raises(Error, match="rising edges"):
        read_log(quakes, mark="size", bins=[3, 2])


def test_rare_marks_are_pooled_but_closing_ones_are_not():
    log = read_log(frame(), pool=3, closing="close")
    assert log.pooled == ("escalate", "reply, first")
    assert list(log.to_frame()["mark"][:3]) == ["Öffnen", "(other)", "close"]
    assert read_log(frame(), pool=log.pooled).marks == log.marks


def test_reading_loads_no_torch_and_its_options_load_no_pandas():
    program = (
        "import sys, pptpp.cli.log_options; assert 'pandas' not in sys.modules;"
        "import pptpp; pptpp.inspect([[(0, 'a')]]); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_an_id_that_first_repeats_far_down_is_the_case(write):
    content = "id,time,mark\n" + "".join(f"{n % 1500},{n},a\n" for n in range(3000))
    assert len(read_log(write(content))) == 1500


def test_a_first_event_is_never_taken_for_the_header(write):
    assert list(read_log(write("2024-03-01\n2024-03-02\n2024-03-05\n")).time) == [0, 24, 96]
    path = write("7,0.5,a\n7,1.5,b\n")
    log = read_log(path, case="column 1", time="column 2", mark="column 3")
    assert rows(log) == [("7", 0.5, "a"), ("7", 1.5, "b")]


def test_dates_and_datetimes_in_one_column_keep_their_hours():
    times = [pd.Timestamp("2024-03-01").date(), pd.Timestamp("2024-03-01 09:00")]
    assert list(read_log([[(time, "a") for time in times]]).time) == [0, 9]


def test_an_export_of_open_cases_needs_no_closing_mark():
    log = read_log([[(0, "O_CANCELLED"), (1, "16")]], closing=["A_CANCELLED", "6"])
    assert (log.finished[0], log.until) == (False, None)


def test_periods_and_intervals_from_pandas():
    days = pd.period_range("2024-01-01", periods=2, freq="D")
    log = read_log(pd.DataFrame({"time": days, "mark": pd.cut([1, 3], [0, 2, 4])}))
    assert (list(log.time), log.marks) == ([0, 24], ("(0, 2]", "(2, 4]"))
