from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from pptpp import Error, read_log
from pptpp.events.zones import local_origin
from tests.events.sample import ROWS, rows, text


def one_case(times, **options):
    return read_log(pd.DataFrame({"case": "x", "time": times, "mark": "a"}), **options)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.0000000",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y, %I:%M:%S\u202f%p",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%y %I.%M.%S.%f %p",
        "%d/%b/%y %H:%M:%S",
        "%A, %B %d, %Y at %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S",
        "%d%b%Y:%H:%M:%S",
        "%Y%m%d%H%M%S",
    ],
)
def test_spellings_of_dates(write, spelling):
    path = write(text(";", spelling))
    assert rows(read_log(path)) == ROWS
    assert rows(read_log(path, time_format=spelling)) == ROWS


def test_an_ambiguous_date_is_refused_until_a_row_or_the_user_settles_it():
    dates = ["03/04/2025 10:00", "03/05/2025 10:00"]
    with pytest.raises(Error, match=r'3 April or March 4.*--time-format.*"%d/%m/%Y"'):
        one_case(dates)
    assert one_case(dates, time_format="%d/%m/%Y").time[1] == 30 * 24
    assert one_case(dates, time_format="%m/%d/%Y").time[1] == 24
    assert one_case([*dates * 2000, "03/13/2025 10:00"]).time[-1] == 9 * 24


@pytest.mark.parametrize(
    "dates",
    [
        ["13/04/2025", "04/13/2025"],
        ["2025-04-03", "2025-04-04", "13/04/2025"],
        ["2025-04-03 10:00", "2025-04-03 25:00"],
        ["2025-04-03", "2025-02-30"],
    ],
)
def test_a_column_has_one_spelling(dates):
    with pytest.raises(Error, match=rf"row {len(dates) - 1}.*cannot read"):
        one_case(dates)


@pytest.mark.parametrize(
    "times",
    [
        ["2025-01-01T10:00+05:00", "2025-01-01T06:00Z"],
        ["2025-01-01 10:00:00+05", "2025-01-01 06:00:00+00"],
        ["1 Jan 2025 10:00 +0500", "1 Jan 2025 06:00 GMT"],
        [
            datetime(2025, 1, 1, 10, tzinfo=timezone(timedelta(hours=5))),
            datetime(2025, 1, 1, 6, tzinfo=UTC),
        ],
    ],
)
def test_offsets_are_honoured_and_the_local_hour_is_kept(times):
    log = one_case(times)
    assert list(log.time) == [0, 1]
    assert local_origin(log, None)[0] == np.datetime64("2025-01-01T10:00")


def test_a_zone_with_summer_time():
    times = pd.to_datetime(["2025-03-30 01:00", "2025-03-30 04:00"]).tz_localize("Europe/Paris")
    log = one_case(times)
    assert list(log.time) == [0, 2]
    assert local_origin(log, None)[0] == np.datetime64("2025-03-30T01:00")


