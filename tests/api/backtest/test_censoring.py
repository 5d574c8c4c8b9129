"""Exports that cut cases off, of a process whose truth is known in closed form."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pptpp

SLOW, FAST = 6.0, 1.0  # the mean waits, in hours, for a loss and for a win


class Race(pptpp.Model):
    """Says that a win and a loss are equally likely, whatever the wait."""

    def __init__(self):
        super().__init__(marks=["open", "win", "loss"], unit="h")

    def start(self, cases):
        return torch.zeros(len(cases), dtype=torch.long)

    def emit(self, state):
        pyro.sample("end", dist.Bernoulli((state > 0).float()))
        pyro.sample("gap", dist.Exponential(torch.ones(len(state))))
        pyro.sample("mark", dist.Categorical(torch.tensor([0.0, 0.5, 0.5]).expand(len(state), 3)))

    def update(self, state, event):
        return event.mark


def export(starts, until, seed=0):
    """Half of the cases are won, quickly, and the others are lost, slowly."""
    rng = np.random.default_rng(seed)
    won = rng.uniform(size=len(starts)) < 0.5
    ends = starts + rng.exponential(np.where(won, FAST, SLOW))
    case = np.arange(len(starts))
    rows = {"case": [*case, *case], "time": [*starts, *ends]}
    frame = pd.DataFrame(rows | {"mark": ["open"] * len(case) + list(np.where(won, "win", "loss"))})
    return frame[frame["time"] <= until]


def growing(cases, until):
    """Most cases start late, so that many are cut off."""
    return until - np.random.default_rng(1).exponential(7.0, cases)


def rate(result):
    """The weighted mean outcome and its error, and the plain mean of the decided outcomes."""
    cuts = result.cuts[result.cuts["status"] != "settled"]
    weighted = np.average(cuts["outcome"].fillna(0), weights=cuts["weight"])
    return weighted, result.scores["model_stderr"]["bias"], cuts["outcome"].mean()


def run(log, query, **options):
    return pptpp.backtest(Race(), log, query, budget=40, seed=0, **{"cuts": None} | options)


@pytest.mark.parametrize(
    ("query", "truth"),
    [
        ("τ(win) < τ(loss)", 0.5),
        ("T({win, loss}) <= 4h", 1 - (np.exp(-4 / FAST) + np.exp(-4 / SLOW)) / 2),
        ("P(T(loss) <= 3h | τ(loss) < never)", 1 - np.exp(-3 / SLOW)),
    ],
)
def test_weights_recover_the_truth_where_dropping_the_undecided_does_not(query, truth):
    log = pptpp.read_log(export(growing(3000, 100), 100), until=100, closing=["win", "loss"])
    result = run(log, query)
    weighted, stderr, dropped = rate(result)
    assert result.censoring == "weights" and result.counts["undecided"] > 500
    assert abs(weighted - truth) < 3 * stderr < abs(dropped - truth)


def test_a_deadline_keeps_the_cuts_whose_window_was_watched():
    frame = export(np.random.default_rng(1).uniform(0, 30, 2000), 30)
    result = run(pptpp.read_log(frame, closing=["win", "loss"]), "T({win, loss}) <= 4h")
    cuts = result.cuts[result.cuts["status"] != "settled"]
    assert result.censoring == "window"
    assert (cuts["status"][cuts["now"] < 25.9] == "scored").all()
    assert set(cuts["status"][cuts["now"] > 26.3]) == {"undecided", "short watch"}


def test_cuts_at_given_dates_are_weighted_by_the_watch_ahead():
    frame = export(np.random.default_rng(1).uniform(0, 100, 12_000), 100)
    log = pptpp.read_log(frame, until=100, closing=["win", "loss"])
    result = run(log, "τ(win) < τ(loss)", now=[50, 60, 96, 97, 98, 99])
    weighted, stderr, dropped = rate(result)
    # The cases that are open at a given date are drawn in proportion to their length.
    truth = FAST / (FAST + SLOW)
    assert result.censoring == "weights"
    assert abs(weighted - truth) < 3 * stderr < abs(dropped - truth)


def test_watches_that_an_ending_hides_are_estimated():
    whole = pptpp.read_log(export(np.zeros(3000), np.inf), closing=["win", "loss"])
    result = run(whole.cut(np.random.default_rng(1).exponential(7.0, 3000)), "τ(win) < τ(loss)")
    weighted, stderr, dropped = rate(result)
    assert abs(weighted - 0.5) < 3 * stderr < abs(dropped - 0.5)


def test_an_outcome_that_no_watch_can_decide_is_refused():
    log = pptpp.read_log(export(growing(500, 100), 100), until=100, closing="win")
    with pytest.raises(pptpp.Error, match="longer to decide than any case was watched"):
        run(log, "τ(win) < never")
