"""The whole chain: a known process, an export of it, the default model, and the truth."""

import numpy as np
import pytest

import pptpp
from tests.exports import KEPT, export, open_after, with_dropouts

# A share of 3,000 cases has a standard error below 0.01.
TOLERANCE = 0.03
SMALL = {"width": 8, "hidden": 16, "components": 4}


def fitted(source, **reading):
    log = pptpp.read_log(source, **reading)
    return pptpp.fit(log, options=SMALL, epochs=40, progress=False)


def answer(model, query, *history, **options):
    return pptpp.ask(model, query, *history, budget=30_000, seed=0, **options)


def assert_true_to_the_process(model, longest=np.inf):
    for days in (7, 14, 30):
        truth = (1 - open_after(days)) / (1 - open_after(longest))
        assert answer(model, f"T(close) <= {days}d").value == pytest.approx(truth, abs=TOLERANCE)


@pytest.mark.parametrize("kind", list(KEPT)[2:])
def test_an_export_with_its_closing_mark_named(kind):
    # An export of what opened and closed within 60 days can show nothing of longer cases.
    longest = 60 if kind.startswith("opened") else np.inf
    assert_true_to_the_process(fitted(export(kind), closing="close"), longest)


def test_open_cases_with_no_options_at_all():
    model = fitted(export("still open"))
    assert_true_to_the_process(model)
    old = answer(model, "T(close) <= 14d", [(0, "open"), (24, "assign")], now=24 * 21)
    # About 500 tickets wait for 20 days after they are assigned, with a standard error of 0.025.
    assert old.value == pytest.approx(1 - np.exp(-14 / 15), abs=0.08)
    assert answer(model, "τ(close) = never").value < 0.005


def test_where_every_case_closes_the_mean_time_is_finite():
    mean = answer(fitted(export("still open"), closing="close"), "E[T(close)]")
    assert mean.value / 24 == pytest.approx(20, rel=0.1)


def test_each_case_with_its_own_end_of_watching():
    frame = with_dropouts().drop(columns="seen")
    assert_true_to_the_process(fitted(frame, closing="close", until="lost"))


def test_what_lies_beyond_the_watch_is_left_undecided():
    rng = np.random.default_rng(0)
    waits = np.where(rng.uniform(size=3000) < 0.3, rng.exponential(3, 3000), np.inf)
    cases = [[(0, "visit"), (wait, "convert")][: 1 + (wait <= 30)] for wait in waits.tolist()]
    model = fitted(cases, unit="d", closing="convert", until=30)
    ever = answer(model, "τ(convert) < never")
    assert ever.value == pytest.approx(0.3, abs=TOLERANCE)
    assert ever.undecided == pytest.approx(0.7, abs=TOLERANCE)


def test_cases_never_end_where_no_silence_shows_that_they_do():
    times = np.random.default_rng(0).exponential(size=(30, 90)).cumsum(1)
    cases = [[(time, "order") for time in (0, *case[case < 60])] for case in times]
    model = pptpp.fit(pptpp.read_log(cases, unit="d", until=60), "semi-markov", epochs=2)
    assert not pptpp.simulate(model, 200, until=60, seed=0).finished.any()
