"""A formula finishes a case, wherever the case is cut and whoever reads it."""

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.cli import main

PAID = "sum(pay.amount) >= first(bill.amount)"


def bills():
    """Each bill is for 30, 60 or 90, and is paid in parts of 30. The export ends on day 40."""
    random = np.random.default_rng(0)
    rows = []
    for case in range(40):
        parts = 1 + case % 3
        days = case + np.append(0, random.exponential(4, parts).cumsum())
        rows += [(case, days[0], "bill", 30 * parts), *((case, day, "pay", 30) for day in days[1:])]
    rows = pd.DataFrame(rows, columns=["case", "time", "mark", "amount"])
    return rows[rows["time"] <= 40]


def paid_by(day):
    rows = bills().query("time <= @day")
    return (rows["amount"] * rows["mark"].map({"bill": 1, "pay": -1})).groupby(
        rows["case"]
    ).sum() == 0


@pytest.fixture(scope="module")
def log():
    return pptpp.read_log(bills(), unit="d", fields="amount", finished=PAID)


def test_a_formula_is_judged_on_the_events_up_to_each_cut(log):
    assert log.finished.tolist() == paid_by(40).tolist()
    assert log.split_at(20)[0].finished.tolist() == paid_by(20).tolist()
    assert 0 < paid_by(20).sum() < paid_by(40)[:21].sum()
    assert PAID in pptpp.inspect(log).facts["endings"]


@pytest.mark.filterwarnings("ignore:.*has no field")
def test_a_saved_model_applies_it_to_files_logs_and_histories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bills().to_csv("bills.csv", index=False)
    reading = ["--unit", "d", "--fields", "amount", "--finished", PAID]
    assert (
        main(
            ["fit", "bills.csv", *reading, "--model", "semi-markov", "--epochs", "1", "-o", "model"]
        )
        == 0
    )
    model, query, quick = pptpp.load("model"), "T(pay) <= 5d", {"budget": 50, "seed": 0}
    plain = pptpp.read_log(bills(), unit="d", fields="amount")
    for source in ("bills.csv", plain):
        table = pptpp.ask(model, query, source, now=20, **quick)[:21]
        assert (table["status"] == "finished").tolist() == paid_by(20).tolist()
    history = [(0, "bill", {"amount": 60}), (1, "pay", {"amount": 30}), (2, "pay", {"amount": 30})]
    chances = [pptpp.ask(model, query, history[:stop], **quick).value for stop in (1, 2, 3)]
    assert min(chances[:2]) > 0 == chances[2]


def test_a_later_log_may_lack_a_level_that_the_formula_names():
    cases = [[(0, "vote", {"says": "no"})], [(1, "vote", {"says": "yes"})]]
    log = pptpp.read_log(cases, finished="N(vote[says = yes]) >= 1")
    assert log.finished.tolist() == [False, True]
    assert not log.finishing(pptpp.read_log(cases[:1]))[0]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("sum(pay.amount)", "is neither"),
        ("N(pays) > 0", 'no mark "pays". Did you mean "pay"'),
        ("sum(pay.amout) > 0", '^sum.*\n.*no field "amout"'),
    ],
)
def test_a_wrong_formula_is_refused(formula, message):
    with pytest.raises(pptpp.Error, match=message):
        pptpp.read_log(bills(), fields="amount", finished=formula)
