"""`ask`, `why`, `simulate` and `demo`, as typed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import pptpp
from pptpp.cli import main

DESK = "pptpp.models.helpdesk:Helpdesk"
TICKETS = """Ticket;Activity;Timestamp
=cmd;open;2025-03-01 09:00
=cmd;reply;2025-03-01 10:00
NA;open;2025-03-01 11:30
NA;escalate;2025-03-01 11:45
7;opne;2025-03-01 09:00
8;open;2025-03-01 08:00
8;close;2025-03-01 12:00
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tickets.csv").write_text(TICKETS)

    def run(*arguments, status=0):
        assert main(arguments) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_a_log_typed_without_its_flag_is_pointed_to_it(run):
    for order in (("tickets.csv", "τ(reply) = 2"), ("τ(reply) = 2", "tickets.csv")):
        assert "--log LOG" in run("ask", DESK, *order, status=2)


def test_json_holds_the_fields_of_the_answer(run):
    fields = json.loads(
        run("ask", DESK, "τ(reply) = 2", "--json", "--budget", "500", "--seed", "3")
    )
    from pptpp.models.helpdesk import Helpdesk

    answer = pptpp.ask(Helpdesk(), "τ(reply) = 2", budget=500, seed=3)
    assert fields == json.loads(json.dumps(answer.to_dict()))
    spread = json.loads(run("ask", DESK, "T(escalate)", "--json", "--budget", "500", "--seed", "3"))
    assert spread["distribution"][-2]["value"] == "inf"


def test_one_case_defaults_to_the_whole_logs_latest_time(run):
    printed = run(
        "ask", DESK, "T(close) <= 4h", "--log", "tickets.csv", "--case", "NA", "--budget", "500"
    )
    assert "from now = 2025-03-01 12:00:00" in printed


def test_a_log_is_ranked_and_written_with_its_text_inert(run):
    asked = ("ask", DESK, "T(close) <= 4h", "--log", "tickets.csv", "--sort", "--seed", "0")
    run(*asked, "-o", "scores.csv")
    table = pd.read_csv("scores.csv", keep_default_na=False)
    assert table["case"].tolist() == ["'=cmd", "NA", "8", "7"]
    assert "opne" in table["error"].iloc[-1]
    assert "opne" in run(*asked)


def test_closed_cases_can_be_left_out(run):
    asked = ("ask", DESK, "T(close) <= 4h", "--log", "tickets.csv", "--budget", "100", "--json")
    rows = json.loads(run(*asked, "--closing", "close", "--open"))
    assert {row["case"] for row in rows} == {"=cmd", "NA", "7"}


def test_the_list_has_running_cases_with_their_age_and_last_mark(run):
    asked = ("ask", DESK, "median(T(close))", "--log", "tickets.csv", "--closing", "close")
    asked += ("--open", "--now", "2025-03-01 10:30", "--budget", "200", "--seed", "0")
    assert re.search(r"^=cmd .* 1\.5 h +reply", run(*asked), re.M)
    hours, days = (json.loads(run(*asked, "--json", *unit)) for unit in ([], ["--unit", "d"]))
    assert {row["case"] for row in days} == {"=cmd", "7", "8"}
    (hours,), (days,) = ([row for row in rows if row["case"] == "8"] for rows in (hours, days))
    assert (days["unit"], days["age_unit"], days["answer"][-1]) == ("d", "d", "d")
    for name in ("value", "stderr", "interval_high", "age"):
        assert 24 * days[name] == pytest.approx(hours[name])


def test_a_unit_for_the_answers_never_silently_changes_how_numbers_are_read(run, tmp_path):
    (tmp_path / "hours.csv").write_text("case,time,mark\n1,0,a\n1,12,a\n1,48,a\n")
    run("fit", "hours.csv", "--unit", "h", "--model", "poisson", "--until", "last", "-o", "model")
    asked = ("ask", "model", "median(T(a))", "--log", "hours.csv", "--budget", "100", "--json")
    assert "--answer-unit d" in run(*asked, "--unit", "d", status=2)
    assert json.loads(run(*asked, "--answer-unit", "d"))[0]["age"] == 2
    assert json.loads(run(*asked, "--answer-unit", "d", "--unit", "d"))[0]["age"] == 48


def test_progress_is_shown_without_a_terminal(run, monkeypatch, capsys):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr("pptpp.display.progress._QUIET", 0)
    assert main(["ask", DESK, "X[1] = close", "--log", "tickets.csv", "--closing", "close"]) == 0
    assert re.fullmatch(r"(Answering 2 open cases: \d+% [^\r]*\n)+", capsys.readouterr().err)


