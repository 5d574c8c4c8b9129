"""Totals, as typed."""

import json
import shlex

import pandas as pd
import pytest

from pptpp.cli import main
from tests.tickets import office_openings, ticket_frame

ASK = "ask pptpp.models.helpdesk:Helpdesk --log tickets.csv --budget 100 --seed 0"
BACKTEST = "backtest pptpp.models.helpdesk:Helpdesk tickets.csv --budget 100 --seed 0"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ticket_frame(office_openings(8, 4), 7 * 168 + 60).to_csv("tickets.csv", index=False)

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_groups_are_read_from_the_file_printed_and_written_again(run):
    line = f"{ASK} 'total(N(close, 2w))' --arrivals 2w --by team --every 1w"
    lines = run(f"{line} --plot fan.svg").splitlines()
    assert lines[0].split()[:4] == ["team", "period_start", "period_end", "mean"]
    assert [each.split()[0] for each in lines[1:5]] == ["north", "north", "south", "south"]
    for _ in range(2):
        run(f"{line} -o totals.csv")
    assert len(pd.read_csv("totals.csv")) == 2 * 2 * 6


def test_listed_arrivals_are_counted(run):
    line = f"{ASK} 'E[total(N(open, 2w))]' --arrival 2024-02-23 --arrival 2024-06-01 --json"
    assert json.loads(run(line))["value"] == 1


def test_a_difference_under_a_plan_ranks_the_cases(run):
    query = "'P(T(close) <= 4h | do(reply at 1h)) - P(T(close) <= 4h)'"
    rows = json.loads(run(f"{ASK} {query} --open --now '2024-01-19 18:00' --json"))
    gains = [row["value"] for row in rows]
    assert len(set(gains)) > 2 and gains == sorted(gains, reverse=True)


def test_a_backtest_gives_its_widening(run):
    found = json.loads(run(f"{BACKTEST} 'total(N(close, 1w))' --arrivals 1w --cuts 4 --json"))
    assert found["counts"]["scored"] == 4 and found["widening"] >= 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{ASK} 'total(N(close, 1w))' --arrivals 1w --open", "Leave out --open"),
        (f"{ASK} 'E[total(N(close, 1w))]' --sort", "takes no --sort"),
        (f"{ASK} 'E[total(N(close, 2w))]' --every 1w --plot x.png", "bare total"),
        (f"{BACKTEST} 'total(N(close, 1w))' --split-at 2024-02-01", "takes no --split-at"),
    ],
)
def test_refusals(run, line, message):
    assert message in run(line, status=2)
