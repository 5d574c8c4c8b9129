import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp import learning
from pptpp.events.batches import find_batches


def fines(period, cases=400):
    """Unpaid fines are collected on the next day that is a multiple of `period`."""
    random = np.random.default_rng(0)
    opened = random.integers(0, 360, cases)
    paid, wait = random.random(cases) < 0.4, random.integers(1, 60, cases)
    closed = np.where(paid, opened + wait, -(-(opened + wait) // period) * period)
    marks = ["fine"] * cases + np.where(paid, "pay", "collect").tolist()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.append(opened, closed), "D")
    frame = pd.DataFrame({"case": np.tile(np.arange(cases), 2), "time": days, "mark": marks})
    return pptpp.read_log(frame, closing=["pay", "collect"], until="2025-06-01")


@pytest.mark.parametrize("period", [1, 7])
def test_a_mark_of_any_day_or_of_one_weekday_is_no_batch(period):
    assert find_batches(fines(period, 5000)) == []


def test_a_log_of_monthly_dates_has_no_batches():
    frame = fines(90).to_frame()
    frame["time"] = frame["time"].dt.to_period("M").dt.start_time
    assert find_batches(pptpp.read_log(frame, closing=["pay", "collect"])) == []


def test_a_saved_model_warns_in_each_answer_about_a_batched_mark(tmp_path):
    log = fines(90)
    (batch,) = find_batches(log)
    dates = log.to_frame().query("mark == 'collect'")["time"].value_counts()
    assert batch == ("collect", (dates >= 10).sum(), dates[dates >= 10].sum() / dates.sum())
    pptpp.save(learning.fit(log, "semi-markov", epochs=1), tmp_path / "fines.pptpp")
    model, past = pptpp.load(tmp_path / "fines.pptpp"), log.split_at("2024-01-20")[0]
    assert str(batch) in pptpp.ask(model, "T(collect) <= 30d", budget=200).notes
    assert str(batch) in pptpp.ask(model, "E[total(N(collect, 30d))]", past, budget=500).notes
    assert "batches" not in str(pptpp.ask(model, "T(pay) <= 30d", budget=200))
    assert str(batch) in str(pptpp.critique(model, log, budget=1000))
