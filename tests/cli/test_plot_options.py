import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pptpp.cli import main

DESK = "pptpp.models.helpdesk:Helpdesk"
CASE = f"ask {DESK} 'T(close) < 3h' --budget 200 --log log.csv --unit h --case t1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("case,time,mark\nt1,0,open\nt1,2,reply\nt2,1,open\n")
    Path("one.pq").write_text("wait: T(close)\n")
    Path("two.pq").write_text("a: X[1] = open\nb: X[2] = close\n")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("inspect log.csv", "t2"),
        (f"simulate {DESK} -n 30", "The first 20 of 30 cases"),
        (f"ask {DESK} 'E[N(reply)]' --budget 200", "mean"),
        (f"ask {DESK} 'X[2]' --budget 200", "escalate"),
        (f"ask {DESK} one.pq --budget 200 --log log.csv --unit h --case t1", "cumulative"),
        (f"ask {DESK} 'T(close) < 1h' --budget 200 --log log.csv --unit h", "t2"),
        (f"{CASE} --picture futures --now 5", "20 simulated futures"),
        (f"{CASE} --picture risk --now 5", "time from the case's start (h)"),
        (f"{CASE} --picture marks-by-gap", 'The next mark after "reply"'),
        (f"{CASE} --picture marks-by-gap --now 1", 'The next mark after "open"'),
        (f"ask {DESK} 'X[2] = close' --budget 1000 --picture convergence", "importance"),
    ],
)
def test_commands_draw(line, shown):
    assert main([*shlex.split(line), "--plot", "plot.SVG"]) == 0
    assert shown in Path("plot.SVG").read_text()


@pytest.mark.parametrize(
    "line",
    ["inspect l", "simulate m", "ask m q", "explain q", "evaluate m l", "backtest m l q"],
)
@pytest.mark.parametrize(
    ("path", "message"),
    [("plot.doc", "must end in"), ("absent/plot.png", "does not exist"), ("d.png", "a folder")],
)
def test_a_bad_path_is_refused_before_anything_is_read(line, path, message, capsys):
    Path("d.png").mkdir()
    assert main([*line.split(), "--plot", path]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("two.pq", "holds 2"),
        ("one.pq --log log.csv", "--case"),
        ("X[1]=a --log log.csv --picture futures", "--case"),
        ("X[1]=a --picture risk", "--log and --case"),
        ("one.pq --picture convergence", "one number"),
    ],
)
def test_ask_refuses_what_it_cannot_draw_before_the_model_is_read(line, message, capsys):
    assert main(["ask", "absent", *line.split(), "--plot", "plot.png"]) == 2
    assert message in capsys.readouterr().err


def test_a_picture_needs_a_file(capsys):
    assert main(["ask", "absent", "X[1]", "--picture", "futures"]) == 2
    assert "--plot" in capsys.readouterr().err


def test_drawing_a_log_loads_no_torch():
    script = (
        "import sys; from pptpp.cli import main\n"
        "assert main(['inspect', 'log.csv']) == 0 and 'matplotlib' not in sys.modules\n"
        "assert main(['inspect', 'log.csv', '--plot', 'p.png']) == 0 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
