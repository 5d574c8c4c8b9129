import numpy as np

from pptpp.estimates.estimators import mean
from pptpp.estimates.outcomes import Outcomes


def test_two_samples_that_agree_leave_an_error_of_about_their_weight():
    """A wide search has settled all but 0.002, and drew just two paths for that."""
    sure, paths = np.array([0.5, 0.998, 0, 0]), np.array([[0.0003, 0.001, 0, 0]] * 2)
    total = sure + paths.sum(0)
    outcomes = Outcomes(total, total, paths, np.zeros(2, int), paths, sure, 0.002, 5000, None)
    assert 0.0004 < mean(outcomes).stderr < 0.001
