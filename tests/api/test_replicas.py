"""Replicas from the true model look like the log, however that was watched."""

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.api.replicas import Trials
from pptpp.learning.encoding import encode_flat
from pptpp.models.helpdesk import Helpdesk
from pptpp.montecarlo import Streams
from pptpp.protocol import probe, running
from tests.tickets import ticket_frame

CASES, COPIES = 1500, 4


def watched(how):
    random = np.random.default_rng(0)
    frame = ticket_frame(np.sort(random.uniform(0, 30, CASES)), np.inf if how == "whole" else 30)
    if how == "whole":
        return pptpp.read_log(frame, finished=True)
    if how == "by silence":
        return pptpp.read_log(frame)
    if how == "finished only":
        frame = frame[frame["case"].isin(frame["case"][frame["mark"] == "close"])]
    if how == "to the last event":
        frame = ticket_frame(np.zeros(CASES), np.inf)
        most = random.integers(1, 6, CASES)[frame["case"].astype(int)]
        frame = frame[frame.groupby("case").cumcount() < most]
        return pptpp.read_log(frame, closing="close", until="last")
    if how == "until each drops out":
        frame = ticket_frame(np.zeros(CASES), np.inf)
        leaves = frame["time"].min() + pd.to_timedelta(random.exponential(6, CASES), "h")
        until = pd.Series(leaves.round("s"), np.arange(CASES).astype(str))
        frame = frame[frame["time"] <= until[frame["case"]].to_numpy()]
        until = until.drop(frame["case"][frame["mark"] == "close"])
        return pptpp.read_log(frame, closing="close", until=until)
    return pptpp.read_log(frame, closing="close")


@pytest.mark.parametrize(
    "how",
    [
        "whole",
        "to a date",
        "by silence",
        "finished only",
        "to the last event",
        "until each drops out",
    ],
)
def test_they_are_as_long_and_as_often_open(how):
    model, log = Helpdesk(), watched(how)
    if how == "by silence":
        model.conventions = type(model.conventions)(opens_with_event=True)
    sites = probe(model)
    trials = Trials.of(model, sites, log, encode_flat(model, log, sites, 0.0), seed=0)
    assert trials.only_finished == (how == "finished only")
    assert np.array_equal(trials.log.finished, log.finished)
    with running(model, 0):
        drawn = trials.replicas(COPIES, Streams.of(0, ["replicas"]))
    counted = drawn.counted.reshape(-1, COPIES)
    shown = counted.any(1)
    for name in "lengths", "last", "finished":
        own = getattr(drawn.log, name).reshape(-1, COPIES)
        misses = getattr(log, name)[shown] - (own * counted).sum(1)[shown] / counted.sum(1)[shown]
        assert abs(misses.mean()) <= 4 * misses.std() / len(misses) ** 0.5, name