def test_times_with_and_without_an_offset_do_not_mix():
    for times in (
        ["2025-01-01T10:00+05:00", "2025-01-01T06:00"],
        [datetime(2025, 1, 1), datetime(2025, 1, 2, tzinfo=UTC)],
    ):
        with pytest.raises(Error, match="with and without a UTC offset"):
            one_case(times)
    with pytest.raises(Error, match=r"now .* has no UTC offset"):
        one_case(["2025-01-01T10:00Z", "2025-01-01T19:00+05:00"]).elapsed("2025-01-02")
    with pytest.raises(Error, match=r"now .* has a UTC offset"):
        one_case(["2025-01-01T10:00"]).elapsed("2025-01-02T00:00Z")


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_counts_from_1970_keep_their_fractions(scale):
    times = [1700000000 * scale, 1700000000.5 if scale == 1 else 1700000000 * scale + scale // 2]
    log = one_case(times)
    assert log.gaps[1] * 3600 == pytest.approx(0.5, rel=1e-12)
    assert list(log.to_frame().time) == times
    assert log.elapsed("2023-11-14T23:13:20Z")[0] == 1
    assert log.elapsed(times[1])[0] == log.time[1]


def test_large_numbers_stay_plain_on_request():
    for options in ({"unit": "s"}, {"time_format": "number"}):
        log = one_case([1700000000.0, 1700000000.5], **options)
        assert (log.dated, log.gaps[1]) == (False, 0.5)


def test_spreadsheet_day_numbers_are_not_guessed():
    days = pd.DataFrame({"date": [45352.375, 45353.5]})
    with pytest.raises(Error, match='"number" or "excel"'):
        read_log(days)
    expected = [datetime(2024, 3, 1, 9), datetime(2024, 3, 2, 12)]
    assert list(read_log(days, time_format="excel").to_frame().time) == expected


@pytest.mark.parametrize(
    "numbers",
    [["0,5", "1234,5"], ["0,5", "1.234,5"], ["0.5", "1,234.5"], [" 0,5", "1 234,5"]],
)
def test_decimal_signs(numbers):
    assert list(one_case(numbers, start=0).time) == [0.5, 1234.5]


def test_an_ambiguous_comma_is_refused():
    with pytest.raises(Error, match="decimal="):
        one_case(["1", "1,250"])
    assert one_case(["1", "1,250"], decimal=",").time[1] == 0.25
    assert one_case(["1", "1,250"], decimal=".").time[1] == 1249
    with pytest.raises(Error, match="decimal sign"):
        one_case(["1,5", "2.5"])


def test_durations_and_units():
    assert list(one_case(["0:30", "26:15:00"], start=0).time) == [0.5, 26.25]
    assert list(one_case(pd.to_timedelta([0, 90], unit="min"), unit="min").time) == [0, 90]
    assert list(one_case(["2025-01-01", "2025-01-03"], unit="d").time) == [0, 2]
    assert one_case([1, 2]).unit is None


def test_now_in_the_logs_spelling_or_any_clear_one():
    log = one_case(["03/04/2025 10:00", "13/04/2025 10:00"])
    for now in ("05/04/2025 10:00", "2025-04-05 10:00", datetime(2025, 4, 5, 10)):
        assert log.elapsed(now)[0] == 48
    assert log.elapsed(np.datetime64("2025-04-04"))[0] == 14
    for now in (4.0, "soon", float("nan")):
        with pytest.raises(Error, match="times are dates"):
            log.elapsed(now)
    with pytest.raises(Error, match="plain numbers"):
        one_case([1, 2]).elapsed("2025-04-05")
    for clock in (log, one_case([1, 2])):
        with pytest.raises(Error, match='"4h" is a duration'):
            clock.elapsed("4h")


def test_the_unit_of_a_model_of_dates_does_not_turn_seconds_into_hours():
    assert list(one_case([1700000000, 1700003600], unit="h").time) == [0, 1]


@pytest.mark.parametrize(
    "times",
    [
        [2024123123, 2025010102],
        ["202412312300", "202501010200"],
        ["20241231230000000", "20250101020000000"],
        ["20241231T230000", "20250101T020000"],
        ["Tue Dec 31 23:00:00 2024", "Wed Jan  1 02:00:00 2025"],
        ["0 days 22:00:00", "1 days 01:00:00"],
        ["22:00:00", "1 day, 1:00:00"],
        ["P0DT22H0M0S", "P1DT1H"],
        ["2025-03-30 01:00 CET", "2025-03-30 05:00 CEST"],
        ["2025-03-09 01:00 CST", "2025-03-09 05:00 CDT"],
        ["Sun Mar 30 01:00:00 CET 2025", "Sun Mar 30 05:00:00 CEST 2025"],
        ["2025-03-30T01:00+01:00[Europe/Paris]", "2025-03-30T05:00+02:00[Europe/Paris]"],
        ["2025-03-30 01:00:00 +0100 CET", "2025-03-30 05:00:00 +0200 CEST"],
    ],
)
def test_three_hours(times):
    assert list(one_case(times).time) == [0, 3]


def test_an_offset_in_the_middle_of_a_format():
    times = ["01:00 +0100 30-03-2025", "05:00 +0200 30-03-2025"]
    log = one_case(times, time_format="%H:%M %z %d-%m-%Y")
    assert (list(log.time), list(log.to_frame().time.dt.hour)) == ([0, 3], [1, 5])


@pytest.mark.parametrize("word", ["now", "today"])
def test_no_cell_means_the_present(word):
    with pytest.raises(Error, match=f'cannot read "{word}"'):
        one_case(["2025-03-30 01:00", word], time_format="%Y-%m-%d %H:%M")


@pytest.mark.parametrize(
    "times",
    [
        ["2025-01-06", "1970-01-01", "2025-01-07"],
        ["2025-01-06 00:00", "9999-12-31 23:59", "2025-01-07 00:00"],
        ["2025-01-06T00:00-05:00", "1969-12-31T19:00-05:00", "2025-01-07T00:00-05:00"],
        ["06.01.2025", "01.01.0001", "07.01.2025"],
        [1736121600, 0, 1736208000],
        [20250106, 99991231, 20250107],
        pd.to_datetime(["2025-01-06", "1900-01-01", "2025-01-07"]),
    ],
)
def test_a_placeholder_is_a_missing_date(times):
    with pytest.raises(Error, match=r"row 1.*stands for a missing date.*drop_bad_rows"):
        one_case(times)
    log = one_case(times, drop_bad_rows=True)
    assert (list(log.time), log.dropped) == ([0, 24], 1)


def test_a_log_may_begin_on_the_day_of_a_placeholder():
    assert list(one_case(["1970-01-01", "1970-01-05"]).time) == [0, 96]
    assert list(one_case([0, 1000, 1200]).time) == [0, 1000, 1200]


def test_local_times_in_a_zone():
    log = one_case(
        ["2025-03-30 01:00", "2025-03-30 04:00"], timezone="CET", until="2025-03-30 06:00"
    )
    assert (list(log.time), log.watch.end[0]) == ([0, 2], 4)
    assert list(log.to_frame().time.dt.hour) == [1, 4]
    log = one_case(["2025-01-01 10:00 IST"], timezone="Asia/Kolkata")
    assert log.elapsed("2025-01-01T05:30Z")[0] == 1
    with pytest.raises(Error, match="IST is not the name of one time zone"):
        one_case(["2025-01-01 10:00 IST"])
    with pytest.raises(Error, match='Did you mean "Europe/Paris"'):
        one_case(["2025-01-01"], timezone="Europe/Pari")


@pytest.mark.parametrize("step", [1, -1])
def test_the_hour_that_comes_twice_is_told_by_the_order_of_the_rows(step):
    clocks = ["01:00", "02:30", "02:00", "02:45", "03:00"][::step]
    log = one_case([f"2025-10-26 {clock}" for clock in clocks], timezone="Europe/Paris")
    assert list(log.time) == [0, 1.5, 2, 2.75, 3]


def test_a_moment_without_an_offset_is_in_the_zone_that_the_offsets_show():
    log = one_case(["2025-03-29T12:00+01:00", "2025-03-30T12:00+02:00"])
    assert log.elapsed("2025-03-31 12:00")[0] == 47
    assert len(log.split_at("2025-03-30 11:30")[0].mark) == 1


@pytest.mark.parametrize(
    "times",
    [
        [1700000000_000000900, 1700000000_000000100, 1700000001_000000000],
        ["2025-01-01T10:00:00.0000009", "2025-01-01T10:00:00.0000001", "2025-01-01T10:00:01"],
        ["13/01/2025 10:00:00.0000009", "13/01/2025 10:00:00.0000001", "13/01/2025 10:00:01"],
        pd.Timestamp("2025-01-01") + pd.to_timedelta([900, 100, 10**9]),
    ],
)
def test_nanoseconds_order_events(times):
    events = pd.DataFrame({"time": times}).iloc[[0, 1, 0, 2]].assign(mark=list("bacd"))
    assert "".join(read_log(events).to_frame()["mark"]) == "abcd"


def test_months_as_numbers_are_not_guessed():
    with pytest.raises(Error, match='"number" or "%Y%m"'):
        one_case([202412, 202501])
    assert one_case([202412, 202501], time_format="%Y%m").time[1] == 31 * 24
