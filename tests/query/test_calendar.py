"""Dates, months, business time and a case's own deadline, against pandas and closed forms."""

import json
import math
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.cli import main
from pptpp.learning import fit

PARIS = ZoneInfo("Europe/Paris")
STARTS = pd.Timestamp("2026-01-20") + pd.to_timedelta(np.arange(300) * 397, "min")


def later(calendar, amount, unit):
    moments = calendar.later(calendar.moment(STARTS.to_numpy()), amount, unit)
    return [pd.DatetimeIndex(calendar.wall(each)) for each in moments]


@pytest.mark.parametrize("zone", [None, PARIS])
def test_business_hours_and_months_are_those_of_pandas(zone):
    holidays = ["2026-01-22", "2026-03-30"]
    calendar = pptpp.Calendar("08:30-17:00", "Sun-Thu", holidays, zone)
    hours = {"start": "08:30", "end": "17:00", "holidays": holidays, "weekmask": "1111001"}
    for amount, unit, same in [(3, "bh", 3), (2, "bd", 17)]:
        step = pd.offsets.CustomBusinessHour(same, **hours)
        assert list(later(calendar, amount, unit)[1]) == [start + step for start in STARTS]
    for amount, unit in [(1, "mo"), (1.5, "y")]:
        step = pd.DateOffset(months=round(amount * (12 if unit == "y" else 1)))
        kept = STARTS.hour != 2  # which a change of the clocks skips
        assert (later(calendar, amount, unit)[0] == STARTS + step)[kept].all()
    assert pickle.loads(pickle.dumps(calendar)) == calendar


def tickets(zone=None):
    """All open on a Friday at 16:00. The clocks in Paris go forward on that Sunday."""
    closes = ["03-27 17:00", "03-28 12:00", "03-30 10:00", "03-30 23:59", "03-31 00:00"]
    rows = [
        (case, pd.Timestamp(f"2026-{time}", tz=zone), mark, sla)
        for case, (close, sla) in enumerate(zip(closes, [1, 1, 1, 100, None], strict=True))
        for time, mark in [("03-27 16:00", "open"), (close, "close")]
    ]
    return pd.DataFrame(rows, columns=["case", "time", "mark", "sla"])


@pytest.mark.parametrize("zone", [None, PARIS])
@pytest.mark.parametrize(
    ("query", "truth"),
    [
        ("T(close) <= 2026-03-30", [1, 1, 1, 1, 0]),
        ("T(close) < 2026-03-30", [1, 1, 0, 0, 0]),
        ("T(close) = 2026-03-30", [0, 0, 1, 1, 0]),
        ("date(close) >= 2026-03-30T10:00", [0, 0, 1, 1, 1]),
        ("T(open) > 2026-03-01", [1, 1, 1, 1, 1]),
        ("0001-01-01 < T(close) <= 9999-12-31 and T(close) < 1e9y", [1, 1, 1, 1, 1]),
        ("N(*, 2026-03-28)", [2, 2, 1, 1, 1]),
        ("T(close) <= 1bh", [1, 1, 0, 0, 0]),
        ("T(close) - T(open) < 2bh", [1, 1, 0, 0, 0]),
        ("every open is followed by close within 2bh", [1, 1, 1, 0, 0]),
        ("T(close) > case.sla * 1h", [0, 1, 1, 0, math.nan]),
        ("T(close) > case.sla * 1bd", [0, 0, 0, 0, math.nan]),
    ],
)
def test_deadlines_on_recorded_cases(query, truth, zone):
    log = pptpp.read_log(tickets(zone), attributes="sla", closing="close")
    np.testing.assert_equal(pptpp.observe(log, query).to_numpy(float, na_value=np.nan), truth)


def test_a_holiday_and_a_date_in_observe():
    log = pptpp.read_log(tickets(PARIS), closing="close")
    assert pptpp.observe(log, "T(close) <= 1bh", calendar={"holidays": ["2026-03-30"]}).all()
    assert pptpp.observe(log, "date(close)", now="2026-03-27 16:30").iloc[2] == pd.Timestamp(
        "2026-03-30 10:00", tz=PARIS
    )


