"""Scores of a total's forecast, and its widening."""

import math

import numpy as np
import pytest
from scipy import stats

from pptpp.estimates.totals import Draws
from pptpp.estimates.widening import Lesson, crps, learnt_widening, widened

RANDOM = np.random.default_rng(0)


def draws_of(values, settled=0.0):
    return Draws(values, values, values, np.arange(len(values)), (settled, math.inf), settled)


def test_the_crps_of_a_normal_distribution():
    z, normal = 0.7, stats.norm
    truth = z * (2 * normal.cdf(z) - 1) + 2 * normal.pdf(z) - 1 / math.sqrt(math.pi)
    assert crps(normal.ppf((np.arange(5000) + 0.5) / 5000), z) == pytest.approx(truth, rel=1e-3)


def test_only_what_is_still_to_come_is_widened():
    count = 20_000
    wide = widened(draws_of(np.full(count, 150.0), 100), 0.2, RANDOM.random((2, count)), whole=True)
    assert (wide.value % 1 == 0).all()
    assert wide.value.mean() == pytest.approx(150, abs=4 * 10 / count**0.5)
    assert wide.value.std() == pytest.approx(10, rel=0.03)


def test_the_widening_that_made_the_outcomes_is_recovered():
    forecast = draws_of(RANDOM.poisson(400, 1000).astype(float))
    outcomes = RANDOM.poisson(400 * stats.gamma.ppf((np.arange(100) + 0.5) / 100, 16) / 16)
    lessons = [Lesson.of(forecast, outcome) for outcome in outcomes]
    assert learnt_widening(lessons) == pytest.approx(0.25, rel=0.15)


def test_one_freak_date_does_not_ruin_the_others():
    forecast = draws_of(RANDOM.poisson(400, 1000).astype(float))
    outcomes = [380, 390, 395, 400, 405, 410, 420, 2000]
    assert learnt_widening([Lesson.of(forecast, outcome) for outcome in outcomes]) < 0.25
