import math

import numpy as np
import pytest
from scipy import stats

from pptpp.api.critique.significance import compare


def z_of(values):
    return compare(values, np.ones(values.shape, bool), shared=False).z


@pytest.mark.parametrize("hits", [6, 12, 40])
def test_z_is_that_of_the_binomial_likelihood_ratio(hits):
    # Each trial has one hit among its 100 values, so the real ones' count is binomial.
    values = np.zeros((200, 100))
    values[:hits, 0] = values[hits:, 1] = 1
    ratio = stats.binom.logpmf(hits, 200, hits / 200) - stats.binom.logpmf(hits, 200, 0.01)
    assert z_of(values) == pytest.approx(math.sqrt(2 * ratio), abs=0.01)
    assert z_of(1 - values) == pytest.approx(-math.sqrt(2 * ratio), abs=0.01)


def test_one_huge_value_is_no_more_than_one_chance_in_the_replicas():
    values = np.random.default_rng(0).normal(size=(100, 21))
    values[0, 0] = 1e9
    assert z_of(values) < math.sqrt(2 * math.log(21)) + 1


def test_z_is_standard_normal_where_trials_differ_and_some_are_undecided():
    random, runs = np.random.default_rng(0), 400
    level = random.uniform(1, 5, (150, 1))
    drawn = random.exponential(level, (runs, 150, 11))
    z = [z_of(np.where(each < 4, each, np.nan)) for each in drawn]
    assert np.mean(z) == pytest.approx(0, abs=4 / math.sqrt(runs))
    assert np.std(z) == pytest.approx(1, abs=4 / math.sqrt(2 * runs))
