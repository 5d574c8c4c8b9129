import numpy as np
import pandas as pd
import pytest

from pptpp import Error, Log, read_log
from pptpp.events import history_log
from pptpp.events.watching.lapses import with_own_lapses
from tests.events.sample import ROWS, frame, rows


def random_log(dated, **options):
    random = np.random.default_rng(0)
    time = random.uniform(0, 1000, 300)
    time = pd.to_datetime(time * 1e5 + 1.7e9, unit="s") if dated else time
    events = {"case": random.integers(30, size=300), "time": time}
    return read_log(pd.DataFrame(events | {"mark": random.choice(list("abc"), 300)}), **options)


@pytest.mark.parametrize("dated", [False, True])
def test_a_log_survives_its_frame_and_an_event_at_now_is_in_the_history(dated):
    log = random_log(dated)
    table = log.to_frame()
    np.testing.assert_array_equal(read_log(table).time, log.time)
    third = table.groupby("case").nth(2).set_index("case").time
    assert list(log.cut(log.elapsed(third)).lengths) == [3] * 30
    assert len(log.cut(log.elapsed()).mark) == 300


def test_elapsed_and_cut():
    cases = {1: [(1, "open"), (3, "close")], 2: [(2, "open"), (6, "close")], 3: [(9, "open")]}
    log = read_log(cases, closing="close", until=20)
    assert list(log.elapsed()) == [19, 18, 11]
    np.testing.assert_array_equal(log.elapsed(pd.Series({2: 5, 8: 1})), [np.nan, 3, np.nan])
    past = log.cut(log.elapsed("4"))
    assert list(past.lengths) == [2, 1, 0]
    assert (list(past.finished), list(past.watched)) == ([True, False, False], [2, 2, 0])


def test_take_and_select():
    log = read_log(frame())
    assert rows(log.select(["007", 7])) == ROWS[6:] + ROWS[:3]
    assert rows(log.take([-2])) == rows(log.take(log.ids == "NA")) == ROWS[3:6]
    assert rows(log.take([])) == []
    with pytest.raises(Error, match=r'no case "na"\. Did you mean "NA"'):
        log.select("na")


def test_from_arrays_sorts_the_marks():
    log = Log.from_arrays([0, 2], [0, 1], ["z", "a"], [1.0, 2.0], opens_with_event=False)
    assert (log.marks, rows(log)) == (("a", "z"), [("1", 1, "z"), ("1", 2, "a")])


def test_from_arrays_takes_text_as_marks_and_checks_the_indices():
    assert rows(Log.from_arrays([2], [0, 1], "ba")) == [("0", "b"), ("0", "a")]
    for mark, message in [([0, 2], "indices"), ([0, -1], "indices"), ([0], "that long")]:
        with pytest.raises(Error, match=message):
            Log.from_arrays([2], mark, "ba")


@pytest.mark.parametrize("scale", [1, 60, 1e4, 1e-4])
def test_the_resolution_scales_with_the_times(scale):
    times = np.array([0.1, 0.3, 0.1 + 0.2, 0.6, 1.3]) * scale
    log = read_log([[(time, "a") for time in times]])
    assert log.resolution == pytest.approx(0.1 * scale, rel=1e-9)
    assert log.gaps[2] == 0


def test_the_resolution_of_dates_and_of_a_log_without_ties():
    assert read_log(frame()).resolution == pytest.approx(1 / 3600)
    assert read_log(frame().assign(time=frame().time.dt.date)).resolution == 24
    assert random_log(False).resolution == 0


def test_displays_keep_marks_as_text():
    page = read_log([[(0, "<b>x</b>")]])._repr_html_()
    assert "&lt;b&gt;x" in page and "<b>x" not in page


