import numpy as np
import pandas as pd
import pytest

from pptpp import Error, inspect, read_log
from tests.exports import FIRST, KEPT, export, tickets, with_dropouts

FEW = {"a_day": 15}


@pytest.mark.parametrize("closing", [None, "close"])
@pytest.mark.parametrize("kind", KEPT)
@pytest.mark.parametrize("seed", range(3))
def test_each_window_is_told_from_the_others(kind, closing, seed):
    frame = export(kind, seed=seed, **FEW)
    log = read_log(frame, closing=closing)
    cases = frame.groupby(frame["case"].astype(str))["mark"]
    assert list(log.finished) == list(cases.last()[log.ids] == "close")
    headless = (cases.first()[log.ids] != "open").to_numpy()
    assert (np.isinf(log.watch.begin) != headless).sum() <= 0.02 * headless.sum()
    facts = inspect(log).facts
    assert ("since" in facts) == kind.startswith("active")
    assert ("selection" in facts) == kind.startswith("opened")


def test_weights_make_up_for_the_cases_that_were_left_out():
    log = read_log(export("opened and closed between two dates"))
    short = log.last < 30 * 24
    # With a steady rate, a case of d days had the chance 1 - d/60 to be exported.
    truth = 1 / (1 - log.last[short] / 24 / 60)
    assert log.watch.weight[short] == pytest.approx(truth, rel=0.1)


def test_since_makes_history_of_the_waits_that_began_before_it():
    cases = [[(0, "a"), (4, "a"), (6, "a"), (7, "a")], [(5, "a"), (9, "a")], [(1, "a")]]
    assert read_log(cases, since=5).unwatched.tolist() == [3, 0, 2]
    with pytest.raises(Error, match="no event after that"):
        read_log(cases, since=10)


def test_cases_that_are_abandoned_finish_by_their_silence():
    frame = tickets(**FEW).query("opens >= -200 and day <= 60")
    frame = frame[(frame["mark"] != "close") | (frame["case"] % 3 > 0)]
    log = read_log(frame[["case", "time", "mark"]])
    waiting = np.array(log.marks)[log.last_mark] == "assign"
    silence = (log.elapsed() - log.last)[waiting] / 24
    # A third never close, so after s days 2 exp(-s/15) / (1 + 2 exp(-s/15)) still will: 5% at 55.
    assert log.finished[waiting][silence > 65].all()
    assert not log.finished[waiting][silence < 45].any()
    assert read_log(frame[["case", "time", "mark"]], finished=True).finished.all()


def two_events(start, end, until=np.inf):
    rows = {"case": [*range(len(start))] * 2, "time": [*start, *end]}
    frame = pd.DataFrame(rows | {"mark": ["open"] * len(start) + ["close"] * len(start)})
    return frame[frame["time"] <= until]


@pytest.mark.parametrize("shape", [0.7, 1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_slow_cases_are_not_taken_for_finished(shape, seed):
    rng = np.random.default_rng(seed)
    start = rng.uniform(0, 30, 1200)
    log = read_log(two_events(start, start + 100 * rng.weibull(shape, 1200), until=30))
    assert list(log.finished) == list(log.lengths == 2)


@pytest.mark.parametrize("ending", ["by a deadline", "in the last week", "at each month's end"])
def test_a_whole_log_whose_endings_follow_the_calendar_is_left_alone(ending):
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 54, 900)
    end = {"by a deadline": rng.uniform(start, 90), "in the last week": rng.uniform(80, 87, 900)}
    watch = read_log(two_events(start, end.get(ending, np.ceil(start / 30) * 30))).watch
    assert (watch.weight == 1).all() and not watch.begin.any()


def test_a_reopened_case_is_open():
    cases = [[(0, "open"), (1, "close"), (2, "open")], [(0, "open"), (3, "close")]]
    assert read_log(cases, closing="close").finished.tolist() == [False, True]


def test_a_closing_mark_with_two_spellings_must_be_named_in_both():
    cases = [[(0, "open"), (1, "close")], [(0, "open"), (3, "Close")]]
    with pytest.raises(Error, match='also has "Close"'):
        read_log(cases, closing="close")
    assert read_log(cases, closing=["close", "Close"]).finished.all()


def test_a_column_a_series_and_a_mark_end_each_watch_alike():
    frame = with_dropouts(**FEW)
    events = frame[frame["mark"] != "lost"]
    by_column = read_log(events, closing="close", until="Seen")
    plain = events.drop(columns="seen")
    by_series = read_log(plain, closing="close", until=events.groupby("case")["seen"].first())
    by_mark = read_log(frame.drop(columns="seen"), closing="close", until="lost")
    for log in (by_series, by_mark):
        assert log.marks == by_column.marks == ("assign", "close", "open")
        np.testing.assert_array_equal(log.watched, by_column.watched)
    with pytest.raises(Error, match='give until="lost"'):
        read_log(frame, closing="close", until="seen")
    with pytest.raises(Error, match="no time for case"):
        read_log(plain, closing="close", until={by_mark.ids[0]: FIRST + pd.Timedelta(days=999)})


def test_every_part_of_a_log_keeps_its_now():
    log = read_log(export("still open", **FEW))
    early = log.origin < np.sort(log.origin)[5]
    np.testing.assert_array_equal(log.take(early).elapsed(), log.elapsed()[early])
    stopped = read_log(export("still open", **FEW), until="last")
    np.testing.assert_array_equal(stopped.elapsed(), stopped.last)


@pytest.mark.parametrize("days", [[365], [365, 3650], [10]])
def test_a_mistyped_date_is_refused_with_its_row(days):
    frame = export("still open", **FEW)
    frame.loc[[1500, 1600][: len(days)], "time"] = frame["time"].max() + pd.to_timedelta(days, "D")
    with pytest.raises(Error, match=r"row 1500: case .*long after the rest"):
        read_log(frame)
    assert read_log(frame, until="2040-01-01").until == np.datetime64("2040-01-01")
