"""No output destroys what we could not have written there, from Python or the command line."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import pptpp
from pptpp.cli import main
from pptpp.models.helpdesk import Helpdesk
from pptpp.output.folders import filling
from pptpp.writing import replacing

DESK = "pptpp.models.helpdesk:Helpdesk"
FIT = "fit jan.csv --model poisson --epochs 1"
ASK = f"ask {DESK} 'T(close) < 2h' --budget 50 --unit h"
BACKTEST = f"backtest {DESK} jan.csv 'T(close) < 2h' --budget 50 --unit h"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events = pptpp.simulate(Helpdesk(), 12, seed=0).to_frame()
    Path("ev").mkdir()
    for name in ("jan.csv", "feb.csv"):
        events.to_csv(name, index=False)
    events.to_parquet("ev/part1.parquet")
    Path("contract.pdf").write_bytes(b"%PDF-1.7 signed")


def run(line):
    return main(shlex.split(line))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} -o feb.csv", "is not a saved model"),
        (f"{FIT} -o ev/../jan.csv", "is the input"),
        (f"{FIT} -o absent/../feb.csv", "is not a saved model"),
        ("fit absent.csv -o ''", "it is a folder"),
        (f"{FIT} -o model --checkpoint model", "both name"),
        ("fit jan.csv -o model --checkpoint feb.csv", "not a pptpp checkpoint"),
        ("fit ev -o ev/model", "lies in the input ev"),
        (f"{FIT} -o {'m' * 300}", "too long"),
        (f"{ASK} --log jan.csv -o feb.csv", "is not a table of answers"),
        (f"{ASK} --log ev -o ev/part1.parquet", "lies in the input ev"),
        (f"{ASK} --log ev -o ev/new.parquet", "lies in the input ev"),
        (f"{ASK} --log ev -o ev/answers --workers 1", "lies in the input ev"),
        (f"{ASK} --log jan.csv -o ev --workers 1", "is not an empty folder"),
        (f"{ASK} --log {'m' * 300}", "too long"),
        (f"ask {'m' * 300} X[1]", "no such file"),
        (f"{BACKTEST} -o feb.csv", "is not a table of cuts"),
        (f"{BACKTEST} --train ev -o ev/cuts.csv", "lies in the input ev"),
        (f"simulate {DESK} -o feb.csv", "may be a real log"),
        ("inspect jan.csv --plot contract.pdf", "is not a plot"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(line, message, capsys):
    before = files()
    assert run(line) == 2
    assert message in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} -o model",
        f"{ASK} --log jan.csv -o out.csv",
        f"{ASK} -o out.json",
        f"{BACKTEST} -o out.parquet",
        *(f"explain X[1]=a --plot out.{suffix}" for suffix in ("png", "svg", "pdf")),
    ],
)
def test_a_daily_job_replaces_its_own_output(line):
    assert [run(line), run(line)] == [0, 0]


@pytest.mark.parametrize("line", [FIT, ASK, f"simulate {DESK}"])
def test_force_replaces_a_log(line):
    before = Path("jan.csv").read_bytes()
    assert run(f"{line} -o jan.csv --force") == 0
    assert Path("jan.csv").read_bytes() != before


def test_answers_with_a_users_own_column_are_kept():
    assert run(f"{ASK} -o out.csv") == 0
    pd.read_csv("out.csv").assign(comment="rang them").to_csv("out.csv", index=False)
    assert run(f"{ASK} -o out.csv") == 2


def test_save_replaces_a_model_or_an_empty_file_and_a_log_only_by_force():
    model = pptpp.fit("jan.csv", "poisson", epochs=1)
    Path("model").touch()
    Path("link").symlink_to("feb.csv")
    pptpp.save(model, "model")
    pptpp.save(model, "model")
    for name in ("feb.csv", "link"):
        with pytest.raises(pptpp.Error, match="is not a saved model"):
            pptpp.save(model, name)
    with pytest.raises(pptpp.Error, match="lies in the input"):
        pptpp.fit("ev", checkpoint="ev/progress")
    pptpp.save(model, "feb.csv", force=True)
    assert pptpp.load("feb.csv").marks == model.marks


def test_an_interrupted_write_leaves_the_old_file():
    before = files()
    with pytest.raises(KeyboardInterrupt), replacing("jan.csv") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert files() == before


def test_a_folder_that_exists_is_filled_and_not_replaced():
    old, new = (f"part-{digit * 20}.parquet" for digit in "01")
    Path("ev", old).touch()
    identity = os.stat("ev")
    with filling("ev") as draft:
        (draft / new).touch()
    assert os.path.samestat(os.stat("ev"), identity)
    assert set(os.listdir("ev")) == {"part1.parquet", new}


def test_answers_that_cannot_be_moved_are_kept():
    with pytest.raises(pptpp.Error, match="kept in") as refusal, filling("answers") as draft:
        (draft / "part").write_text("a day's work")
        Path("answers").write_text("in the way")
    assert str(draft) in str(refusal.value) and (draft / "part").read_text() == "a day's work"


def explain(stdout, encoding):
    command = [sys.executable, "-m", "pptpp", "explain", "τ(é) < τ(b)"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment)


def test_an_encoding_that_lacks_a_letter_stops_nothing():
    done = explain(subprocess.PIPE, "cp1252")
    assert done.returncode == 0 and "(é)" in done.stdout.decode("cp1252")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_sentence():
    with open("/dev/full", "wb") as full:
        done = explain(full, "utf-8")
    assert (done.returncode, done.stderr) == (2, b"pptpp: No space left on device.\n")
    with pytest.raises(pptpp.Error, match="No space left"):
        pptpp.save(Helpdesk(), "/dev/full")
