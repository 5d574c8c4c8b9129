import pandas as pd
import pytest

from pptpp import Error, read_log
from tests.events.sample import ROWS, frame, rows

INCIDENTS = pd.DataFrame(
    {
        "number": ["I1", "I1", "I2", "I2", "I3", "I3"],
        "incident_state": ["New", "Closed"] * 3,
        "updated_at": pd.date_range("2025-03-03", periods=6, freq="5h"),
    }
)


@pytest.mark.parametrize("person", ["caller_id", "customer"])
def test_a_person_with_several_numbered_cases_is_not_taken_for_the_case(person):
    incidents = INCIDENTS.assign(**{person: list("aaaabb")})
    with pytest.raises(Error, match=f'holds the case, among "number", "{person}"'):
        read_log(incidents, mark="incident_state")


def test_a_column_that_never_changes_within_a_case_is_neither_its_mark_nor_its_time():
    incidents = INCIDENTS.assign(team=list("abcabc"), category=list("xxyyxx"))
    with pytest.raises(Error, match=r'"category" never changes.*"incident_state", "team"'):
        read_log(incidents, case="number")
    assert read_log(incidents, case="number", mark="category").marks == ("x", "y")
    with pytest.raises(Error, match=r'"date" never changes.*"updated_at"'):
        read_log(INCIDENTS.assign(date="2025-03-01"), case="number", mark="incident_state")


def test_a_mark_may_first_change_far_down():
    late = {"case": [*range(1500)] * 2, "time": range(3000), "status": ["a"] * 1500 + ["b"] * 1500}
    late["case"][1], late["team"] = 0, ["x", "y"] * 1500
    assert read_log(pd.DataFrame(late)).marks == ("a", "b")


def test_sessions_that_are_numbered_for_each_user():
    visits = pd.DataFrame({"user": list("aabba"), "session": [1, 1, 1, 2, 2], "time": range(5)})
    with pytest.raises(Error, match=r'case=\["user", "session"\]'):
        read_log(visits, mark=False)
    log = read_log(visits, case=["user", "session"])
    assert dict(zip(log.ids, log.lengths, strict=True)) == {"a/1": 2, "a/2": 1, "b/1": 1, "b/2": 1}
    assert len(read_log(visits.assign(session=[1, 1, 2, 3, 4]), mark=False)) == 4
    slashed = pd.DataFrame({"a": ["x/y", "x"], "b": ["z", "y/z"], "time": 0})
    assert len(read_log(slashed, case=["a", "b"])) == 2


def split(**spellings):
    events = frame()
    return events.drop(columns="time").assign(
        **{name: events["time"].dt.strftime(spelling) for name, spelling in spellings.items()}
    )


@pytest.mark.parametrize(
    "spellings",
    [
        {"date": "%Y%m%d", "time": "%H%M%S"},
        {"Date": "%Y%m%d", "Time": "%H:%M:%S"},
        {"date": "%m/%d/%Y 12:00:00 AM", "time": "%I:%M:%S %p"},
        {"order_date": "%d.%m.%Y", "order_time": "%H:%M:%S"},
        {"date": "%Y-%m-%d", "hour": "%H", "minute": "%M", "second": "%S"},
        {"year": "%Y", "month": "%m", "day": "%d", "time": "%H:%M:%S.%f"},
        {"day": "%d", "month": "%b", "year": "%Y", "hour": "%H", "min": "%M", "sec": "%S"},
    ],
)
def test_a_time_in_several_columns(spellings, write):
    path = write(split(**spellings).to_csv(index=False))
    numbers = pd.read_csv(path, dtype={"case": str}, keep_default_na=False)
    assert rows(read_log(path)) == rows(read_log(numbers)) == ROWS


def test_a_time_of_day_is_not_dropped_without_a_question():
    events = split(date="%Y-%m-%d", seen="%H:%M:%S")
    with pytest.raises(Error, match=r'time=\["date", "seen"\]'):
        read_log(events)
    assert rows(read_log(events, time=["date", "seen"])) == ROWS
    assert read_log(events.rename(columns={"seen": "duration"})).time[1] == 0


def test_a_whole_time_is_preferred_to_its_parts():
    events = split(year="%Y", month="%m", day="%d")
    events["ts"] = (frame()["time"] - pd.Timestamp(0)).dt.total_seconds()
    assert list(read_log(events).time) == list(read_log(frame()).time)


def test_marks_that_print_alike_are_one():
    assert read_log([[(0, "open\u00a0ticket"), (1, "open ticket")]]).marks == ("open ticket",)


def test_the_kinds_of_attributes():
    events = frame().assign(article=157, amount=["1"] * 6 + ["ask Kim"])
    log = read_log(events, attributes={"article": "category", "amount": float})
    assert list(log.attributes["article"]) == ["157"] * 3
    assert list(pd.isna(log.attributes["amount"])) == [False, False, True]
    assert log.provenance.options["attributes"] == {"article": "category", "amount": "number"}
    with pytest.raises(Error, match='"number" or "category"'):
        read_log(events, attributes={"article": "code"})
