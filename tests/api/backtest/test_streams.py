"""One long sequence: its cuts share one pass, and are scored as if each had the whole history."""

import json

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.api.backtest import forecasts
from pptpp.cli import main
from pptpp.models import Hawkes

SETTINGS = {"baseline": 0.5, "branching": 0.6, "decay": 0.5}


class Counted(Hawkes):
    read = 0

    def absorb(self, histories):
        self.read += int(histories.length.sum())
        return super().absorb(histories)

    def update(self, state, event):
        self.read += len(event.mark) * (len(event.mark) == 1)
        return super().update(state, event)


@pytest.fixture(scope="module")
def frame():
    return pptpp.simulate(Hawkes(["a"], **SETTINGS), 1, until=1000, seed=0).to_frame()


@pytest.fixture(scope="module")
def later(frame):
    return pptpp.read_log(frame, start=0, until=1000).split_at(800)[1]


def test_cuts_share_one_pass_and_get_the_same_forecasts(later, monkeypatch):
    def run():
        model = Counted(["a"], **SETTINGS)
        return pptpp.backtest(model, later, "T(a, 2) <= 1t", budget=50, seed=0), model.read

    result, read = run()
    monkeypatch.setattr(forecasts, "worth_resuming", lambda *_: [])
    plain, read_plainly = run()
    assert read < 1.5 * len(later.mark) < read_plainly / 100
    pd.testing.assert_frame_equal(result.cuts, plain.cuts, rtol=1e-4)
    # The history is what the baseline learns from, and stretches of time give the errors.
    assert result.scores.notna().all(axis=None) and "20 stretches" in result.notes[-1]


@pytest.mark.parametrize("query", ["E[N(a, 2t)]", "E[N(a, 40t)]", "median(T(a, 50))"])
def test_outcomes_are_those_of_the_whole_sequence(later, query):
    nows = [801.0, 850.0, *range(860, 900, 4), 999.5]
    options = {"now": nows, "baseline": pd.Series({later.ids[0]: 0.0}), "budget": 200, "seed": 0}
    cuts = pptpp.backtest(Hawkes(["a"], **SETTINGS), later, query, **options).cuts
    truth = [pptpp.observe(later, query, now=now).iloc[0] for now in nows]
    assert cuts["outcome"].tolist() == pytest.approx(truth, nan_ok=True) and np.isnan(truth[-1])


def test_the_command_line_fits_on_the_past_and_scores_the_rest(frame, tmp_path, capsys):
    log, model = str(tmp_path / "log.csv"), str(tmp_path / "model")
    frame.to_csv(log, index=False)
    main(["fit", log, "--since", "100", "--split-at", "800", "--model", "poisson", "-o", model])
    capsys.readouterr()
    main(["evaluate", model, log, "--split-at", "800", "--json"])
    scores, time = json.loads(capsys.readouterr().out), frame["time"]
    assert scores["events"] == (time > 800).sum()
    rate = time.between(100, 800).sum() / 700
    assert pptpp.load(model).rate.item() == pytest.approx(rate, rel=0.01)
