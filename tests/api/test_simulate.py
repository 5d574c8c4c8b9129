import math

import numpy as np
import pytest

import pptpp
from pptpp.models.helpdesk import Helpdesk
from tests.engines import truth
from tests.known import random_chain, random_desk


def assert_share(observed, expected):
    assert observed.notna().all()
    assert abs(observed.mean() - expected) < 4 * math.sqrt(
        expected * (1 - expected) / len(observed)
    )


def test_new_cases_follow_the_model():
    desk = random_desk()
    log = pptpp.simulate(desk, 10_000, seed=0)
    assert log.finished.all()
    assert_share(pptpp.observe(log, "T(a) <= 2h"), truth.desk_deadline(desk, 0, 2.0))


def test_futures_start_with_the_history_and_respect_its_silence():
    desk = random_desk()
    log = pptpp.simulate(desk, 5000, history=[(0.5, "a"), (2.0, "b")], now=2.5, seed=0)
    assert (log.time[log.offsets[:-1] + 1] == 2.0).all()
    assert not ((log.time > 2.0) & (log.time <= 2.5)).any()
    assert_share(
        pptpp.observe(log, "T(c) <= 1h", now=2.5), truth.desk_deadline(desk, 2, 1.0, 1, 0.5)
    )


def test_until_counts_events_without_time():
    chain = random_chain()
    log = pptpp.simulate(chain, 4000, until=6, seed=0)
    assert (log.lengths == 6).all()
    assert log.time is None
    assert_share(pptpp.observe(log, "τ(a) = 4"), truth.chain_hitting(chain, 0, 4))


def test_cases_cut_off_by_until_show_no_more_than_an_export_would():
    log = pptpp.simulate(Helpdesk(), 500, until=3, seed=0)
    assert log.time.max() <= 3
    assert 0 < log.finished.mean() < 1
    assert (log.finished == log.closed).all()
    assert (log.watched[~log.finished] == 3).all()


def test_the_seed_fixes_the_cases():
    first, again, other = (pptpp.simulate(Helpdesk(), 20, seed=seed).time for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_bad_arguments_are_named():
    with pytest.raises(pptpp.Error, match="never end"):
        pptpp.simulate(random_chain(), 3)
    with pytest.raises(pptpp.Error, match="number of cases"):
        pptpp.simulate(Helpdesk(), 0)
    with pytest.raises(pptpp.Error, match="fewer cases"):
        pptpp.simulate(Helpdesk(), 10**13)
    with pytest.raises(pptpp.Error, match="before the history's end"):
        pptpp.simulate(Helpdesk(), 3, history=[(0, "open"), (5, "reply")], until=2)
