import argparse

import numpy as np
import pandas as pd

from pptpp import inspect
from pptpp.cli import inspect as command
from tests.events.sample import text


def test_the_report_shows_what_was_understood(write):
    report = inspect(write(text(";", "%d/%m/%Y %H:%M:%S", ("Ticket", "Logged", "Status"))))
    assert report.facts["columns"] == 'case "Ticket", time "Logged", mark "Status"'
    assert "%d/%m/%Y" in report.facts["time format"]
    assert report.facts["ties"] == "1 (25% of gaps); the clock ticks every 1 s"
    assert report.marks[:2] == [("Öffnen", 3, 3, 1), ("close", 2, 2, 2)]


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
