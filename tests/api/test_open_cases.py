"""An export cuts a third of the cases off. Only a fit that knows when it did so finds the truth."""

import numpy as np
import pytest

import pptpp
from pptpp.models.helpdesk import Helpdesk

CASES, UNTIL = 4000, 24.0
QUERIES = ["T(close) <= 8h", "T(close) <= 20h", "τ(reply, 2) < never", "E[N(reply)]"]
SMALL = {"width": 8, "hidden": 16, "components": 2}


@pytest.fixture(scope="module")
def whole():
    return pptpp.simulate(Helpdesk(), CASES, seed=0)


@pytest.fixture(scope="module")
def export(whole):
    frame = whole.to_frame()
    frame["time"] += np.random.default_rng(0).uniform(0, UNTIL, CASES)[frame["case"].astype(int)]
    frame = frame[frame["time"] <= UNTIL]
    assert 1 - (frame["mark"] == "close").sum() / CASES == pytest.approx(1 / 3, abs=0.04)
    return frame


def errors(model, whole):
    """Each answer's distance from the truth, in standard errors of a mean over the closed cases."""
    for query in QUERIES:
        ours, truth = (
            pptpp.ask(each, query, seed=0, budget=50_000) for each in (model, Helpdesk())
        )
        spread = pptpp.observe(whole, query).astype(float).std()
        yield abs(ours.value - truth.value) / (spread / np.sqrt(CASES * 2 / 3))


def test_a_fit_that_knows_the_export_time_matches_the_truth(whole, export):
    log = pptpp.read_log(export, unit="h", until=UNTIL, closing="close")
    model = pptpp.fit(log, seed=0, epochs=25, options=SMALL)
    assert max(errors(model, whole)) < 3.5
    # No export tells a wait longer than itself from an ending, so this is only as sure as that.
    beyond = pptpp.observe(whole, f"T(close) > {UNTIL}h").mean()
    assert pptpp.ask(model, "τ(close) = never", seed=0, budget=50_000).value < beyond / 2


def test_a_fit_that_takes_every_case_as_finished_is_biased(whole, export):
    model = pptpp.fit(pptpp.read_log(export, unit="h"), seed=0, epochs=25, options=SMALL)
    assert min(errors(model, whole)) > 5