def test_observe_gives_what_python_does(run, tmp_path):
    (tmp_path / "two.pq").write_text("quick: T(close) <= 3h\nlast: X[2]\n")
    rows = json.loads(run("observe", "tickets.csv", "two.pq", "--closing", "close", "--json"))
    seen = {(row["case"], row["name"]): row["observed"] for row in rows}
    assert (seen["8", "quick"], seen["NA", "quick"], seen["NA", "last"]) == (
        False,
        None,
        "escalate",
    )
    assert re.search(r"^8 +4 h$", run("observe", "tickets.csv", "T(close)"), re.M)
    for _ in range(2):
        run("observe", "tickets.csv", "T(close)", "--unit", "min", "-o", "seen.csv")
    assert pd.read_csv("seen.csv", index_col="case").loc["8", ["observed", "unit"]].tolist() == [
        240,
        "min",
    ]


def test_the_version_is_the_one_that_is_cited(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    version = capsys.readouterr().out.removeprefix("pptpp ")
    assert f"\nversion: {version}" in (Path(__file__).parents[2] / "CITATION.cff").read_text(
        "utf-8"
    )


def test_simulated_cases_read_back(run):
    run("simulate", DESK, "-n", "30", "--seed", "0", "-o", "cases.csv")
    log = pptpp.read_log("cases.csv", closing="close")
    assert len(log) == 30
    assert log.closed.all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["τ(escalte) < τ(close)"], 'Did you mean "escalate"'),
        (["X[1]", "--case", "NA"], "--log"),
        (["X[1]", "--log", "tickets.csv", "--case", "9"], 'no case "9"'),
        (["X[1]", "--log", "tickets.csv", "--case", "7"], 'Case "7".*"opne"'),
        (["X[1]", "--log", "tickets.csv", "--now", "2020-01-01"], "No case could be answered"),
        (["X[1]", "--log", "tickets.csv", "--now", "soon"], "soon"),
        (["X[1]", "-o", "scores.docx"], "format"),
        (["X[1]", "--log", "tickets.csv", "-o", "./tickets.csv"], "is the input"),
        (["T(close)", "--log", "tickets.csv", "--sort"], "one number a case"),
        (["X[1]", "--set", "priority"], "NAME=VALUE"),
        (["X[1]", "--attribute", "priority=high"], "Unrecognised"),
        (["X[1]", "--attributes", "priority=high"], "--set NAME=VALUE"),
    ],
)
def test_errors_exit_2_with_their_cause(run, arguments, message):
    assert re.search(message, run("ask", DESK, *arguments, status=2))


def test_demo_lands_near_the_truth(run):
    rows = re.findall(r"(\d\.\d+) ± \S+ +(\d\.\d+)", run("demo"))
    assert len(rows) == 5
    # The fit sees 4,000 cases, and 1,400 escalated ones; no outcome has a deviation above 1.1.
    for (found, true), error in zip(rows, [0.008, 0.008, 0.018, 0.008, 0.011], strict=True):
        assert abs(float(found) - float(true)) < 4 * error


@pytest.mark.parametrize(
    "arguments", [["--help"], ["explain", "τ(a) < τ(b)"], ["inspect", "tickets.csv"]]
)
def test_light_commands_never_import_torch(run, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pptpp", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8", check=True)
    assert "pptpp.cli" in done.stderr
    assert not re.search(r"\| +torch$", done.stderr, re.M)


def test_why_explains_one_case_or_each(run):
    asked = ("why", DESK, "T(close) <= 4h", "--log", "tickets.csv", "--budget", "400")
    printed = run(*asked, "--case", "NA", "--plot", "why.png")
    assert re.search(r"2 +15 min +escalate .* \+0\.\d", printed)
    assert "very unlikely" in printed
    assert Path("why.png").stat().st_size
    for _ in range(2):
        assert "Wrote 4 rows" in run(*asked, "--top", "1", "-o", "why.csv")
    assert pd.read_csv("why.csv")["error"].str.contains("opne").sum() == 1
    assert "--case" in run(*asked, "--plot", "why.png", status=2)


def test_a_ranked_list_gives_its_reasons(run):
    asked = ("ask", DESK, "T(close) <= 4h", "--budget", "400", "--seed", "0", "--reasons", "1")
    rows = json.loads(run(*asked, "--log", "tickets.csv", "--sort", "--json"))
    reasons = {row["case"]: row["reasons"] for row in rows}
    assert re.fullmatch(r"escalate at 15 min \(0\.\d+ without\)", reasons["NA"])
    assert reasons["7"] == reasons["8"] == ""
    assert "pptpp why" in run(*asked, status=2)


def test_simulate_continues_a_case_given_a_formula(run):
    case = ("--log", "tickets.csv", "--case", "NA")
    run("simulate", DESK, *case, "--given", "N(reply) = 4", "-o", "drawn.csv", "--plot", "r.png")
    drawn = pd.read_csv("drawn.csv").groupby("case")["mark"]
    assert (drawn.nth(1) == "escalate").all()
    assert drawn.agg(lambda marks: (marks == "reply").sum()).tolist() == [4] * 100
    assert Path("r.png").stat().st_size
