"""Neither the model nor the baseline is scored on what it has seen."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import pptpp
from pptpp.cli import main

QUICK = {"budget": 100, "seed": 0}
HEADS = "X[1] = heads"


def flips(cases, seed, first=0, kinds=1):
    """A case opens each hour, with one of `kinds` marks, and shows a fair coin half an hour on."""
    rng = np.random.default_rng(seed)
    case = first + np.arange(cases)
    opened = [f"open {kind}" for kind in rng.integers(kinds, size=cases)]
    marks = [*opened, *rng.choice(["heads", "tails"], cases)]
    return pd.DataFrame({"case": [*case, *case], "time": [*case, *case + 0.5], "mark": marks})


def read(frame):
    return pptpp.read_log(frame, unit="h", closing=["heads", "tails"])


@pytest.fixture(scope="module")
def model():
    return pptpp.fit(read(flips(400, 0, kinds=100)), "semi-markov", epochs=2)


def test_a_backtest_on_the_training_log_is_refused(model, tmp_path):
    pptpp.save(model, tmp_path / "model")
    for each in (model, pptpp.load(tmp_path / "model")):
        with pytest.raises(pptpp.Error, match="has seen what followed every one"):
            pptpp.backtest(each, flips(400, 0, kinds=100), HEADS, **QUICK)


def test_so_is_one_on_an_earlier_export_or_under_other_ids(model):
    frame = flips(400, 0, kinds=100)
    for other in (frame[frame["time"] < 300.2], frame.assign(case=frame["case"] + 7)):
        with pytest.raises(pptpp.Error, match="has seen what followed every one"):
            pptpp.backtest(model, other, HEADS, **QUICK)


def test_a_part_of_a_training_stream_is_known():
    rows = [(time, "a") for time in np.random.default_rng(0).exponential(size=600).cumsum()]
    model = pptpp.fit(pptpp.read_log(rows[:500], unit="h"), "poisson", epochs=1)
    counts = pptpp.backtest(model, rows[400:], "T(a) <= 1h", **QUICK).counts
    assert counts["fitted on"] == 99


def test_of_a_longer_export_only_what_came_later_is_scored():
    frame = flips(300, 1)
    model = pptpp.fit(read(frame[frame["time"] <= 200.25]), "semi-markov", epochs=1)
    cuts = pptpp.backtest(model, frame, HEADS, **QUICK).cuts
    assert cuts["now"][cuts["status"] == "scored"].min() == 200
    assert (cuts["status"] == "fitted on").sum() == 200


def test_cases_that_are_alike_by_chance_are_scored():
    def coins(seed):
        return [["open", str(side)] for side in np.random.default_rng(seed).integers(2, size=200)]

    model = pptpp.learning.fit(coins(0), options={"width": 4}, epochs=1)
    assert pptpp.backtest(model, coins(1), 'X[1] = "1"', **QUICK).counts["fitted on"] == 0
    with pytest.raises(pptpp.Error, match="has seen"):
        pptpp.backtest(model, coins(0), 'X[1] = "1"', **QUICK)


def test_a_baseline_cannot_rank_coin_flips(model):
    frame = flips(600, 2, first=1000, kinds=100)
    frame = frame[frame["case"].isin(frame["case"][frame["mark"].isin(model.marks)][:600])]
    auc = pptpp.backtest(model, frame, HEADS, **QUICK).scores.loc["auc"]
    assert abs(auc["baseline"] - 0.5) < 3.5 * auc["baseline_stderr"] < 0.12
    with pytest.raises(pptpp.Error, match="has seen"):
        pptpp.backtest(model, frame, HEADS, train=frame, **QUICK)


def test_a_baseline_at_a_date_knows_nothing_that_came_later(model):
    frame = flips(200, 3, first=1000).assign(time=lambda f: f["time"] + (f["time"] % 1 > 0) * 9)
    frame.loc[frame["time"] % 1 > 0, "mark"] = np.where(
        frame["time"][200:] > 1100, "heads", "tails"
    )
    cuts = pptpp.backtest(model, frame, HEADS, now=[1100, 1150], **QUICK).cuts
    scored = cuts[cuts["status"] == "scored"]
    assert scored["outcome"].all() and not scored["baseline"].any()


@pytest.fixture(scope="module")
def customers():
    """Each orders at a steady rate of its own, for 40 days."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 0.2, 600) * 40)
    cases = [[(t, "order") for t in [0, *sorted(rng.uniform(0, 40, n))]] for n in counts]
    log = pptpp.read_log(cases, unit="d", until=40)
    return log, pptpp.fit(log.split_at(20)[0], "poisson", epochs=5)


@pytest.mark.parametrize(("days", "fitted"), [(2, False), (15, True), (20, True)])
def test_the_baseline_knows_recency_and_frequency(customers, days, fitted):
    log, model = customers
    result = pptpp.backtest(model, log, f"T(order) <= {days}d", now=20, cuts=300, **QUICK)
    auc = result.scores.loc["auc"]
    assert auc["baseline"] > 0.5 + 4 * auc["baseline_stderr"]
    assert any("Hawkes" in note for note in result.notes) == fitted


def test_a_users_scores_are_ranked_and_the_first_so_many_counted(customers, tmp_path, capsys):
    log, model = customers
    own = pd.Series(log.cut(20).lengths + np.arange(600) / 1000, log.ids)
    truth = pptpp.observe(log, "T(order) <= 9d", now=20).astype(int)
    result = pptpp.backtest(model, log, "T(order) <= 9d", now=20, baseline=own, top=50, **QUICK)
    theirs, precision = result.scores["baseline"], truth[own.nlargest(50).index].mean()
    assert theirs["auc"] == pytest.approx(metrics.roc_auc_score(truth, own))
    assert theirs["top_precision"] == pytest.approx(precision) and np.isnan(theirs["brier"])
    with pytest.raises(pptpp.Error, match='no score for case "0"'):
        pptpp.backtest(model, log, "T(order) <= 9d", now=20, baseline=own[1:], **QUICK)

    paths = [str(tmp_path / name) for name in ("model", "log.csv", "own.csv")]
    pptpp.save(model, paths[0])
    log.to_frame().to_csv(paths[1], index=False)
    table = pd.DataFrame({"Case": own.index, "Now": 20, "Value": own.to_numpy()})
    table.to_csv(paths[2], index=False, sep=";", decimal=",")
    flags = f"--now 20 --until 40 --top 50 --budget 100 --json --baseline {paths[2]}".split()
    main(["backtest", *paths[:2], "T(order) <= 9d", *flags])
    shown = json.loads(capsys.readouterr().out)
    assert shown["scores"]["top_precision"]["baseline"] == pytest.approx(precision)


def test_the_cuts_asked_for_are_spent_on_running_cases(model):
    nows = list(1000.25 + np.arange(0, 300, 5))
    counts = pptpp.backtest(model, flips(300, 4, 1000), HEADS, now=nows, cuts=40, **QUICK).counts
    assert counts["scored"] == pytest.approx(40, abs=3.5 * np.sqrt(60 * 2 / 9))