def test_a_split_by_case_is_a_seeded_partition():
    log = random_log(False)
    parts = log.split((0.6, 0.2, 0.2), seed=1)
    assert [len(part) for part in parts] == [18, 6, 6]
    assert sorted(row for part in parts for row in rows(part)) == sorted(rows(log))
    assert list(log.split(seed=1)[1].ids) == list(parts[2].ids) != list(log.split(seed=2)[1].ids)
    assert [len(part) for part in log.take([0, 1]).split((0.99, 0.01))] == [1, 1]
    with pytest.raises(Error, match="add up to 1"):
        log.split((0.5, 0.2))


@pytest.mark.parametrize("closing", [None, "c"])
def test_a_split_by_time_gives_what_an_export_would_have_shown(closing):
    log = random_log(False, closing=closing)
    table = log.to_frame()
    export = read_log(table[table.time <= 150], until=150, closing=closing)
    past, later = log.split_at(150)
    assert rows(past) == rows(export)
    past = with_own_lapses(past)  # as `fit` does
    np.testing.assert_array_equal(past.finished, export.finished)
    np.testing.assert_array_equal(past.watched, export.watched)
    assert len(later) == 30 - len(past) > 0 and later.origin.min() > 150


@pytest.mark.parametrize("starts", [[0], [0, 0, 3], [0, 10, 85]])
def test_the_parts_of_long_streams_score_each_event_after_since_once(starts):
    cases = [[(start + at // 2, "tick") for at in range(200)] for start in starts]
    log = read_log(cases, since=20, until="last")
    train, rest = log.split_at(60)
    parts = (train, *rest.split_at(80))
    times = log.to_frame()["time"]
    for part, span in zip(parts, [(20, 60), (61, 80), (81, 200)], strict=True):
        assert (part.lengths - part.unwatched).sum() == times.between(*span).sum()
        assert len(part.mark) == (times <= span[1]).sum()


@pytest.mark.parametrize("start", [None, 0])
@pytest.mark.parametrize("size", [2, 7, 1000])
def test_windows_hold_every_gap_and_the_last_silence_once(start, size):
    log = random_log(False, case=False, start=start, until=1200)
    windows = log.windows(size)

    def scored(part):
        opening = part.offsets[:-1] if start is None else []
        return np.delete(part.gaps, opening), np.delete(part.mark, opening)

    np.testing.assert_allclose(scored(windows), scored(log), atol=1e-9)
    assert windows.lengths.max() == min(size, 300)
    assert windows.watched.sum() == pytest.approx(log.watched[0])
    assert len(set(windows.ids)) == len(windows)


def test_a_history_of_numbers_dates_or_marks():
    log = history_log([(2, "open"), (3.5, 7)], now=6, unit="h")
    assert (list(log.time), log.watched[0], log.marks) == ([0, 1.5], 4, ("7", "open"))
    log = history_log([(2, "open")], opens_with_event=False)
    assert (list(log.time), log.watched[0], log.finished[0]) == ([2], 2, False)
    dates = [("2025-01-01 10:00", "open"), (pd.Timestamp("2025-01-01 11:00"), "close")]
    log = history_log(dates, now="2025-01-01 13:00", unit="min", closing=["close"])
    assert (list(log.time), log.finished[0]) == ([0, 60], True)
    assert history_log("to be").to_frame()["mark"].tolist() == list("to be")
    assert history_log(None, now=3).watched[0] == 3


@pytest.mark.parametrize(
    ("history", "now", "message"),
    [
        ([(2, "a"), (1, "b")], None, "not in order of time: event 2"),
        ([(0, "a"), (float("nan"), "b")], None, "Event 2 .* not a time"),
        ([(-1, "a")], None, "start at 0"),
        ([(0, "a"), (5, "b")], 4, "before the history's last event"),
        ([(0, "a"), "b"], None, "Event 2 .* a pair"),
        ([(0, None)], None, "no mark"),
        ([("open", 0)], None, 'cannot read "open"'),
        (["a"], 1, "no times"),
        ([("2025-01-01", "a")], None, "plain numbers"),
        ([], -1, "before the case's start"),
    ],
)
def test_a_faulty_history(history, now, message):
    with pytest.raises(Error, match=message):
        history_log(history, now)
