import argparse
import re

import numpy as np
import pandas as pd
import pytest

from pptpp import inspect, read_log
from pptpp.cli import inspect as command
from tests.events.sample import text


def test_the_report_shows_what_was_understood(write):
    report = inspect(write(text(";", "%d/%m/%Y %H:%M:%S", ("Ticket", "Logged", "Status"))))
    assert report.facts["columns"] == 'case "Ticket", time "Logged", mark "Status"'
    assert report.facts["time format"] == "dates like 31/12/2025, without a time zone"
    assert report.facts["encoding"] == "utf-8"
    assert report.facts["ties"] == "1 (25% of gaps); the clock ticks every 1 s"
    assert report.marks[:2] == [("Öffnen", 3, 3, 1), ("close", 2, 2, 2)]


def test_unused_columns_counts_from_1970_and_bins():
    quakes = {"time": [1736157600 * 10**9 + n for n in range(4)], "size": [3, 12, 12, 1], "x": 0.5}
    report = inspect(pd.DataFrame(quakes), mark="size", bins=[2, 10])
    assert report.facts["unused"] == '"x"'
    assert report.facts["period"].startswith("2025-01-06 10:00:00+00:00 to")
    assert [row[0] for row in report.marks] == ["<2", "2-10", ">=10"]


def test_flags_for_several_columns_kinds_and_a_zone(write, capsys):
    parser = argparse.ArgumentParser()
    command.configure(parser)
    path = write("a,b,d,t,law\nx,1,2025-03-30,01:00,7\nx,1,2025-03-30,04:00,7\n")
    flags = "--case-column a --case-column b --time-column d --time-column t --timezone CET"
    command.run(parser.parse_args([str(path), *flags.split(), "--attributes", "law=category"]))
    shown = capsys.readouterr().out
    assert 'case "a + b", time "d + t"' in shown and "median 2 h" in shown
    assert "one of 1 categories" in shown


def test_marks_stay_text():
    report = inspect([[(0, "<b>x</b>"), (1, "\x1b[2J")]])
    assert "<b>x" not in report._repr_html_()
    assert "<b>x</b>" in str(report) and "\x1b" not in str(report)


def test_cases_that_the_export_cut_off_are_counted():
    random = np.random.default_rng(0)
    times = random.uniform(0, 100, (1000, 1)) + random.exponential(5, (1000, 3)).cumsum(axis=1)
    events = {"case": np.arange(3000) // 3, "time": times.ravel(), "mark": list("abc") * 1000}
    whole = pd.DataFrame(events)
    export = whole[whole.time < 100]
    cut_off = ((times[:, 0] < 100) & (times[:, 2] >= 100)).sum()
    assert inspect(export).unfinished == inspect(export, closing="c").unfinished == cut_off
    assert f"{cut_off} open" in str(inspect(export))
    assert inspect(whole).unfinished == 0


def test_the_command_passes_on_its_flags(write, capsys):
    parser = argparse.ArgumentParser()
    command.configure(parser)
    path = write(text(header=("who", "time", "what")) + "9,,close\n")
    flags = "--case-column who --mark-column what --closing close --until 2024-05-01"
    command.run(parser.parse_args([str(path), *flags.split(), "--drop-bad-rows"]))
    shown = capsys.readouterr()
    assert "2 finished by a closing mark, 1 open at 2024-05-01" in shown.out
    assert "bad rows left out: 1" in shown.err
    assert "%d/%m/%Y" in parser.format_help()


def invoices():
    random = np.random.default_rng(0)
    case = np.repeat(np.arange(60), random.integers(2, 6, 60))
    rows = pd.DataFrame({"case": case, "paid": random.integers(100, 9000, len(case)) / 100})
    hours = random.uniform(0, 500, 60)[case] + random.exponential(90, len(case))
    rows["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(hours.round(), "h")
    rows = rows.sort_values(["case", "time"], ignore_index=True)
    last = ~rows["case"].duplicated(keep="last")
    rows["mark"] = np.where(last, random.choice(["settle", "sue"], len(case)), "pay")
    rows["clerk"] = random.choice(["ann", "bo", "cy"], len(case))
    rows["region"] = random.choice(["north", "south"], 60)[case]
    rows["limit"] = random.integers(1, 500, 60)[case]
    rows["so far"] = rows.groupby("case")["paid"].cumsum()
    rows["due"] = rows.groupby("case")["time"].transform("min") + pd.Timedelta(days=7)
    return rows


def test_unused_columns_are_listed_by_what_they_could_be():
    seen = inspect(invoices().assign(again=lambda rows: rows["mark"].str.upper()), finished=True)
    assert seen.facts["could be fields"] == '"paid", "clerk", "so far"'
    assert seen.facts["could be attributes"] == '"region", "limit"'
    assert not seen.notes
    assert not inspect(read_log(invoices(), finished=True).take([*range(60), 1, 1])).notes


@pytest.mark.parametrize("role", ["fields", "attributes", None])
def test_a_column_that_gives_the_future_away_is_warned_of(role):
    rows = invoices()
    cases = rows.groupby("case")
    end = cases["time"].transform("max")
    leaks = {
        'its sum of "paid"': cases["paid"].transform("sum").round(2),
        "its number of events": cases["paid"].transform("size"),
        "its duration": (end - rows["time"]).dt.days,
        "its last mark": cases["mark"].transform("last").map({"settle": "good", "sue": "bad"}),
    }
    named = {f"x{at}": column for at, column in enumerate(leaks.values())}
    options = {role: list(named)} if role else {}
    notes = inspect(rows.assign(**named, closed=end), finished=True, **options).notes
    told = dict(re.findall(r'"(\w+)" seems to give the future away.*?tells (.*?)\. ', str(notes)))
    assert told == dict(zip(named, leaks, strict=True)) | {"closed": "the time of its last event"}