@pytest.fixture(scope="module")
def poisson():
    """A model fitted on dates in Paris, and the rate an hour at which it closes a case."""
    hours = np.cumsum(np.random.default_rng(0).exponential(50, (30, 4)), axis=1).ravel()
    times = pd.Timestamp("2026-03-01", tz=PARIS) + pd.to_timedelta(hours, "h").round("s")
    frame = pd.DataFrame(
        {"case": np.arange(120) // 4, "time": times, "mark": ["open", "close"] * 60}
    )
    model = fit(pptpp.read_log(frame, until="last"), "poisson")
    return model, -math.log1p(-pptpp.ask(model, "T(*) <= 1h", [(0, "open")]).value)


@pytest.mark.parametrize(
    ("query", "hours"),
    [
        ("T(*) <= 2026-03-29", 54),
        ("T(*) < 2026-03-29", 31),
        ("T(*) <= 2026-03-01", 0),
        ("T(*) <= 2bh", 65),
        ("scope case; T(*, 2) <= 2bh", 64),
        ("N(*, case.sla * 30min) > 0", 3),
        ("scope case; T(*, 2) - T(*) <= 2bh", 64),
    ],
)
def test_answers_reach_as_far_as_the_calendar_says(poisson, query, hours):
    model, rate = poisson
    history = [(pd.Timestamp("2026-03-27 16:00", tz=PARIS), "open")]
    now = pd.Timestamp("2026-03-27 17:00", tz=PARIS)
    attributes = {"sla": 6} if "sla" in query else None
    answer = pptpp.ask(model, query, history, now=now, attributes=attributes, budget=200)
    assert answer.value == pytest.approx(-math.expm1(-rate * hours), abs=1e-6)


def test_each_case_has_its_own_deadline_or_its_own_error(poisson):
    model, rate = poisson
    asked = {"own": "T(*) <= case.sla * 1h", "plain": "T(*) <= 1h"}
    table = pptpp.ask(model, asked, tickets(PARIS), now="2026-03-27 16:30", budget=200)
    own, plain = (table[table["name"] == name] for name in asked)
    np.testing.assert_allclose(
        own["value"], -np.expm1(-rate * np.array([1, 1, 1, 100, np.nan])), 1e-5
    )
    assert 'attribute "sla"' in own["error"].iloc[-1]
    assert plain["error"].isna().all()
    with pytest.raises(pptpp.Error, match="needs the case's date"):
        pptpp.ask(model, "T(close) <= 1mo", [(0, "open")])


def test_a_total_adds_up_each_cases_own_deadline(poisson):
    model, rate = poisson
    asked = "E[total(N(*, case.sla * 1d))]"
    total = pptpp.ask(model, asked, tickets(PARIS)[:6], now="2026-03-27 16:30", seed=0)
    assert total.value == pytest.approx(3 * 24 * rate, abs=4 * total.stderr)
    with pytest.raises(pptpp.Error, match=r'Case "4".*attribute "sla"'):
        pptpp.ask(
            model,
            {"own": asked, "plain": "total(N(*, 1d))"},
            tickets(PARIS),
            now="2026-03-27 16:30",
        )


def test_a_simulated_plan_reads_the_calendar(poisson):
    options = {"history": [(pd.Timestamp("2026-03-27 16:00", tz=PARIS), "open")], "until": 2.0}
    for day, count in [("2026-03-27", 0), ("2026-03-26", 20)]:
        plan = f"never *, close at 1h if T(end) > {day}"
        log = pptpp.simulate(poisson[0], 20, do=plan, seed=0, **options)
        assert pptpp.observe(log, "total(N(close, 90min))") == count


def test_a_date_is_answered_as_one(poisson):
    model, rate = poisson
    start = pd.Timestamp("2026-03-27 16:00", tz=PARIS)
    spread = pptpp.ask(model, "date(*)", [(start, "open")], budget=2000, seed=0)
    median = spread.quantile(0.5)
    hours = (median.value - start) / pd.Timedelta("1h")
    assert hours == pytest.approx(math.log(2) / rate, abs=4 * median.stderr)
    assert f"{median.value:%Y-%m-%d %H:%M}" in str(median)
    assert f"{median.value:%Y-%m-%d %H:%M}" in str(spread)
    by_sunday = spread.cdf("2026-03-29")
    assert by_sunday.value == pytest.approx(-math.expm1(-rate * 55), abs=4 * by_sunday.stderr)


def test_the_command_line(poisson, tmp_path, capsys):
    model, log, days = (str(tmp_path / name) for name in ("m.pptpp", "log.csv", "days.csv"))
    pptpp.save(poisson[0], model)
    tickets(PARIS).to_csv(log, index=False)
    (tmp_path / "days.csv").write_bytes("date,name\r\n2026-03-30,Fête\r\n".encode("cp1252"))
    ask = ["ask", model, "--log", log, "--now", "2026-03-27 16:30", "--budget", "200"]
    business = ["--working-hours", "8-18", "--holidays", days]
    assert main([*ask, "T(*) <= case.sla * 2bh", *business, "--json"]) == 0
    first = json.loads(capsys.readouterr().out)[0]
    assert first["value"] == pytest.approx(-math.expm1(-poisson[1] * 87), abs=1e-6)
    assert main([*ask, "median(date(*))", "--sort"]) == 0
    assert "2026-03-2" in capsys.readouterr().out.splitlines()[2]
    assert main(["observe", log, "total(T(close) <= 2bh)", "--finished", *business]) == 0
    assert capsys.readouterr().out.split()[-2:] == ["(all)", "5"]
    assert main([*ask, "T(*) <= 1bd", "--working-hours", "17-9"]) == 2


def test_a_backtest_counts_business_time_from_each_cut(poisson):
    log = pptpp.read_log(tickets(PARIS), attributes="sla", until="2026-05-01")
    result = pptpp.backtest(
        poisson[0], log, "T(close) <= case.sla * 1bh", age="30min", budget=100, baseline=poisson[0]
    )
    assert result.cuts["outcome"].tolist() == [1, 1, 0, 1]
