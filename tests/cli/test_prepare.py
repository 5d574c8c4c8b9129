"""From a log to instant answers, as typed."""

import shlex

import pandas as pd

from pptpp.cli import main
from tests.tickets import office_openings, ticket_frame


def test_a_fitted_model_is_prepared_in_place_and_answers_instantly(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ticket_frame(office_openings(8, 4), 7 * 168 + 60).to_csv("tickets.csv", index=False)
    query = "'T(close) <= 1bd' --log tickets.csv"
    ask = f"ask m.pptpp {query} --open --seed 0"
    assert main(shlex.split("fit tickets.csv --closing close --epochs 2 -o m.pptpp")) == 0
    assert main(shlex.split(f"{ask} --engine instant")) == 2
    assert "pptpp prepare" in capsys.readouterr().err
    assert main(shlex.split(f"prepare m.pptpp {query} --budget 5000 -o m.pptpp")) == 0
    assert "instant is off by about 0.0" in capsys.readouterr().out
    for engine in ("instant", "auto"):
        assert main(shlex.split(f"{ask} --engine {engine} --budget 500 -o {engine}.csv")) == 0
    found, sampled = pd.read_csv("instant.csv"), pd.read_csv("auto.csv")
    error = (found["stderr"] ** 2 + sampled["stderr"] ** 2) ** 0.5
    assert len(found) and ((found["value"] - sampled["value"]).abs() < 4 * error).all()
