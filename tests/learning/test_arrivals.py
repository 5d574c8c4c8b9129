"""The model of when cases open."""

import numpy as np
import pytest

from pptpp.learning.arrivals import Arrivals
from tests.tickets import office_openings

WEEK, DRAWS = 168, 2000


def drawn(opened, now, span, **options):
    model = Arrivals.fit(opened[opened <= now], now, **options)
    draw, wait = model.draw(span, DRAWS, np.random.default_rng(0))
    assert ((wait > 0) & (wait <= span)).all()
    return np.bincount(draw, minlength=DRAWS), now + wait


def test_poisson_openings_keep_their_rate_spread_weekdays_and_hours():
    counts, times = drawn(office_openings(40, 20), 40 * WEEK, WEEK)
    # The level is learnt from a few hundred openings at the least, which is 5%.
    assert counts.mean() == pytest.approx(100, rel=0.1)
    assert 0.9 < counts.var() / counts.mean() < 1.6
    assert ((times % 24 >= 9) & (times % 24 <= 17)).all()
    assert (times // 24 % 7 >= 5).mean() < 0.002


def test_the_rest_of_a_day_gets_its_share():
    counts, _ = drawn(office_openings(41, 20), 40 * WEEK + 14.5, 5)
    assert counts.mean() == pytest.approx(20 * 2.5 / 8, rel=0.15)


def test_it_follows_a_level_that_has_moved():
    earlier, lately = office_openings(20, 10), 20 * WEEK + office_openings(3, 40, seed=1)
    counts, _ = drawn(np.append(earlier, lately), 23 * WEEK, WEEK)
    assert counts.mean() == pytest.approx(200, rel=0.2)


def test_uneven_weeks_widen_it():
    counts, _ = drawn(office_openings(60, 20, swing=0.4), 60 * WEEK, WEEK)
    assert counts.std() / counts.mean() > 0.2


def test_dates_alone_stay_on_midnights():
    counts, times = drawn(office_openings(30, 20) // 24 * 24, 29 * WEEK, 24)
    assert set(times) == {29 * WEEK + 24}
    assert counts.mean() == pytest.approx(20, rel=0.15)
